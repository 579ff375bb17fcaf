"""The names of timers, frames and events, in TAU's forms. Every name is printable.

`whole_paths` keeps the folders of files and modules, as TAU's own files do.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tausample.catalog.groups import Group
from tausample.profile.tree import CONTEXT, ROOT, TIMER, Site, Tree
from tausample.text.cpp_names import in_brief, without_parameters
from tausample.text.module_names import extension_name
from tausample.text.printable import printable
from tausample.text.python_paths import short_path

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

THROTTLED = " [THROTTLED]"


def function_name(site: Site, whole_paths: bool = False) -> str:
    """Returns a site's name without its source position."""
    if site.function:
        return printable(site.function)
    module = site.module or "UNKNOWN"
    if whole_paths:
        place = "" if site.address is None else f" ADDR {site.address:#x}"
        return printable(f"UNRESOLVED {module}{place}")
    place = "" if site.address is None else f"+{site.address:#x}"
    return printable(f"UNRESOLVED {os.path.basename(module)}{place}")


def site_name(site: Site, whole_paths: bool) -> str:
    """Returns a site's name with its source position, but without the [KIND] in front."""
    path = printable(site.file or site.module or "")
    path = path if whole_paths else short_path(path)
    if site.group == Group.LOOP:
        return f"loop at {path}:{site.line}" if site.line else f"loop at {path}+{site.address:#x}"
    if site.group in (Group.FILE, Group.MODULE):
        return f"[{{{path}}} {{0}}]"
    name = function_name(site, whole_paths)
    if site.group == Group.ANY_CALL:
        return f"[ANY CALL] {name}"
    if site.traits.is_call:
        return f"{name}()"
    if site.group == Group.KERNEL and site.kind in (TIMER, CONTEXT):
        return f"[KERNEL] {name}"
    if site.group in (Group.APPLICATION, Group.NOTE, Group.CAUSE) or not (site.function and path):
        return name
    line = f"{site.line},0" if site.kind in (TIMER, CONTEXT) else site.line
    return f"{name} [{{{path}}} {{{line}}}]"


def frame_name(site: Site) -> str:
    """Returns the name for a flame graph: it has no position, unless the site is only that."""
    if site.kind == TIMER and site.function:
        return site_name(site._replace(file=None, module=None), whole_paths=False)
    is_place = site.traits.is_named_by_position
    return site_name(site, whole_paths=False) if is_place else function_name(site)


def plain_name(site: Site) -> str:
    """Returns the name of a row of the plain call tree, whose labels `analysis.calls` makes."""
    name, library = function_name(site), printable(short_path(site.module or "UNKNOWN"))
    if site.group == Group.PYTHON and name.startswith("<"):
        return f"{name} ({library})"
    if site.group == Group.OPENMP:
        construct, _, function = in_brief(name).partition(" ")
        construct = construct.replace("_", " ").replace("Sync Region ", "")
        if not (site.file and site.line):
            return f"[{construct}] {function}".rstrip()
        return f"[{construct}] {printable(os.path.basename(site.file))}:{site.line}"
    if site.group == Group.KERNEL:
        return name if name.startswith("[") else f"[kernel] {name}"
    if site.group == Group.MODULE:
        return f"[{library}]"
    if site.group == Group.LIBRARY:
        library = printable(extension_name(site.module or "") or library)
        return f"{name} [{library}]" if site.module else name
    return frame_name(site) if site.kind == TIMER else name + ("()" if site.traits.api else "")


def row_name(site: Site, whole_paths: bool) -> str:
    """Returns the name that TAU gives a row, such as `[SAMPLE] f [{a.c} {3}]`."""
    name = site_name(site, whole_paths)
    return name if site.kind == TIMER else f"[{site.kind.upper()}] {name}"


def marks(site: Site) -> str:
    """Returns what follows a name to say that it is inlined, guessed or throttled."""
    found = {
        " (inlined)": site.group == Group.INLINED,
        " (guessed)": site.guessed,
        THROTTLED: site.throttled and site.kind == TIMER,
    }
    return "".join(mark for mark, applies in found.items() if applies)


def marked_name(site: Site, with_kind: bool = True) -> str:
    """Returns the name for a row of a report: TAU's, with short paths and the site's marks."""
    if site.group == Group.LOOP:
        return f"{site_name(site, whole_paths=False)} in {without_parameters(function_name(site))}"
    return (row_name if with_kind else site_name)(site, whole_paths=False) + marks(site)


def binary_tags(names: Sequence[str], modules: Sequence[str | None]) -> list[str]:
    """Returns what must follow each name to tell it from the same name in another binary.

    That is nothing as a rule. Otherwise it is the binary's name, as in ` (app)`, or its whole path
    if the binaries have one name too.
    """
    by_name: dict[str, set[str]] = defaultdict(set)
    for name, module in zip(names, modules, strict=True):
        if module:
            by_name[name].add(module)

    def tag(name: str, module: str | None) -> str:
        if not module or len(paths := by_name[name]) < 2:
            return ""
        are_names_enough = len(set(map(short_path, paths))) == len(paths)
        return printable(f" ({short_path(module) if are_names_enough else module})")

    return list(map(tag, names, modules))


def timer_path(tree: Tree, node: int, is_brief: bool = False) -> str:
    """Returns the timers down to `node`, as in `solve => step`. The root names only itself.

    With `is_brief`, functions are without their parameters.
    """
    names: list[str] = []
    while node > ROOT or not names:
        site = tree.sites[node]._replace(file=None, module=None)
        if is_brief and site.function:
            site = site._replace(function=in_brief(site.function))
        names.append(site_name(site, whole_paths=False))
        node = tree.parents[node]
    return " => ".join(reversed(names))


def call_site_name(timer: str, caller: Site, whole_paths: bool) -> str:
    """Returns TAU's name for the calls of a timer from one line."""
    place = site_name(caller, whole_paths).removeprefix(
        function := function_name(caller, whole_paths)
    )
    return f"[CALLSITE] {timer} [@] [{function}]{place}"


def event_name(
    data: "Measurements", event: int, node: int, whole_paths: bool, most: int | None = None
) -> str:
    """Returns TAU's name for an event.

    Unless `node` is negative, the name ends in the innermost `most` timers at that node.
    """
    from tausample.profile.events import title

    name, timers = data.event_names[event], list[str]()
    while node > ROOT or (node == ROOT and not timers):
        timers.append(site_name(data.tree.sites[node], whole_paths))
        node = data.tree.parents[node]
    text = printable(title(name, whole_paths)).replace("=>", "= >")
    if name.throttled:
        text += THROTTLED
    return f"{text} : {' => '.join(reversed(timers[:most]))}" if timers else text
