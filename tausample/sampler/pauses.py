"""When each process was not being measured: during --delay, and between its pauses and resumes."""

import bisect
from typing import NamedTuple

import numpy as np

from tausample.recording import schema
from tausample.runtime.ticks import Ticks
from tausample.sampler.processes import Process, Processes, Thread
from tausample.tables import Array, Table


class _Toggle(NamedTuple):
    time: int
    word: int  # of the runtime's clock; see slot.h
    paused_before: int  # nanoseconds
    follows_gap: bool = False  # earlier toggles were overwritten before they were read


def _measured(word: int, ticks: int) -> int:
    return word >> 1 if word & 1 else ticks - (word >> 1)


class PauseClock:
    """One process's. Times are CLOCK_MONOTONIC, and `begin` is the end of the delay."""

    def __init__(self, ticks: Ticks, begin: int, start: int, is_paused: bool) -> None:
        self._ticks, self._begin = ticks, begin
        self.begin_ticks = ticks.at(begin) if begin else 0
        start = max(start, begin)
        self._last_ticks = ticks.at(start)
        self._toggles = [_Toggle(start, self._last_ticks << 1 | 1 if is_paused else 0, 0)]
        self.reported: dict[int, int] = {}  # by thread: paused_until() as of the last slice
        self.settled: set[int] = set()  # the threads whose end that has reached

    @property
    def word(self) -> int:
        return self._toggles[-1].word

    @property
    def has_paused(self) -> bool:
        return bool(self._begin or self.word)

    def add(self, toggles: list[tuple[int, int]], follows_gap: bool) -> None:
        for index, (tick, word) in enumerate(toggles):
            last, ticks = self._toggles[-1], max(tick, self.begin_ticks)
            measured = _measured(word, ticks) - _measured(last.word, self._last_ticks)
            paused = round((ticks - self._last_ticks - measured) * self._ticks.length)
            moment = max(self._ticks.time_of(ticks), last.time)
            is_after_gap = follows_gap and not index
            self._toggles.append(_Toggle(moment, word, last.paused_before + paused, is_after_gap))
            self._last_ticks = ticks

    def toggle(self, moment: int) -> None:
        """For a pause or resumption that BPF has made."""
        ticks = max(self._ticks.at(moment), self.begin_ticks)
        self.add([(ticks, (ticks - (self.word >> 1)) << 1 | ~self.word & 1)], follows_gap=False)

    def _index_at(self, moment: int) -> int:
        return max(bisect.bisect_right(self._toggles, moment, key=lambda each: each.time) - 1, 0)

    def is_paused_by_program(self, moment: int) -> bool:
        return bool(self._toggles[self._index_at(max(moment, self._begin))].word & 1)

    def is_paused(self, moment: int) -> bool | None:
        """None if that is not known."""
        if moment < self._begin:
            return True
        following = self._toggles[(index := self._index_at(moment) + 1) : index + 1]
        return None if following and following[0].follows_gap else self.is_paused_by_program(moment)

    def measured_ticks(self, moment: int | None = None) -> int:
        """What the runtime's clock showed then; by default, now."""
        if moment is None:
            return _measured(self.word, max(self._ticks.update(), self.begin_ticks))
        word = self._toggles[self._index_at(max(moment, self._begin))].word
        return _measured(word, max(self._ticks.at(moment), self.begin_ticks))

    def paused_until(self, moment: int) -> int:
        after_delay = max(moment, self._begin)
        toggle = self._toggles[self._index_at(after_delay)]
        running_pause = (after_delay - toggle.time) * (toggle.word & 1)
        return min(moment, self._begin) + toggle.paused_before + running_pause

    def paused_between(self, start: int, end: int) -> int:
        return self.paused_until(end) - self.paused_until(start)

    def forget_before(self, moment: int) -> None:
        del self._toggles[: self._index_at(moment)]


class Pauses:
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
        return self._clocks.get(process) or self._add(process, self._starts_paused)

    def start(self, process: Process, parent: Process | None, moment: int) -> None:
        """A new process is paused if its parent was. Most never need a clock."""
        if parent in self._clocks:
            self._add(process, self._clocks[parent].is_paused_by_program(moment))
        elif self._starts_paused or moment < self._begin:
            self._add(process, self._starts_paused)

    def is_paused(self, process: Process, moment: int) -> bool | None:
        return process in self._clocks and self._clocks[process].is_paused(moment)

    def measured_between(self, process: Process, starts: Array, ends: Array) -> Array:
        clock = self._clocks.get(process)
        if not (clock and len(starts) and clock.paused_between(int(starts[0]), int(ends[-1]))):
            return ends - starts
        paused = np.array(list(map(clock.paused_between, starts.tolist(), ends.tolist())))
        measured: Array = np.maximum(ends - starts - paused, 0)
        return measured

    def _newly_paused(self, clock: PauseClock, thread: Thread, end: int) -> int:
        """A start, an exit or a toggle may be heard of a slice late, and is then made up for."""
        number, start = thread.record.id, self._processes.start_of(thread)
        if number in clock.settled or start > end:
            return 0
        if (last := self._processes.end_of(thread)) and last <= end:
            clock.settled.add(number)
        before = clock.reported.get(number)
        clock.reported[number] = clock.paused_until(min(last or end, end))
        return clock.reported[number] - (clock.paused_until(start) if before is None else before)

    def take(self, start: int, end: int) -> Table:
        """How long each thread has been paused since the last slice."""
        rows = []
        for process, clock in list(self._clocks.items()):
            if clock.has_paused and not process.is_held:
                for thread in process.last_with_tid.values():
                    if paused := self._newly_paused(clock, thread, end):
                        rows.append((thread.record.id, paused))
                clock.forget_before(start)
                for number in clock.settled.difference(self._processes.threads):
                    clock.settled.remove(number)
                    del clock.reported[number]
            if not process.live_threads:
                del self._clocks[process]
        return schema.table_of(schema.PAUSES, rows)
