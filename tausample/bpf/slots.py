"""What BPF keeps for each thread and process, and the reuse of their slots."""

import time

import numpy as np

from tausample.bpf import events, layouts, libbpf
from tausample.tables import Array

MAX_SLOTS = 1 << 15


def _cpus_in(words: Array, limit: int) -> list[int]:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")[:limit]).tolist()


class Slots:
    def __init__(self, programs: libbpf.Object, state: Array) -> None:
        self._state = state
        self._slots = programs.map("ts_slots").view(layouts.SLOT)
        self._threads = programs.map("ts_threads").view(layouts.THREAD)
        self.processes = programs.map("ts_processes").view(layouts.PROCESS)
        self._free = programs.map("ts_free_slots")
        self._cpu_count = libbpf.possible_cpus()
        # By thread: its own slot and its process's. An ended one stays until its rows are read.
        self.of_thread: dict[int, tuple[int, int]] = {}
        self.ended_threads: list[int] = []
        self._ended_slots: list[int] = []
        self._not_walked = 0

    def begin_at(self, moment: int) -> None:
        # The runtime finds it in the slot that no thread has.
        self._state["begin"] = self._slots["clock"][0] = moment

    def measured_now(self, slots: Array) -> Array:
        """The time on the clocks of those threads' processes."""
        shared = self._slots["process_slot"][slots] % MAX_SLOTS
        clocks = self._slots["clock"][shared].astype(np.int64) * (shared != 0)
        now = max(time.monotonic_ns(), int(self._state["begin"][0]))
        measured: Array = np.where(clocks & 1, clocks >> 1, now - (clocks >> 1))
        return measured

    def counts(self, slots: Array | int) -> Array:
        counts: Array = self._threads["counts"][slots].astype(np.int64)
        return counts

    def set_traced(self, thread: int, is_traced: bool) -> None:
        if shared := self.of_thread.get(thread, (0, 0))[1]:
            self._threads["is_untraced"][shared] = not is_traced

    def placement(self, thread: int) -> events.Placement | None:
        if not (slot := self.of_thread.get(thread, (0, 0))[0]):
            return None
        found = self._threads[slot]
        allowed, used = (_cpus_in(found[n], self._cpu_count) for n in ("cpus_allowed", "cpus_used"))
        return events.Placement(allowed, used, int(found["migrations"]))

    @property
    def waits_not_walked(self) -> int:
        in_use = self._threads["waits_not_walked"][: int(self._state["last_slot"][0]) + 1]
        return self._not_walked + int(in_use.sum())

    def thread_ended(self, thread: int, is_last_of_process: bool) -> None:
        self.ended_threads.append(thread)
        self._ended_slots += filter(None, self.of_thread.get(thread, ())[: 1 + is_last_of_process])

    def recycle(self) -> None:
        """After the last reading of the rows of `ended_threads`."""
        if not self.ended_threads:
            return
        self._not_walked += int(self._threads["waits_not_walked"][self._ended_slots].sum())
        self._threads.view(np.uint8).reshape(MAX_SLOTS, -1)[self._ended_slots] = 0
        if len(self.processes) > 1:
            self.processes[self._ended_slots] = 0
        for slot in self._ended_slots:
            self._free.push(slot)
        for thread in self.ended_threads:
            self.of_thread.pop(thread, None)
        self.ended_threads, self._ended_slots = [], []
