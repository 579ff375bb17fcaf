"""Follows which processes are traced, and lets only their mapping records through.

The kernel reports the mappings of every process on the machine. In a recording for the daemon's
client, BPF's own table of processes decides, because the events that tell of an exit or of a new
identity can be lost.
"""

from collections import Counter

from tausample.backend import events
from tausample.bpf.slots import Slots

# An exec maps a handful of files before BPF knows whether the program may be observed.
_MOST_WITHHELD = 64

_MappingEvent = events.Mapped | events.MappingsDropped


class TracedProcesses:
    """The traced processes, as of the last events that were given to `follow`."""

    def __init__(self, slots: Slots, has_owner: bool) -> None:
        self._slots, self._has_owner = slots, has_owner
        self._pid_of_thread: dict[int, int] = {}
        self._thread_counts: Counter[int] = Counter()
        self._process_slots: dict[int, int] = {}
        self._withheld: dict[int, list[_MappingEvent]] = {}

    def __len__(self) -> int:
        return len(self._thread_counts)

    def _slot_of(self, pid: int) -> int:
        """Returns a process's slot; 0 if it has none, or if another process has got it."""
        slot = self._process_slots.get(pid, 0)
        return slot if self._slots.processes["pid"][slot] == pid else 0

    def is_observed(self, pid: int) -> bool:
        """Returns whether BPF traces a process right now. Only for a recording with an owner."""
        slot = self._slot_of(pid)
        return bool(slot and not self._slots.processes["is_gone"][slot])

    def is_sealed(self, pid: int) -> bool:
        """Returns whether a process has no_new_privs, so that no exec can give it privilege."""
        return bool(self._slots.processes["sealed_pid"][self._slot_of(pid)] == pid)

    def is_of_untraced_process(self, event: events.Event) -> bool:
        """Returns whether an event is a mapping record of a process that is not traced."""
        return isinstance(event, _MappingEvent) and event.pid not in self._thread_counts

    def follow(self, due: list[events.Event]) -> list[events.Event]:
        """Takes in events in time order, and returns those that the collector may see."""
        earlier: list[events.Event] = [e for each in self._withheld.values() for e in each]
        self._withheld = {}
        return list(filter(self._passes, sorted(earlier + due, key=lambda event: event.time)))

    def _may_show(self, event: _MappingEvent) -> bool:
        """Returns whether the owner may see a mapping record.

        One from the middle of an exec is withheld until BPF has checked the new program.
        """
        if not (slot := self._slot_of(event.pid)):
            return False
        if not 0 < int(self._slots.processes["closed_since"][slot]) <= event.time:
            return True
        withheld = self._withheld.setdefault(event.pid, [])
        if len(withheld) < _MOST_WITHHELD:
            withheld.append(event)
        return False

    def _passes(self, event: events.Event) -> bool:
        if isinstance(event, _MappingEvent):
            return self._may_show(event) if self._has_owner else event.pid in self._thread_counts
        if isinstance(event, events.ThreadStarted):
            self._pid_of_thread[event.thread] = event.pid
            self._thread_counts[event.pid] += 1
            slot = self._slots.of_thread[event.thread][1]
            if self._process_slots.get(event.pid) != slot:
                self._withheld.pop(event.pid, None)
            self._process_slots[event.pid] = slot
        elif isinstance(event, events.ThreadStatus) and event.ended:
            pid = self._pid_of_thread.pop(event.thread, 0)
            self._thread_counts[pid] -= 1
            if self._thread_counts[pid] <= 0:
                del self._thread_counts[pid]
                self._process_slots.pop(pid, None)
                self._withheld.pop(pid, None)
            self._slots.thread_ended(event.thread, pid not in self._thread_counts)
        return True
