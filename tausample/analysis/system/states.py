"""Tells a thread's state at each node of the tree, and sums that by thread and by line.

States are finer than activities: they tell apart the system calls, page faults and waits.
"""

import enum
import functools
import os
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tausample.analysis import code_kinds, split, user_code
from tausample.analysis.activities import OF_MPI, Activity
from tausample.catalog.estimates import PAGE_FAULTS, UNSAMPLED_KERNEL
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, OPENMP_IDLE, PREEMPTED, SAMPLE, TIMER, Site


class State(enum.IntEnum):
    """What a node's own time was spent on. Up to SPINNING, the thread was on a CPU."""

    COMPUTING = 0
    READING = 1
    WRITING = 2
    FAULTING = 3
    MAPPING = 4  # getting memory from the kernel, and giving it back
    OTHER_CALLS = 5  # in the C library's wrapper of another system call
    UNSAMPLED_KERNEL = 6
    SPINNING = 7  # in MPI or the OpenMP runtime, where waiting cannot be told from their own work
    PREEMPTED = 8
    BLOCKED_READING = 9
    BLOCKED_WRITING = 10
    BLOCKED_UNKNOWN = 11
    NONE = 12


_C_LIBRARY = re.compile(r"(libc|libpthread|ld-musl)[.-]")
# The C library's wrappers, and the kernel's entries for programs that do without them.
_CALLS = {
    state: re.compile(rf"_*(GI_+)?(libc_|(x64|arm64)_sys_)?({names})(64)?(_nocancel)?")
    for state, names in {
        State.READING: r"p?read(v2?|v64v?2?)?",
        State.WRITING: r"p?write(v2?|v64v?2?)?|f(data)?sync",
        State.MAPPING: r"mmap|munmap|mremap|madvise|brk",
        State.OTHER_CALLS: (
            r"syscall|ioctl|sched_\w+|\w*futex\w*|lll_\w+|p?poll|p?select|epoll_\w+|open(at)?|close"
            r"|\w*stat(at|x)?|lseek|(send|recv)\w*|getrusage|fork|Fork|clone3?|mprotect|getdents"
        ),
    }.items()
}
_FAULT_HANDLER = re.compile(r"(asm_)?exc_page_fault|(do_)?page_fault|handle_mm_fault")
# These faults are for files, for a fork's copies or for NUMA balancing, and not for new memory.
_OTHER_FAULTS = re.compile(r"do_(read_|shared_|cow_)?fault|filemap_\w+|do_(wp|numa|swap)_page")
_BLOCKED = {State.READING: State.BLOCKED_READING, State.WRITING: State.BLOCKED_WRITING}


def _of_frame(site: Site, caller: State) -> State:
    """Returns what a thread does in a frame, given what it does in the frame's caller."""
    function, module = site.function or "", os.path.basename(site.module or "")
    is_kernel = split.is_kernel(site)
    if function == OPENMP_IDLE:
        return State.SPINNING
    if not (is_kernel or _C_LIBRARY.match(module) or function.startswith("__libc_")):
        return caller if site.group == Group.NOTE else State.COMPUTING
    if caller == State.SPINNING:
        return caller
    if function == UNSAMPLED_KERNEL:
        return State.UNSAMPLED_KERNEL
    if function.startswith(PAGE_FAULTS) or _FAULT_HANDLER.fullmatch(function):
        return State.FAULTING
    if caller == State.FAULTING and _OTHER_FAULTS.fullmatch(function):
        return State.OTHER_CALLS
    if caller == State.COMPUTING or not is_kernel:
        # A thread's outermost frame is clone, so a wrapper does not pass OTHER_CALLS on.
        inherited = State.COMPUTING if caller == State.OTHER_CALLS else caller
        return next((each for each, form in _CALLS.items() if form.fullmatch(function)), inherited)
    return caller


def _in_runtimes(activities: Array) -> Array:
    """Marks the nodes of the OpenMP runtime and of MPI, but for those of MPI-IO."""
    marks: Array = np.isin(activities, [*OF_MPI, Activity.OPENMP]) & (activities != Activity.MPI_IO)
    return marks


def of_nodes(data: Measurements, activities: Array) -> Array:
    """Returns each node's State. Without samples, timers stand for the time on a CPU."""
    tree, known = data.tree, dict[tuple[Site, State], State]()
    in_frame, is_unknown = [State.COMPUTING], [False]
    for _, parent, site in tree.below_root():
        key = site, in_frame[parent]
        if key not in known:
            known[key] = _of_frame(*key)
        in_frame.append(known[key])
        is_unknown.append(site.group == Group.CAUSE and site.function == "cause unknown")
    found = np.where(_in_runtimes(activities), State.SPINNING, np.array(in_frame))
    blocked = np.array([_BLOCKED.get(each, State.NONE) for each in State])[found]
    blocked[np.array(is_unknown) & (found != State.SPINNING)] = State.BLOCKED_UNKNOWN
    on_cpu = tree.is_kind(SAMPLE if code_kinds.splits_by_samples(data) else TIMER)
    return np.select(
        [on_cpu, tree.is_kind(PREEMPTED), tree.is_kind(BLOCKED)],
        [found, State.PREEMPTED, blocked],
        State.NONE,
    )


@dataclass(frozen=True)
class ThreadStates:
    """What each thread did. The matrices have a row for each State, and a column for each id."""

    of_nodes: Array
    seconds: Array
    counts: Array  # of samples, or of waits
    is_selected: Array  # by thread id

    def selected(self, threads: Collection[int]) -> Array:
        """Returns those of the threads that are selected."""
        ids = np.array(list(threads), np.int64)
        ids = ids[ids < len(self.is_selected)]
        found: Array = ids[self.is_selected[ids]]
        return found

    @functools.cached_property
    def work(self) -> Array:
        """Each thread's seconds on a CPU, outside MPI and the OpenMP runtime."""
        work: Array = self.seconds[: State.SPINNING].sum(axis=0)
        return work


def _by_thread(part: Measurements, states: Array) -> Table:
    rows = {name: part.rows[name] for name in ("thread", "calls", "exclusive")}
    return tables.sum_by(rows | {"state": states[part.rows["node"]]}, ["thread", "state"])


def of_threads(data: Measurements, activities: Array) -> ThreadStates:
    """Sums what is selected, in one pass. `activities` has each node's Activity."""
    states = of_nodes(data, activities)
    rows = tables.concatenate(list(parts.each(data, _by_thread, states)))
    seconds, counts = np.zeros((2, len(State), len(data.owners())))
    np.add.at(seconds, (rows["state"], rows["thread"]), rows["exclusive"] / 1e9)
    np.add.at(counts, (rows["state"], rows["thread"]), rows["calls"])
    if data.has_waits and not data.has_clock_samples:  # a timer's time includes its waits
        waits = np.nansum([data.threads["blocked_time"], data.threads["preempted_time"]], axis=0)
        seconds[State.COMPUTING, data.threads.ids] -= waits
    is_selected = np.isin(np.arange(seconds.shape[1]), data.threads.ids)
    return ThreadStates(states, seconds.clip(min=0), counts, is_selected)


@dataclass
class Line:
    """A line of the user's code, the time that it caused, and when it began and ended to do so."""

    site: Site
    seconds: float
    start: int
    end: int


def _by_frame(part: Measurements, frames: Array, is_meant: Array) -> Table:
    rows = part.rows
    rows = tables.take(
        rows, (frames[rows["node"]] != user_code.NO_FRAME) & is_meant[rows["thread"]]
    )
    columns = {
        "frame": frames[rows["node"]],
        "time": rows["exclusive"],
        "start": part.slices[rows["slice"], 0],
        "end": part.slices[rows.get(parts.LAST_SLICE, rows["slice"]), 1],
    }
    return tables.sum_by(columns, ["frame"], least=["start"], most=["end"])


def lines(
    data: Measurements, *, user_frames: Array, nodes: Array, threads: Collection[int]
) -> list[Line]:
    """Returns the user's lines that led some threads to the marked nodes, the costliest first."""
    is_meant = np.zeros(len(data.owners()), bool)
    is_meant[list(threads)] = True
    sums = parts.each(data, _by_frame, np.where(nodes, user_frames, user_code.NO_FRAME), is_meant)
    total = tables.sum_of_all(sums, ["frame"], ["start"], ["end"])
    found: dict[Site, Line] = {}
    columns = (total[name].tolist() for name in ("frame", "time", "start", "end"))
    for frame, time, start, end in zip(*columns, strict=True):
        site = user_code.as_written(data.tree, frame)
        line = found.setdefault(site, Line(site, 0, start, end))
        line.seconds += time / 1e9
        line.start, line.end = min(line.start, start), max(line.end, end)
    return sorted(found.values(), key=lambda line: -line.seconds)
