"""What importing costs, in all and for each of the program's top-level imports."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tausample.analysis import user_code
from tausample.analysis.user_code import NO_FRAME
from tausample.catalog.groups import Group
from tausample.catalog.python import UNKNOWN_FRAMES
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, HELD, MODULE_BODY, SAMPLE, Site, Tree
from tausample.text import python_paths
from tausample.text.module_names import extension_name


@dataclass(frozen=True, kw_only=True)
class Import:
    """The imports of one line, with all that they import in turn."""

    name: str | None  # of the module that took longest; None if the time went to finding it
    line: Site | None  # None for what the interpreter imports before the program begins
    seconds: float


def is_import_system(site: Site) -> bool:
    return site.group == Group.PYTHON and python_paths.is_import_system(site.module or "")


def beginnings(tree: Tree) -> Array:
    """For each node, the outermost frame of the import system in its stack, or NO_FRAME."""
    found = [NO_FRAME]
    for node, parent, site in tree.below_root():
        begins = found[parent] == NO_FRAME and is_import_system(site)
        found.append(node if begins else found[parent])
    return np.array(found)


def before_work(tree: Tree, user_frames: Array) -> Array:
    """Marks the interpreter's start and exit, and imports while they run no code of the user's."""
    in_interpreter = [False]
    for _, parent, site in tree.below_root():
        is_interpreters = python_paths.is_interpreter(site.module or "")
        in_interpreter.append(in_interpreter[parent] or is_interpreters)
    # A caller's id is below its callee's.
    marks: Array = beginnings(tree) > user_frames
    marks |= np.array(in_interpreter) & (user_frames == NO_FRAME)
    return marks


def _module_name(site: Site) -> str | None:
    """Returns the module that a frame is the body of, or the extension that it lies in."""
    if site.group != Group.PYTHON:
        return extension_name(site.module or "")
    is_body = site.function == MODULE_BODY and site.module
    return python_paths.import_name(site.module or "") if is_body else None


def _imported(tree: Tree, begun_at: Array) -> list[str | None]:
    """For each node, the module that its outermost import is running."""
    found: list[str | None] = [None]
    is_importing = (begun_at != NO_FRAME).tolist()
    for node, parent, site in tree.below_root():
        found.append(found[parent] or (_module_name(site) if is_importing[node] else None))
    return found


def by_line(tree: Tree, user_frames: Array, seconds: Array) -> list[Import]:
    """Returns the imports, the longest first. `seconds` has each node's own time.

    Running and blocked time count. Preempted time does not, since only BPF has its stacks.
    What a library imports on demand goes to the line that called it.
    """
    begun_at = beginnings(tree)
    names = _imported(tree, begun_at)
    times: dict[Site | None, Counter[str | None]] = defaultdict(Counter)
    is_meant = (begun_at != NO_FRAME) & tree.is_kind(SAMPLE, BLOCKED) & (seconds > 0)
    for node in np.flatnonzero(is_meant).tolist():
        if tree.sites[node] == HELD:  # which the profiler caused
            continue
        frame = int(user_frames[begun_at[node]])
        line = None if frame == NO_FRAME else user_code.as_written(tree, frame)
        times[line][names[node]] += seconds[node]
    found = [
        Import(
            name=next((name for name, _ in own.most_common() if name), None),
            line=line,
            seconds=float(own.total()),
        )
        for line, own in times.items()
    ]
    return sorted(found, key=lambda each: -each.seconds)


def perhaps_missed(tree: Tree, seconds: Array) -> float:
    """Returns the time that `by_line` leaves out, but whose unknown frames may be an import's."""
    is_unknown = [False]
    for _, parent, site in tree.below_root():
        is_unknown.append(site != HELD and (is_unknown[parent] or site.function == UNKNOWN_FRAMES))
    is_meant = np.array(is_unknown) & (beginnings(tree) == NO_FRAME)
    return float(seconds[is_meant & tree.is_kind(SAMPLE, BLOCKED)].sum())
