"""The C library's start-up frames, with which every whole stack begins."""

import os
import re

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, SAMPLE, TIMER, Site, Tree

_FUNCTION = re.compile(
    r"_start(_c)?|(__)?libc_start_\w+|generic_start_main"
    r"|_*(GI___)?clone3?|start_thread|thread_start|execute_native_thread_routine"
)
# Without their debug files, some of those functions have no name.
_LIBRARY = re.compile(r"(libc|libpthread|libstdc\+\+|ld-musl-\w+)[.-]")


def _is_start_up(site: Site) -> bool:
    if site.function:
        is_native = site.group not in (Group.KERNEL, Group.PYTHON)
        return is_native and bool(_FUNCTION.fullmatch(site.function))
    return bool(_LIBRARY.match(os.path.basename(site.module or "")))


def is_above_stack(site: Site) -> bool:
    """Whether a stack's outermost frame would lie directly beneath a node with this label."""
    return site.kind == CONTEXT or site.group == Group.CAUSE


def frames(tree: Tree) -> Array:
    """Marks the frames that lie above `main`, or above a thread's start routine."""
    # A stripped program's `_start` is known only by what it calls.
    starters = {
        parent
        for _, parent, site in tree.below_root()
        if (site.function or "").startswith("__libc_start_main")
    }
    marks = [False]
    for node, parent, site in tree.below_root():
        is_frame = site.kind not in (TIMER, SAMPLE) and not is_above_stack(site)
        may_be = is_frame and (marks[parent] or is_above_stack(tree.sites[parent]))
        marks.append(may_be and (_is_start_up(site) or (node in starters and not site.function)))
    return np.array(marks)


def left_out(data: Measurements) -> Measurements:
    """Returns the profile with stacks that begin at `main` and the threads' start routines.

    A sample or wait in one of the start-up frames themselves keeps that one frame.
    """
    is_start_up = frames(data.tree)
    if not is_start_up.any():
        return data
    tree, moved = Tree(), [0]
    above_callees = [0]  # for each node, the new parent of its children
    for node, parent, site in data.tree.below_root():
        moved.append(tree.child(above_callees[parent], site))
        above_callees.append(above_callees[parent] if is_start_up[node] else moved[node])
    return data.moved_to(tree, np.array(moved))
