"""Opens and closes the perf backend's events and rings, and counts what the rings have dropped."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from tausample.backend.request import Request
from tausample.columns.tables import Array
from tausample.linux import counters, perf_events
from tausample.linux.perf_events import Attributes
from tausample.sampler.backends.perf import sizing
from tausample.sampler.backends.perf.event_set import EventSet, read_event
from tausample.sampler.backends.perf.reader import PerfReader, RingKind
from tausample.sampler.backends.perf.roles import FROM_EXEC, USER_ONLY, Purpose, Role
from tausample.sampler.system import descriptors

# Events leave this many descriptors, or a third of all, to the files that the program maps and to
# the collector. However many of those are in use, they leave the second number free, or an eighth.
_SPARED_DESCRIPTORS, _FREE_DESCRIPTORS = 1024, 128
_PURPOSE_OF_RING = {
    RingKind.SAMPLE: Purpose.SAMPLES,
    RingKind.TASK: Purpose.TASKS,
    RingKind.SWITCH: Purpose.SWITCHES,
}


def _descriptors_of(events: EventSet) -> int:
    further = sizing.FURTHER_DESCRIPTORS if events.is_inherited else 0
    return sum(map(len, events.fds.values())) + further


class Opener:
    """All open events. `roles` has each role at the index by which the reader knows it."""

    def __init__(self, reader: PerfReader, cpus: Sequence[int], request: Request) -> None:
        self._reader, self._cpus, self._request = reader, cpus, request
        self.roles: list[Role] = []
        self.sets: set[EventSet] = set()
        self._descriptors_of_sets = self._expected_threads = 0
        self._cpu_rings: dict[tuple[RingKind, int], int] = {}  # descriptors, by kind and CPU
        self._inherited_roles: list[int] = []
        self._followed_roles: list[int] = []
        self._thread_rings: dict[RingKind, int] = {}  # their sizes
        # By a ring's descriptor: the events that write to it, each with its losses so far.
        self._writers: dict[int, dict[tuple[int, Purpose], int]] = defaultdict(dict)

    def spare_descriptors(self) -> int:
        """Returns how many descriptors further roots and their events may take."""
        limit = descriptors.limit()
        taken = len(self._cpu_rings) + self._descriptors_of_sets
        return min(
            limit - min(_SPARED_DESCRIPTORS, limit // 3) - taken,
            descriptors.unused() - min(_FREE_DESCRIPTORS, limit // 8),
        )

    def _keep(self, events: EventSet) -> EventSet:
        self.sets.add(events)
        self._descriptors_of_sets += _descriptors_of(events)
        return events

    def _add_roles(self, roles: list[Role]) -> list[int]:
        for index, role in enumerate(roles, len(self.roles)):
            attributes = role.for_a_thread(self._cpus[0]).packed()
            self._reader.set_role(
                index, attributes, role.ring_kind, not role.is_largest, role.is_on_clock
            )
        self.roles += roles
        return list(range(len(self.roles) - len(roles), len(self.roles)))

    # Inherited events, which write to the rings of CPUs.

    def open_cpu_rings(self) -> None:
        """Opens each CPU's rings, as large as the limit on locked memory allows."""
        if self._cpu_rings:
            return
        choices = sizing.sizes_for_cpus(len(self._cpus))
        for sizes in choices:
            try:
                self._map_cpu_rings(sizes)
            except OSError as error:
                self.close_cpu_rings()
                if sizes is choices[-1] or not isinstance(error, perf_events.NoLockedMemoryError):
                    raise
            else:
                roles = sizes.all_roles(self._request)
                self._inherited_roles = self._inherited_roles or self._add_roles(roles)
                return

    def _map_cpu_rings(self, sizes: sizing.Sizes) -> None:
        """A ring belongs to an event on this process, so that it outlasts any target."""
        for kind in {role.ring_kind for role in sizes.all_roles(self._request)}:
            watermark = 1 if kind == RingKind.TASK else sizes.rings[kind] // 4
            owner = Attributes(perf_events.DUMMY, USER_ONLY, wake_after_bytes=watermark)
            for cpu in self._cpus:
                fd = self._cpu_rings[kind, cpu] = owner.open(0, cpu)
                self._reader.map_ring(fd, kind, sizes.rings[kind])

    def close_cpu_rings(self) -> None:
        """Closes the rings of CPUs, unless events write to them."""
        if not any(each.is_inherited for each in self.sets):
            while self._cpu_rings:
                self._reader.close_event(self._cpu_rings.popitem()[1])

    def open_inherited(self, tid: int, *, most_descriptors: int) -> EventSet:
        """Opens events that a thread's descendants inherit. A failure leaves none open."""
        self.open_cpu_rings()
        count = sizing.affordable_roles(
            self._request, descriptors=most_descriptors, copies=len(self._cpus)
        )
        fds: dict[Role, list[int]] = defaultdict(list)
        writers = []
        with contextlib.ExitStack() as undo:
            for index in self._inherited_roles[:count]:
                role = self.roles[index]
                settings = role.settings(is_inherited=True)
                if role.purpose == Purpose.COUNTER and self._request.holds_root:
                    settings["flags"] |= FROM_EXEC
                for cpu in self._cpus:
                    descriptors.insist_on_one()
                    fd = counters.open_on(role.counter, pid=tid, cpu=cpu, **settings)
                    undo.callback(self._reader.close_event, fd)
                    self._reader.name_event(fd, index)
                    perf_events.set_output(fd, ring := self._cpu_rings[role.ring_kind, cpu])
                    fds[role].append(fd)
                    writers.append((ring, fd, role.purpose))
            undo.pop_all()
        for ring, fd, purpose in writers:
            self._writers[ring][fd, purpose] = 0
        return self._keep(EventSet(dict(fds), is_inherited=True, now=time.monotonic_ns()))

    # Followed threads, which the reader gives events and rings of their own.

    def prepare_following(self, roots: int) -> None:
        """Settles the events and rings of followed threads, when the first one is adopted."""
        if self._followed_roles:
            return
        self.close_cpu_rings()
        cpu_count = len(self._cpus)
        threads = sizing.expected_threads(
            roots=roots, cpu_count=cpu_count, are_ranks=self._request.holds_root
        )
        sizes = sizing.sizes_for_threads(
            threads=threads, cpu_count=cpu_count, lockable=sizing.lockable_bytes()
        )
        count = sizing.affordable_roles(
            self._request, descriptors=self.spare_descriptors() // threads, copies=1
        )
        self._followed_roles = self._add_roles(sizes.all_roles(self._request)[:count])
        self._thread_rings, self._expected_threads = dict(sizes.rings), threads
        self._set_following()

    def _set_following(self) -> None:
        limit = descriptors.limit()
        self._reader.set_following(
            ring_sizes=self._thread_rings,
            roles=self._followed_roles,
            highest_fd=limit - min(_FREE_DESCRIPTORS, limit // 8),
        )

    def shrink_thread_rings(self) -> bool:
        """Halves the rings of threads that are followed later. False if they are at their least."""
        largest_copy = max(self.roles[index].copy_bytes for index in self._followed_roles)
        least = dict.fromkeys(RingKind, sizing.SMALLEST_RING)
        least[RingKind.SAMPLE] = max(sizing.SMALLEST_RING, 4 * largest_copy)
        before = self._thread_rings
        self._thread_rings = {
            kind: size // 2 if size // 2 >= least[kind] else size for kind, size in before.items()
        }
        self._set_following()
        return self._thread_rings != before

    def take_followed(self, followed: Any) -> EventSet:
        """Takes over the events that the reader has opened on a thread, from a row of FOLLOWED."""
        fds = {self.roles[index]: [int(followed["fds"][index])] for index in self._followed_roles}
        if len(self.sets) >= self._expected_threads:  # what is left must last for many more
            self.shrink_thread_rings()
        rings: dict[RingKind, int] = {}
        for role, (fd,) in fds.items():
            self._writers[rings.setdefault(role.ring_kind, fd)][fd, role.purpose] = 0
        return self._keep(EventSet(fds, is_inherited=False, now=int(followed["time"])))

    def close_set(self, events: EventSet) -> None:
        """Closes the events of a followed thread, or inherited ones with all their copies."""
        self.sets.remove(events)
        self._descriptors_of_sets -= _descriptors_of(events)
        if events.is_inherited:
            for role, fds in events.fds.items():
                for cpu, fd in zip(self._cpus, fds, strict=True):
                    del self._writers[self._cpu_rings[role.ring_kind, cpu]][fd, role.purpose]
        for fd in events.all_fds():
            self._writers.pop(fd, None)
            self._reader.close_event(fd)

    def new_losses(self, overflows: Array) -> Counter[Purpose]:
        """Returns how many records have been dropped from the rings that have been nearly full.

        The kernel writes a LOST record only before the next record, which may never come, and does
        not say whose records they were. So where it has them, the events' own counts are read.
        """
        lost: Counter[Purpose] = Counter()
        if not perf_events.with_losses():
            for _, kind, count in overflows.tolist():
                lost[_PURPOSE_OF_RING[kind]] += count
            return lost
        for ring in set(overflows["fd"].tolist()):
            writers = self._writers.get(ring, {})
            for (fd, purpose), before in writers.items():
                writers[fd, purpose] = read_event(fd).lost
                lost[purpose] += writers[fd, purpose] - before
        return lost

    def close(self) -> None:
        """Closes all descriptors. The reader has been closed."""
        for fd in [*(fd for each in self.sets for fd in each.all_fds()), *self._cpu_rings.values()]:
            os.close(fd)
        self.sets, self._cpu_rings = set(), {}
