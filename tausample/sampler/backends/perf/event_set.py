"""The events of one root or one followed thread, and the choice among its sampling events."""

import os
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tausample.linux import perf_events
from tausample.sampler.backends.perf.pacing import CopyFit
from tausample.sampler.backends.perf.roles import Purpose, Role

# A thread that is born during a change can inherit the state from before it. So a change is made
# again this many times, with at least so many nanoseconds between.
_REPEATS, _REPEAT_INTERVAL = 2, 20_000_000


class Reading(NamedTuple):
    """An event's totals, with those of the events that were inherited from it."""

    value: int
    time_enabled: int = 0
    time_running: int = 0
    lost: int = 0  # records; only from Linux 6.0


def read_event(fd: int) -> Reading:
    return Reading(*(word for (word,) in struct.iter_unpack("Q", os.read(fd, 32))))


class EventSet:
    """Each role's descriptors: one for each CPU if the events are inherited, and else one.

    The kernel cannot change the size of an event's stack copy, or the period of inherited events.
    So a set has several sampling events, and enables one at a time.
    """

    def __init__(self, fds: Mapping[Role, list[int]], *, is_inherited: bool, now: int) -> None:
        self.fds, self.is_inherited, self.opened_at = fds, is_inherited, now
        sampling = [role for role in fds if role.purpose == Purpose.SAMPLES]
        self._by_size = {role.copy_bytes: role for role in sampling if role.periods == 1}
        self._lowered = next((role for role in sampling if role.periods > 1), None)
        self.fit = CopyFit(list(self._by_size) or [0], now)
        self.enabled = self._by_size.get(self.fit.size)
        # The periods that changes may have cost each thread, since a new event starts a new one.
        self.periods_cut_short = 0
        self._repeats_left = self._changed_at = 0
        self._times: dict[Role, tuple[int, int]] = {}

    def all_fds(self) -> Iterator[int]:
        return (fd for fds in self.fds.values() for fd in fds)

    def cpu_time(self) -> int:
        """Returns the nanoseconds that the threads with these events have run."""
        tasks = (fds for role, fds in self.fds.items() if role.purpose == Purpose.TASKS)
        return sum(read_event(fd).value for fds in tasks for fd in fds)

    def choose(self, *, is_lowered: bool, now: int) -> bool:
        """Enables the sampling event that fits now. Returns whether to call this again soon."""
        wanted = (is_lowered and self._lowered) or self._by_size.get(self.fit.size)
        if wanted is not self.enabled and self.enabled:
            self.periods_cut_short += self.enabled.periods
            self.enabled, self._repeats_left = wanted, _REPEATS if self.is_inherited else 0
        elif self._repeats_left and now - self._changed_at >= _REPEAT_INTERVAL:
            self._repeats_left -= 1
        else:
            return bool(self._repeats_left)
        self._changed_at = now
        sampling = [role for role in self.fds if role.purpose == Purpose.SAMPLES]
        for of_one_cpu in zip(*(self.fds[role] for role in sampling), strict=True):
            for role, fd in zip(sampling, of_one_cpu, strict=True):
                perf_events.set_enabled(fd, role is wanted)
        return bool(self._repeats_left)

    def multiplexing(self, role: Role) -> float:
        """Returns the time that a counter was enabled over the time it ran, since the last call.

        Each CPU's event is enabled whenever its threads run, but runs only while they are there.
        """
        readings = list(map(read_event, self.fds[role]))
        enabled = max(each.time_enabled for each in readings)
        running = sum(each.time_running for each in readings)
        enabled_before, running_before = self._times.get(role, (0, 0))
        self._times[role] = enabled, running
        if running <= running_before:
            return 1.0
        return max((enabled - enabled_before) / (running - running_before), 1.0)
