"""What BPF keeps for each thread and process, and the reuse of their slots."""

import time

import numpy as np

from tausample.backend import events
from tausample.bpf import layouts, libbpf
from tausample.columns.tables import Array

MAX_SLOTS = 1 << 15


def _cpus_in(words: Array, limit: int) -> list[int]:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")[:limit]).tolist()


class Slots:
    """The arrays that BPF indexes by slot.

    Each traced thread has a slot, and so has each process.
    """

    def __init__(self, programs: libbpf.Object, state: Array) -> None:
        self._state = state
        self._slots = programs.map("ts_slots").view(layouts.SLOT)
        self._threads = programs.map("ts_threads").view(layouts.THREAD)
        self.processes = programs.map("ts_processes").view(layouts.PROCESS)
        self._free = programs.map("ts_free_slots")
        self._cpu_count = libbpf.possible_cpus()
        # For each thread: its own slot and its process's. A thread that has ended stays here until
        # its rows have been read.
        self.of_thread: dict[int, tuple[int, int]] = {}
        self.ended_threads: list[int] = []
        self._ended_slots: list[int] = []
        self._not_walked = 0

    def begin_at(self, moment: int) -> None:
        """Sets the time before which nothing is measured."""
        # The runtime finds that time in slot 0, which no thread has.
        self._state["begin"] = self._slots["clock"][0] = moment

    def measured_now(self, slots: Array) -> Array:
        """Returns the present time on the pausable clock of each thread's process."""
        shared = self._slots["process_slot"][slots] % MAX_SLOTS
        clocks = np.where(shared != 0, self._slots["clock"][shared].astype(np.int64), 0)
        now = max(time.monotonic_ns(), int(self._state["begin"][0]))
        measured: Array = np.where(clocks & 1, clocks >> 1, now - (clocks >> 1))
        return measured

    def counts(self, slots: Array | int) -> Array:
        """Returns the totals on the counters of the threads in these slots."""
        counts: Array = self._threads["counts"][slots].astype(np.int64)
        return counts

    def set_traced(self, thread: int, is_traced: bool) -> None:
        if shared := self.of_thread.get(thread, (0, 0))[1]:
            self._threads["is_untraced"][shared] = not is_traced

    def cpu_binding(self, thread: int) -> events.CpuBinding | None:
        if not (slot := self.of_thread.get(thread, (0, 0))[0]):
            return None
        found = self._threads[slot]
        allowed, used = (_cpus_in(found[n], self._cpu_count) for n in ("cpus_allowed", "cpus_used"))
        return events.CpuBinding(allowed, used, int(found["migrations"]))

    @property
    def waits_not_walked(self) -> int:
        """How many waits were given an earlier wait's stack, to limit the rate of walks."""
        in_use = self._threads["waits_not_walked"][: int(self._state["last_slot"][0]) + 1]
        return self._not_walked + int(in_use.sum())

    def thread_ended(self, thread: int, is_last_of_process: bool) -> None:
        """Marks a thread's slot for reuse, and its process's if it was the last thread."""
        self.ended_threads.append(thread)
        own, shared = self.of_thread.get(thread, (0, 0))
        self._ended_slots += filter(None, (own, shared) if is_last_of_process else (own,))

    def recycle(self) -> None:
        """Frees the marked slots. Call it after the last read of the rows of `ended_threads`."""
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
