"""What a process loses because its threads take turns with Python's GIL."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tausample.analysis.threads import pools
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.stacks import Function, function_of
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, PREEMPTED, SAMPLE, TIMER, Site, Tree
from tausample.text import python_paths

# A thread takes part if it runs, or waits for the GIL, for this share of its life.
_ACTIVE_SHARE = 0.05
# Threads that mostly sleep or run without the GIL wait for it for less than this share of the time.
_LEAST_WAITING = 0.15
# Python's own code is the holder if it runs for this share of the time in which threads wait.
# Otherwise a native call keeps the GIL.
_OWN_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Contention:
    """Threads that compete for one GIL. Times are in nanoseconds."""

    gain: float  # of wall time, if each had an interpreter of its own
    size: int  # the most threads that take part at once
    cores: float  # that they could use
    waiting_share: float  # of their time
    holder: Site | None  # the line of the user's that runs most meanwhile
    is_in_native_call: bool


def _in_python(tree: Tree) -> Array:
    """Marks the nodes at or beneath a Python frame."""
    marks = [False]
    for _, parent, site in tree.below_root():
        marks.append(marks[parent] or site.group == Group.PYTHON)
    return np.array(marks)


def _is_interpreting(site: Site) -> bool:
    """Whether a leaf is Python's own time, which under --interpreter-frames is in its C code."""
    return site.group == Group.PYTHON or python_paths.is_interpreter(site.module or "")


def _by_thread(process: Process, nodes: Array) -> Array:
    sums: Array = process.sums(nodes).sum(axis=0)
    return sums


def _shared_work(running: Array, size: int) -> Array:
    """Returns each thread's running, less what the busiest does with no other to run beside it."""
    shared, busiest = running.copy(), int(running.argmax())
    others = np.delete(running, busiest)
    shared[busiest] = min(running[busiest], max(others.max(), others.sum() / (size - 1)))
    return shared


def _holder(process: Process, nodes: Array, threads: Array, weights: Array) -> Site | None:
    """Returns the hottest line of the hottest function, among some threads' weighted samples."""
    lines, functions = Counter[Site](), Counter[Function]()
    for weight in set(weights.tolist()):
        for node, time in process.by_node(nodes, threads[weights == weight]).items():
            for line in process.stacks.path(node)[-1:]:
                lines[line] += round(time * weight)
                functions[function_of(line)] += round(time * weight)
    return max(lines, key=lambda line: (functions[function_of(line)], lines[line]), default=None)


def of_process(process: Process) -> Contention | None:
    """Returns the contention among a process's threads, if they have any."""
    stacks, tree = process.stacks, process.stacks.tree
    waiting = _by_thread(process, stacks.cause == "GIL")
    if not waiting.any():
        return None
    life, is_sample = _by_thread(process, tree.is_kind(TIMER)), tree.is_kind(SAMPLE)
    running = (life - _by_thread(process, tree.is_kind(BLOCKED, PREEMPTED))).clip(min=0)
    runs_python = (waiting > 0) | (_by_thread(process, is_sample & _in_python(tree)) > 0)
    threads = np.flatnonzero(runs_python & (running + waiting > _ACTIVE_SHARE * life))
    starts, ends = (process.threads[name][threads] for name in ("start", "end"))
    if len(threads) < 2 or (size := pools.most_at_once(starts, ends)) < 2:
        return None

    # A span leaves out a thread's waits for other threads or for work, and its serial code.
    spans = (life - _by_thread(process, stacks.cause == "futex"))[threads]
    running, waiting = running[threads], waiting[threads]
    shared = _shared_work(running, size)
    spans = spans - (running - shared)
    if not shared.sum() or waiting.sum() < _LEAST_WAITING * spans.sum():
        return None
    cores, span = process.cores_for(size), max(spans.max(), spans.sum() / size)
    afterwards = max(np.sort(shared)[-2], shared.sum() / cores)
    gain = min(
        shared.sum() - afterwards,  # the work that could overlap
        span - afterwards,  # some of which does already, outside the GIL
        max(waiting.max(), waiting.sum() / size),
    )

    is_own = is_sample & np.array(list(map(_is_interpreting, tree.sites)))
    weights = shared / np.maximum(running, 1)
    own, contended = _by_thread(process, is_own)[threads] @ weights, min(waiting.sum(), span)
    holds_itself = own >= _OWN_SHARE * min(contended, shared.sum())
    holder = _holder(process, is_own if holds_itself else is_sample, threads, weights)
    return Contention(
        gain=float(gain),
        size=size,
        cores=cores,
        waiting_share=float(waiting.sum() / spans.sum()),
        holder=holder,
        is_in_native_call=bool(holder and holder.group == Group.PYTHON) and not holds_itself,
    )
