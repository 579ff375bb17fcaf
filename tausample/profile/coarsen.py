"""Ways to see less detail: a coarser resolution, or a library charged to its callers."""

import os
import re
from collections.abc import Sequence

import numpy as np

from tausample.catalog.groups import Group
from tausample.errors import TausampleError
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, HELD, MODULE_BODY, SAMPLE, UNWIND, WAITS, Site, Tree
from tausample.text import python_paths
from tausample.text.module_names import names_module

# The C library starts every process and thread, so a collapsed module is never charged to it.
_C_LIBRARY = re.compile(r"(libc|libpthread|ld-musl-\w+)[.-]")


def _coarse(site: Site, resolution: str) -> Site:
    """Returns a frame's label without the details that `resolution` leaves out."""
    if resolution == "function":
        return site if site.group == Group.LOOP else site._replace(line=0, file=None)
    if resolution == "function_in_file":
        return site if site.group == Group.LOOP else site._replace(line=0)
    if resolution == "file" and site.file:
        return Site(site.kind, Group.FILE, file=site.file)
    return Site(site.kind, Group.MODULE, module=site.module)


def at_resolution(data: Measurements, resolution: str) -> Measurements:
    """Returns the profile with its frames merged by line, function, file or module."""
    if resolution == "line":
        return data

    def add(tree: Tree, parent: int, site: Site) -> int:
        if site.kind not in (UNWIND, SAMPLE, *WAITS) or site.group in (Group.NOTE, Group.CAUSE):
            return tree.child(parent, site)
        site = _coarse(site, resolution)
        # A call within one file or module is no new level.
        as_caller = site._replace(kind=site.kind if site.kind in WAITS else UNWIND)
        if not resolution.startswith("function") and tree.sites[parent] == as_caller:
            parent = tree.parents[parent]
        return tree.child(parent, site)

    return data.moved_to(*data.tree.rewritten(add))


def with_callers(data: Measurements, count: int) -> Measurements:
    """Returns the profile with only the `count` innermost callers of each sample and wait."""
    tree, moved = data.tree.rewritten(Tree.child)
    for sample in np.flatnonzero(tree.is_kind(SAMPLE, *WAITS)).tolist():
        node, sites = sample, []
        while tree.sites[node].kind != CONTEXT and tree.sites[node].group != Group.CAUSE:
            sites.append(tree.sites[node])
            node = tree.parents[node]
        for site in reversed(sites[: count + 1]):
            node = tree.child(node, site)
        moved[sample] = node
    return data.moved_to(tree, moved)


def with_held_as_cause(data: Measurements) -> Measurements:
    """Returns the profile with the waits for the collector under a cause of their own.

    Where only causes are shown, those waits would otherwise pass for the program's own polling.
    """
    if not (held := [node for node, site in enumerate(data.tree.sites) if site == HELD]):
        return data
    tree, moved = data.tree.rewritten(Tree.child)
    timers = tree.timers()
    for node in held:
        moved[node] = tree.child(tree.context(int(timers[node])), HELD._replace(group=Group.CAUSE))
    return data.moved_to(tree, moved)


def modules_named(tree: Tree, names: Sequence[str], option: str) -> set[str]:
    """Returns the paths of the modules that a user's `names` mean. `option` is for the error."""
    present = {site.module for site in tree.sites if site.module}
    chosen = set()
    for name in names:
        if not (matching := {path for path in present if names_module(name, path)}):
            known = ", ".join(sorted({os.path.basename(path) for path in present})[:12])
            raise TausampleError(
                f"{option} '{name}' is no module in this profile.", f"It has {known or 'none'}."
            )
        chosen |= matching
    return chosen


def _is_script(site: Site) -> bool:
    path = site.module or ""
    is_librarys = python_paths.is_library(path) or python_paths.is_made_up(path)
    return site.group == Group.PYTHON and not is_librarys


def _writer(tree: Tree, caller: int) -> int:
    """Returns the caller, or the line above it if it is a wrapper that a library has generated."""
    site, above = tree.sites[caller], tree.parents[caller]
    is_generated = python_paths.is_made_up(site.module or "") and site.function != MODULE_BODY
    is_between = site.group == tree.sites[above].group == Group.PYTHON
    is_wrapper = is_generated and is_between and tree.sites[above].module != site.module
    return above if is_wrapper else caller


def collapsed(data: Measurements, modules: Sequence[str]) -> Measurements:
    """Charges what a library does, and what it calls, to the line that called it.

    A call back into the caller's module, the executable or the user's Python stays as it is.
    """
    if not modules:
        return data
    tree, moved = data.tree.rewritten(Tree.child)
    chosen = modules_named(tree, modules, "--collapse")
    scripts = {site.module for site in tree.sites if _is_script(site)}
    programs = (set(data.threads["executable"]) | scripts) - chosen
    callers: list[int | None] = [None]
    callers_kinds = (UNWIND, *WAITS)
    for node, parent, site in list(tree.below_root()):
        caller, above = callers[parent], tree.sites[parent]
        if caller is not None and (
            site.module == tree.sites[caller].module or site.module in programs
        ):
            caller = None
        elif not caller and site.module in chosen and above.kind in callers_kinds and above.module:
            is_start_up = site.group != Group.KERNEL and _C_LIBRARY.match(
                os.path.basename(above.module)
            )
            caller = None if is_start_up or above.module in chosen else _writer(tree, parent)
        callers.append(caller)
        if site.kind == SAMPLE and caller is not None:
            line = tree.sites[caller]._replace(kind=SAMPLE)
            moved[node] = tree.child(tree.parents[caller], line)
        elif site.kind in WAITS and caller is not None:
            moved[node] = caller
    return data.moved_to(tree, np.array(moved))
