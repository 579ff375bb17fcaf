"""The text for a site, in TAU's forms."""

import os
from typing import TYPE_CHECKING

from tausample.printable import printable
from tausample.profile.partial_tree import ANY_CALL
from tausample.profile.tree import CALLS, CONTEXT, ROOT, TIMER, Site

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

THROTTLED = " [THROTTLED]"


def function_name(site: Site, whole_paths: bool = False) -> str:
    """Without the source position."""
    if site.function:
        return printable(site.function)
    module = site.module or "UNKNOWN"
    if whole_paths:
        place = "" if site.address is None else f" ADDR {site.address:#x}"
        return printable(f"UNRESOLVED {module}{place}")
    place = "" if site.address is None else f"+{site.address:#x}"
    return printable(f"UNRESOLVED {os.path.basename(module)}{place}")


def site_name(site: Site, whole_paths: bool) -> str:
    """Without the [KIND] in front."""
    path = printable(site.file or site.module or "")
    path = path if whole_paths else os.path.basename(path)
    if site.group == "loop":
        return f"loop at {path}:{site.line}" if site.line else f"loop at {path}+{site.address:#x}"
    if site.group in ("file", "module"):
        return f"[{{{path}}} {{0}}]"
    name = function_name(site, whole_paths)
    if site.group == ANY_CALL:
        return f"[ANY CALL] {name}"
    if site.group in CALLS:
        return f"{name}()"
    if site.group == "kernel" and site.kind in (TIMER, CONTEXT):
        return f"[KERNEL] {name}"
    if site.group in ("application", "note", "cause") or not (site.function and path):
        return name
    line = f"{site.line},0" if site.kind in (TIMER, CONTEXT) else site.line
    return f"{name} [{{{path}}} {{{line}}}]"


def frame_name(site: Site) -> str:
    """For a flame graph: without a position, unless that is all that the site is."""
    if site.kind == TIMER and site.function:
        return site_name(site._replace(file=None, module=None), whole_paths=False)
    is_place = site.group in ("loop", "file", "module")
    return site_name(site, whole_paths=False) if is_place else function_name(site)


def row_name(site: Site, whole_paths: bool) -> str:
    name = site_name(site, whole_paths)
    return name if site.kind == TIMER else f"[{site.kind.upper()}] {name}"


def call_site_name(timer: str, caller: Site, whole_paths: bool) -> str:
    place = site_name(caller, whole_paths).removeprefix(
        function := function_name(caller, whole_paths)
    )
    return f"[CALLSITE] {timer} [@] [{function}]{place}"


def event_name(
    data: "Measurements", event: int, node: int, whole_paths: bool, most: int | None = None
) -> str:
    """With a node, it names the last `most` timers that the event happened under."""
    from tausample.profile.heap import title  # the receipt does without pandas

    name, timers = data.event_names[event], list[str]()
    while node > ROOT or (node == ROOT and not timers):
        timers.append(site_name(data.tree.sites[node], whole_paths))
        node = data.tree.parents[node]
    text = printable(title(name, whole_paths)).replace("=>", "= >") + THROTTLED * name.throttled
    return f"{text} : {' => '.join(reversed(timers[:most]))}" if timers else text
