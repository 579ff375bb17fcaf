"""Chooses the perf backend's events and rings, so that they grow with ranks plus CPUs.

A root is a thread that is adopted by itself: a launched command, a rank that joins, or a thread
that is there at attach. Events that new threads inherit must be opened for each root on each CPU.
Where that product is too large, every thread gets one set of events of its own instead.
"""

import mmap
import os
import resource
from dataclasses import dataclass

from tausample.backend.request import Request
from tausample.linux import perf_events
from tausample.sampler.backends.perf import roles
from tausample.sampler.backends.perf.reader import RingKind
from tausample.sampler.backends.perf.roles import Role

# Events are inherited while roots times CPUs is at most this many times roots plus CPUs.
_INHERITED_SETS = 8
# A record's size must fit in 16 bits.
_LARGEST_COPY = 63 << 10
_COPIES_IN_A_RING = 8
_LARGEST_RING, SMALLEST_RING = 2 << 20, 16 << 10
# The rings for samples shrink on a large node until they take this much, but not below half a MB.
_ALL_SAMPLE_RINGS, _LEAST_SHRUNK_RING = 128 << 20, 512 << 10
_THREADS_LEAST_RING, _THREADS_LARGEST_RING, _THREADS_LARGEST_SIDE_RING = (
    64 << 10,
    512 << 10,
    32 << 10,
)
_LOCKED_FOR_A_CPU, _LOCKED_AT_LEAST = 1 << 20, 64 << 20
# The threads that a rank has beside its workers, such as MPI's.
_HELPERS_OF_A_RANK = 3
# Each new thread inherits every event on every CPU, so a larger node has fewer sizes of copy.
_MOST_CPUS_WITH_THREE_SIZES = 32
# A root also takes descriptors for its CPU time, its exit status, and its timers' memory.
FURTHER_DESCRIPTORS = 4


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The rings of one CPU or one thread, in bytes, and the stack copies that they allow."""

    rings: dict[RingKind, int]
    largest_copy: int
    smaller_copies: list[int]

    @property
    def locked_bytes(self) -> int:
        return sum(mmap.PAGESIZE + size for size in self.rings.values())

    def all_roles(self, request: Request) -> list[Role]:
        """Returns the needed roles, and then the optional ones."""
        optional = roles.optional_roles(request, self.largest_copy, self.smaller_copies)
        return roles.needed_roles(request, self.largest_copy) + optional


def _sizes(sample_ring: int, task_ring: int, switch_ring: int, smaller: list[int]) -> Sizes:
    largest = min(_LARGEST_COPY, sample_ring // _COPIES_IN_A_RING)
    return Sizes(
        rings={
            RingKind.SAMPLE: sample_ring,
            RingKind.TASK: max(task_ring, mmap.PAGESIZE),
            RingKind.SWITCH: max(switch_ring, mmap.PAGESIZE),
        },
        largest_copy=largest,
        smaller_copies=[size for size in smaller if 2 * size <= largest],
    )


def sizes_for_cpus(cpu_count: int) -> list[Sizes]:
    """Returns the sizes to try for each CPU's rings, the largest first."""
    size, choices = _LARGEST_RING, []
    while size * cpu_count > _ALL_SAMPLE_RINGS and size > _LEAST_SHRUNK_RING:
        size //= 2
    smaller = [16 << 10, 4 << 10] if cpu_count <= _MOST_CPUS_WITH_THREE_SIZES else [8 << 10]
    while size >= SMALLEST_RING:
        choices.append(_sizes(size, size // 8, size // 4, smaller))
        size //= 2
    return choices


def expected_threads(*, roots: int, cpu_count: int, are_ranks: bool) -> int:
    """Returns how many threads there will be. Ranks have yet to start theirs."""
    return max(roots, cpu_count) + roots * _HELPERS_OF_A_RANK if are_ranks else roots


def sizes_for_threads(*, threads: int, cpu_count: int, lockable: float) -> Sizes:
    """Returns the sizes of each thread's own rings."""
    budget = min(lockable, max(cpu_count * _LOCKED_FOR_A_CPU, _LOCKED_AT_LEAST))
    size = _THREADS_LARGEST_RING
    while True:
        side = min(max(size // 8, SMALLEST_RING), _THREADS_LARGEST_SIDE_RING)
        sizes = _sizes(size, side, side, [4 << 10, 16 << 10])
        if sizes.locked_bytes * threads <= budget or size <= _THREADS_LEAST_RING:
            return sizes
        size //= 2


def lockable_bytes() -> float:
    """Returns how much the kernel lets a user lock for perf's rings, as perf_event_open(2) says."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit == resource.RLIM_INFINITY or not os.geteuid():
        return float("inf")
    for_a_cpu = (perf_events.kernel_setting("perf_event_mlock_kb") or 0) << 10
    return limit + for_a_cpu * os.sysconf("SC_NPROCESSORS_ONLN")


def should_inherit(request: Request, *, roots: int, cpu_count: int, descriptors: int) -> bool:
    """Returns whether roots are to get inherited events. `descriptors` is what each may take."""
    if roots * cpu_count > _INHERITED_SETS * (roots + cpu_count):
        return False
    least = len(roles.needed_roles(request, 0)) * cpu_count + FURTHER_DESCRIPTORS
    # With so few CPUs, a rank's threads would take more descriptors than its inherited events.
    return least <= descriptors or cpu_count <= 1 + _HELPERS_OF_A_RANK


def affordable_roles(request: Request, *, descriptors: int, copies: int) -> int:
    """Returns how many of `Sizes.all_roles` those descriptors allow, `copies` times each."""
    return max((descriptors - FURTHER_DESCRIPTORS) // copies, len(roles.needed_roles(request, 0)))
