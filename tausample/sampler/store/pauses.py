"""When each process was not being measured: during --delay, and between its pauses and resumes."""

import bisect
from typing import NamedTuple

import numpy as np

from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.runtime.reader.ticks import Ticks
from tausample.sampler.processes.tracker import Process, Processes, Thread


class _Toggle(NamedTuple):
    """A pause or a resumption."""

    time: int
    word: int  # the runtime's clock word from then on, whose lowest bit means paused; see slot.h
    paused_before: int  # nanoseconds
    follows_gap: bool = False  # earlier toggles were overwritten before they were read


class PauseStates(NamedTuple):
    """Masks over some moments: those in a pause, and those whose toggles were missed."""

    is_paused: Array
    is_unknown: Array


def _measured(word: int, ticks: int) -> int:
    """Returns what a clock with this word shows at a tick. It stands still during a pause."""
    return word >> 1 if word & 1 else ticks - (word >> 1)


class PauseClock:
    """The pauses and resumptions of one process.

    Times are CLOCK_MONOTONIC. `begin` is the end of --delay, or 0 if there is none.
    """

    def __init__(self, ticks: Ticks, begin: int, start: int, is_paused: bool) -> None:
        self._ticks, self._begin = ticks, begin
        self.begin_ticks = ticks.at(begin) if begin else 0
        start = max(start, begin)
        self._last_ticks = ticks.at(start)
        self._toggles = [_Toggle(start, self._last_ticks << 1 | 1 if is_paused else 0, 0)]
        self.reported: dict[int, int] = {}  # by thread: paused_until() as of the last slice
        self.settled: set[int] = set()  # the ended threads whose pauses have all been reported

    @property
    def word(self) -> int:
        """The runtime's clock word as of the last toggle."""
        return self._toggles[-1].word

    @property
    def has_paused(self) -> bool:
        return bool(self._begin or self.word)

    def add(self, toggles: list[tuple[int, int]], follows_gap: bool) -> None:
        """Adds toggles from the runtime, each a tick and a clock word."""
        for index, (tick, word) in enumerate(toggles):
            last, ticks = self._toggles[-1], max(tick, self.begin_ticks)
            measured = _measured(word, ticks) - _measured(last.word, self._last_ticks)
            paused = round((ticks - self._last_ticks - measured) * self._ticks.length)
            moment = max(self._ticks.time_of(ticks), last.time)
            is_after_gap = follows_gap and not index
            self._toggles.append(_Toggle(moment, word, last.paused_before + paused, is_after_gap))
            self._last_ticks = ticks

    def toggle(self, moment: int) -> None:
        """Adds a pause or a resumption that BPF has made."""
        ticks = max(self._ticks.at(moment), self.begin_ticks)
        self.add([(ticks, (ticks - (self.word >> 1)) << 1 | ~self.word & 1)], follows_gap=False)

    def _index_at(self, moment: int) -> int:
        return max(bisect.bisect_right(self._toggles, moment, key=lambda each: each.time) - 1, 0)

    def is_paused_by_program(self, moment: int) -> bool:
        return bool(self._toggles[self._index_at(max(moment, self._begin))].word & 1)

    def is_paused(self, moment: int) -> bool | None:
        """Returns whether the delay or a pause held then; None if those toggles were missed."""
        if moment < self._begin:
            return True
        following = self._toggles[(index := self._index_at(moment) + 1) : index + 1]
        return None if following and following[0].follows_gap else self.is_paused_by_program(moment)

    def states_at(self, moments: Array) -> PauseStates:
        """Does what `is_paused` does, for many moments."""
        times, words, follows_gap = np.array(
            [(each.time, each.word & 1, each.follows_gap) for each in self._toggles], np.int64
        ).T
        indices = (times.searchsorted(moments, "right") - 1).clip(min=0)
        is_delayed = moments < self._begin
        is_unknown = np.append(follows_gap, 0)[indices + 1].astype(bool) & ~is_delayed
        return PauseStates(is_delayed | (words[indices].astype(bool) & ~is_unknown), is_unknown)

    def measured_ticks(self, moment: int | None = None) -> int:
        """Returns what the runtime's clock showed at `moment`, which by default is now."""
        if moment is None:
            return _measured(self.word, max(self._ticks.update(), self.begin_ticks))
        word = self._toggles[self._index_at(max(moment, self._begin))].word
        return _measured(word, max(self._ticks.at(moment), self.begin_ticks))

    def paused_until(self, moment: int) -> int:
        """Returns the time paused up to `moment`. Only differences between two have meaning."""
        after_delay = max(moment, self._begin)
        toggle = self._toggles[self._index_at(after_delay)]
        running_pause = after_delay - toggle.time if toggle.word & 1 else 0
        return min(moment, self._begin) + toggle.paused_before + running_pause

    def paused_between(self, start: int, end: int) -> int:
        return self.paused_until(end) - self.paused_until(start)

    def forget_before(self, moment: int) -> None:
        del self._toggles[: self._index_at(moment)]


class Pauses:
    """The pause clocks of all processes."""

    def __init__(
        self, processes: Processes, ticks: Ticks, origin: int, starts_paused: bool
    ) -> None:
        self._processes, self._ticks, self._origin = processes, ticks, origin
        self._starts_paused = starts_paused
        self._clocks: dict[Process, PauseClock] = {}
        self._begin = 0

    def restart(self, begin: int) -> None:
        """Sets the end of the delay, while no program has run yet."""
        self._begin, self._clocks = begin, {}
        for process in self._processes.by_pid.values():
            self.start(process, None, self._origin)

    def _add(self, process: Process, is_paused: bool) -> PauseClock:
        self._ticks.update()
        start = self._origin + process.record.start
        self._clocks[process] = PauseClock(self._ticks, self._begin, start, is_paused)
        return self._clocks[process]

    def of(self, process: Process) -> PauseClock:
        """Returns a process's clock, and makes one if it has none."""
        return self._clocks.get(process) or self._add(process, self._starts_paused)

    def start(self, process: Process, parent: Process | None, moment: int) -> None:
        """Adds a new process, which is paused if its parent was. Most never need a clock."""
        if parent in self._clocks:
            self._add(process, self._clocks[parent].is_paused_by_program(moment))
        elif self._starts_paused or moment < self._begin:
            self._add(process, self._starts_paused)

    def is_paused(self, process: Process, moment: int) -> bool | None:
        return process in self._clocks and self._clocks[process].is_paused(moment)

    def states_at(self, process: Process, moments: Array) -> PauseStates | None:
        """Returns None for a process that has never paused."""
        clock = self._clocks.get(process)
        return clock.states_at(moments) if clock and clock.has_paused else None

    def measured_between(self, process: Process, starts: Array, ends: Array) -> Array:
        """Returns the length of each interval, less its pauses. The intervals are in order."""
        clock = self._clocks.get(process)
        if not (clock and len(starts) and clock.paused_between(int(starts[0]), int(ends[-1]))):
            return ends - starts
        paused = np.array(list(map(clock.paused_between, starts.tolist(), ends.tolist())))
        measured: Array = np.maximum(ends - starts - paused, 0)
        return measured

    def _newly_paused(self, clock: PauseClock, thread: Thread, end: int) -> int:
        """Returns how long a thread has been paused up to `end` since it was last asked.

        A start, an exit or a toggle may be reported a slice late, and is then made up for.
        """
        number, start = thread.record.id, self._processes.start_of(thread)
        if number in clock.settled or start > end:
            return 0
        if (last := self._processes.end_of(thread)) and last <= end:
            clock.settled.add(number)
        before = clock.reported.get(number)
        clock.reported[number] = clock.paused_until(min(last or end, end))
        return clock.reported[number] - (clock.paused_until(start) if before is None else before)

    def take(self, start: int, end: int) -> Table:
        """Returns how long each thread was paused in the next slice, from `start` to `end`."""
        rows = []
        for process, clock in self._clocks.items():
            if clock.has_paused and not process.is_held:
                for thread in process.last_with_tid.values():
                    if paused := self._newly_paused(clock, thread, end):
                        rows.append((thread.record.id, paused))
                clock.forget_before(start)
                for number in clock.settled.difference(self._processes.threads):
                    clock.settled.remove(number)
                    del clock.reported[number]
        return schema.table_of(schema.PAUSES, rows)

    def forget_ended(self) -> None:
        """Drops the clocks of ended processes, once the slices that they lived in are taken."""
        self._clocks = {each: clock for each, clock in self._clocks.items() if each.live_threads}
