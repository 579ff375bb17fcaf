"""Moves the stacks of OpenMP's workers from start_thread to the path that opened their region."""

import functools
from collections import Counter

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.loaders.recording import openmp_code
from tausample.loaders.recording.openmp_stacks import GuessedOpeners, SplitStack, Splitter
from tausample.loaders.recording.stacks import Frames
from tausample.profile.tree import OPENMP_IDLE
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_NO_TIMER = 0
_STACK_TABLES = ("samples", "waits")


class _WorkerStacks:
    """Rewrites stacks so that a worker's begins with the callers of its region.

    Where a worker joined a region, the contexts have a level with no timer: the join context. Above
    that is one more level with no timer for each of the opener's callers, whose call site is that
    caller's frame.
    """

    def __init__(self, file: CollectorFile) -> None:
        self._file, self._splitter = file, Splitter(file)
        self._guessed = GuessedOpeners(file, self._splitter)
        self._ids = {pair: stack for stack, pair in file.stacks.items()}
        self._last_id = max(file.stacks, default=0)
        self.join_context_above = functools.cache(self._join_context_above)
        self.stack = functools.cache(self._stack)
        self.idle_stack = self._id_of((self._splitter.note(OPENMP_IDLE),))

    def _join_context_above(self, context: int) -> int:
        """Returns the innermost join context at or above `context`, or 0."""
        while context in self._file.contexts:
            parent, timer = self._file.contexts[context]
            if timer == _NO_TIMER and context not in self._file.call_sites:
                return context
            context = parent if parent < context else 0
        return 0

    def _opener(self, join_context: int, process: int) -> Frames | None:
        """Returns the opener's stack that the runtime recorded above a join context, if any."""
        contexts, call_sites, frames = self._file.contexts, self._file.call_sites, []
        context = contexts[join_context][0]
        while context in call_sites and contexts.get(context, (0, 1))[1] == _NO_TIMER:
            frames.append(call_sites[context][0])
            context = contexts[context][0] if contexts[context][0] < context else 0
        if not frames:
            return None
        split = self._splitter.of_frames(tuple(reversed(frames)))
        return self._with_opener(split._replace(tail=()), self.join_context_above(context), process)

    def _with_opener(self, split: SplitStack, join_context: int, process: int) -> Frames:
        """Returns a stack's frames, beneath its opener's if it is a worker's."""
        if not split.is_workers:
            return split.program + split.tail
        if not join_context and self._splitter.is_waiting(split):
            return (self._splitter.note(OPENMP_IDLE),)
        opener = self._opener(join_context, process) if join_context else None
        return (opener or self._guessed.of(split, process)) + split.program + split.tail

    def _id_of(self, frames: Frames) -> int:
        """Returns the id of the stack with these frames, and adds it to the file if it is new."""
        stack = 0
        for frame in frames:
            if (stack, frame) not in self._ids:
                self._last_id += 1
                self._ids[stack, frame] = self._last_id
                self._file.stacks[self._last_id] = stack, frame
            stack = self._ids[stack, frame]
        return stack

    def _stack(
        self, stack: int, is_whole: bool, join_context: int, process: int, is_worker: bool
    ) -> int:
        split = self._splitter.of_stack(stack)
        if not is_whole:
            return stack if split.is_workers else self._id_of(split.program + split.tail)
        # The perf backend's waits and kernel time have no stack.
        if not stack and is_worker and not join_context:
            return self.idle_stack
        return self._id_of(self._with_opener(split, join_context, process))


def _timed_workers(file: CollectorFile, worker_stacks: _WorkerStacks) -> set[int]:
    """Returns the threads that have timers inside a region that they joined."""
    totals = file.whole("timers")
    pairs = tables.sum_by(
        {k: totals[k] for k in ("thread", "context", "calls")}, ["thread", "context"]
    )
    threads, contexts = (pairs[name].tolist() for name in ("thread", "context"))
    return {
        t
        for t, context in zip(threads, contexts, strict=True)
        if worker_stacks.join_context_above(context)
    }


def _time_by_context(table: Table, contexts: list[int]) -> Counter[tuple[int, int]]:
    rows, times = (
        tables.take(table, np.isin(table["context"], contexts)),
        Counter[tuple[int, int]](),
    )
    columns = (rows[name].tolist() for name in ("thread", "context", "time"))
    for thread, context, time in zip(*columns, strict=True):
        times[thread, context] += time
    return times


def _end_sleeps_with_regions(file: CollectorFile, worker_stacks: _WorkerStacks) -> None:
    """Moves to idling whatever a worker slept beyond the end of a region.

    A worker that falls asleep in the last barrier wakes only for the next region. A wait is
    recorded under the context in which it began, so the part that exceeds the barrier's own timer
    must move.
    """
    contexts = [
        context
        for context, (_, timer) in file.contexts.items()
        if timer in file.timers and file.timers[timer].group == schema.TimerGroup.OPENMP
        if context not in file.call_sites and worker_stacks.join_context_above(context)
    ]
    barriers = {each for each in contexts if "Barrier" in file.timers[file.contexts[each][1]].name}
    futexes = {  # under --kernel, the system call outlasts the barrier too
        context: parent
        for context, (parent, timer) in file.contexts.items()
        if parent in barriers and timer in file.timers and file.timers[timer].name == "sys_futex"
    }
    contexts += futexes
    excess: Counter[tuple[int, int]] = Counter()
    for piece in file.slices if contexts else ():
        excess.update(_time_by_context(piece.samples, contexts))
        excess.update(_time_by_context(piece.waits, contexts))
        excess.subtract(_time_by_context(piece.timers, contexts))
        timers = piece.timers = piece.timers | {"time": piece.timers["time"].copy()}
        for row in np.flatnonzero(np.isin(timers["context"], list(futexes))).tolist():
            thread, context, time = (int(timers[key][row]) for key in ("thread", "context", "time"))
            kept = min(max(-excess[thread, futexes[context]], 0), time)
            timers["time"][row] = kept
            excess.update({(thread, futexes[context]): kept, (thread, context): time - kept})
        waits, moved = piece.waits, np.zeros_like(piece.waits["time"])
        rows = np.flatnonzero(np.isin(waits["context"], contexts))
        for row in rows[np.argsort(-waits["time"][rows])].tolist():
            key = int(waits["thread"][row]), int(waits["context"][row])
            moved[row] = max(min(excess[key], int(waits["time"][row])), 0)
            excess[key] -= int(moved[row])
        idle = tables.take(waits | {"time": moved}, moved > 0)
        for name, value in (("context", schema.ROOT_CONTEXT), ("stack", worker_stacks.idle_stack)):
            idle[name] = np.full_like(idle[name], value)
        idle |= {"count": idle["count"] * 0, "end": np.full_like(idle["end"], schema.End.ROOT)}
        piece.waits = tables.concatenate([waits | {"time": waits["time"] - moved}, idle])


def _drop_untimed_levels(file: CollectorFile) -> None:
    """Removes the contexts that have no timer, and moves their rows to the timer above."""
    timed: dict[int, int] = {}
    for context, (parent, timer) in sorted(file.contexts.items()):
        file.contexts[context] = timed.get(parent, parent), timer
        if timer == _NO_TIMER:
            timed[context] = file.contexts.pop(context)[0]
            file.call_sites.pop(context, None)
    for piece in file.slices if timed else ():
        for table in (piece.samples, piece.waits, piece.events):
            distinct, indices = np.unique(table["context"], return_inverse=True)
            moved = [timed.get(context, context) for context in distinct.tolist()]
            table["context"] = np.array(moved, np.uint64)[indices]


def attach_workers_to_regions(file: CollectorFile) -> None:
    """Rewrites a file's stacks and contexts, if it has OpenMP's workers."""
    has_levels = any(timer == _NO_TIMER for _, timer in file.contexts.values())
    if not has_levels and not openmp_code.has_runtime(file):
        return
    worker_stacks = _WorkerStacks(file)
    workers = _timed_workers(file, worker_stacks)

    @functools.cache
    def moved_stack(thread: int, context: int, stack: int, end: int) -> int:
        process = file.threads[thread].process if thread in file.threads else 0
        join_context = worker_stacks.join_context_above(context)
        is_worker = thread in workers and context != schema.UNKNOWN_CONTEXT
        return worker_stacks.stack(
            stack, end in schema.WHOLE_ENDS, join_context, process, is_worker
        )

    found = [getattr(piece, name) for piece in file.slices for name in _STACK_TABLES]
    keys = ("thread", "context", "stack", "end")
    moved = [list(map(moved_stack, *(table[key].tolist() for key in keys))) for table in found]
    for table, stacks in zip(found, moved, strict=True):
        table["stack"] = np.array(stacks, np.uint32)
    _end_sleeps_with_regions(file, worker_stacks)
    _drop_untimed_levels(file)
