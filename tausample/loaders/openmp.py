"""Moves the stacks of OpenMP's workers from start_thread to the path that opened their region."""

import functools
from collections import Counter

import numpy as np

from tausample import tables
from tausample.loaders import openmp_code
from tausample.loaders.openmp_stacks import GuessedOpeners, Part, Parts
from tausample.loaders.walks import Frames
from tausample.profile.tree import OPENMP_IDLE
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.tables import Table

_NO_TIMER = 0
_STACK_TABLES = ("samples", "waits")


class _Placer:
    """Where a worker joined a region, the contexts have a level with no timer. Above that is one
    with no timer for each of the opener's callers, which has the frame as its call site."""

    def __init__(self, file: CollectorFile) -> None:
        self._file, self._parts = file, Parts(file)
        self._guessed = GuessedOpeners(file, self._parts)
        self._ids = {pair: stack for stack, pair in file.stacks.items()}
        self._last_id = max(file.stacks, default=0)
        self.joint_above = functools.cache(self._joint_above)
        self.stack = functools.cache(self._stack)
        self.idle_stack = self._id_of((self._parts.note(OPENMP_IDLE),))

    def _joint_above(self, context: int) -> int:
        while context in self._file.contexts:
            parent, timer = self._file.contexts[context]
            if timer == _NO_TIMER and context not in self._file.call_sites:
                return context
            context = parent if parent < context else 0
        return 0

    def _opener(self, joint: int, process: int) -> Frames | None:
        contexts, call_sites, frames = self._file.contexts, self._file.call_sites, []
        context = contexts[joint][0]
        while context in call_sites and contexts.get(context, (0, 1))[1] == _NO_TIMER:
            frames.append(call_sites[context][0])
            context = contexts[context][0] if contexts[context][0] < context else 0
        if not frames:
            return None
        part = self._parts.of_frames(tuple(reversed(frames)))
        return self._placed(part._replace(tail=()), self.joint_above(context), process)

    def _placed(self, part: Part, joint: int, process: int) -> Frames:
        if not part.is_workers:
            return part.program + part.tail
        if not joint and self._parts.is_waiting(part):
            return (self._parts.note(OPENMP_IDLE),)
        opener = self._opener(joint, process) if joint else None
        return (opener or self._guessed.of(part, process)) + part.program + part.tail

    def _id_of(self, frames: Frames) -> int:
        stack = 0
        for frame in frames:
            if (stack, frame) not in self._ids:
                self._last_id += 1
                self._ids[stack, frame] = self._last_id
                self._file.stacks[self._last_id] = stack, frame
            stack = self._ids[stack, frame]
        return stack

    def _stack(self, stack: int, is_whole: bool, joint: int, process: int, is_worker: bool) -> int:
        part = self._parts.of_stack(stack)
        if not is_whole:
            return stack if part.is_workers else self._id_of(part.program + part.tail)
        # The perf backend's waits and kernel time have no stack.
        if not stack and is_worker and not joint:
            return self.idle_stack
        return self._id_of(self._placed(part, joint, process))


def _timed_workers(file: CollectorFile, placer: _Placer) -> set[int]:
    totals = file.whole("timers")
    pairs = tables.sum_by(
        {k: totals[k] for k in ("thread", "context", "calls")}, ["thread", "context"]
    )
    threads, contexts = (pairs[name].tolist() for name in ("thread", "context"))
    return {t for t, context in zip(threads, contexts, strict=True) if placer.joint_above(context)}


def _time_by_place(table: Table, contexts: list[int]) -> Counter[tuple[int, int]]:
    rows, times = (
        tables.take(table, np.isin(table["context"], contexts)),
        Counter[tuple[int, int]](),
    )
    columns = (rows[name].tolist() for name in ("thread", "context", "time"))
    for thread, context, time in zip(*columns, strict=True):
        times[thread, context] += time
    return times


def _end_sleeps_with_regions(file: CollectorFile, placer: _Placer) -> None:
    """A worker that falls asleep in the last barrier wakes only for the next region. A wait is
    filed where it began, so what exceeds the barrier's own timer is moved to idling."""
    contexts = [
        context
        for context, (_, timer) in file.contexts.items()
        if timer in file.timers and file.timers[timer].group == "openmp"
        if context not in file.call_sites and placer.joint_above(context)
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
        excess.update(_time_by_place(piece.samples, contexts))
        excess.update(_time_by_place(piece.waits, contexts))
        excess.subtract(_time_by_place(piece.timers, contexts))
        timers = piece.timers = piece.timers | {"time": piece.timers["time"].copy()}
        for row in np.flatnonzero(np.isin(timers["context"], list(futexes))).tolist():
            thread, context, time = (int(timers[key][row]) for key in ("thread", "context", "time"))
            kept = min(max(-excess[thread, futexes[context]], 0), time)
            timers["time"][row] = kept
            excess.update({(thread, futexes[context]): kept, (thread, context): time - kept})
        waits, moved = piece.waits, np.zeros_like(piece.waits["time"])
        rows = np.flatnonzero(np.isin(waits["context"], contexts))
        for row in rows[np.argsort(-waits["time"][rows])].tolist():
            place = int(waits["thread"][row]), int(waits["context"][row])
            moved[row] = max(min(excess[place], int(waits["time"][row])), 0)
            excess[place] -= int(moved[row])
        idle = tables.take(waits | {"time": moved}, moved > 0)
        for name, value in (("context", schema.ROOT_CONTEXT), ("stack", placer.idle_stack)):
            idle[name] = np.full_like(idle[name], value)
        idle |= {"count": idle["count"] * 0, "end": np.full_like(idle["end"], schema.End.ROOT)}
        piece.waits = tables.concatenate([waits | {"time": waits["time"] - moved}, idle])


def _drop_untimed_levels(file: CollectorFile) -> None:
    timed: dict[int, int] = {}
    for context, (parent, timer) in sorted(file.contexts.items()):
        file.contexts[context] = timed.get(parent, parent), timer
        if timer == _NO_TIMER:
            timed[context] = file.contexts.pop(context)[0]
            file.call_sites.pop(context, None)
    for piece in file.slices if timed else ():
        for table in (piece.samples, piece.waits, piece.events):
            distinct, places = np.unique(table["context"], return_inverse=True)
            moved = [timed.get(context, context) for context in distinct.tolist()]
            table["context"] = np.array(moved, np.uint64)[places]


def place_workers(file: CollectorFile) -> None:
    has_levels = any(timer == _NO_TIMER for _, timer in file.contexts.values())
    if not has_levels and not openmp_code.has_runtime(file):
        return
    placer = _Placer(file)
    workers = _timed_workers(file, placer)

    @functools.cache
    def placed(thread: int, context: int, stack: int, end: int) -> int:
        process = file.threads[thread].process if thread in file.threads else 0
        joint = placer.joint_above(context)
        is_worker = thread in workers and context != schema.UNKNOWN_CONTEXT
        return placer.stack(stack, end in schema.WHOLE_ENDS, joint, process, is_worker)

    found = [getattr(piece, name) for piece in file.slices for name in _STACK_TABLES]
    keys = ("thread", "context", "stack", "end")
    moved = [list(map(placed, *(table[key].tolist() for key in keys))) for table in found]
    for table, stacks in zip(found, moved, strict=True):
        table["stack"] = np.array(stacks, np.uint32)
    _end_sleeps_with_regions(file, placer)
    _drop_untimed_levels(file)
