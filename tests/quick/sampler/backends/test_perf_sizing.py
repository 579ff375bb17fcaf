"""The bounds on the perf backend's descriptors and locked memory, as the manual states them."""

import math

import pytest

from tausample.backend.request import Request
from tausample.sampler.backends.perf import sizing
from tausample.sampler.backends.perf.reader import RingKind
from tausample.sampler.backends.perf.roles import Purpose

REQUEST = Request(3_412_969, measures_waits=True, holds_root=True)
MB = 1 << 20
# What the kernel's defaults let a user lock on 384 CPUs: perf_event_mlock_kb, and ulimit -l.
BY_DEFAULT = 384 * (516 << 10) + 8 * MB


def resources(ranks, cpus, lockable=math.inf):
    """Returns the descriptors of events and the locked bytes, where descriptors are plenty."""
    if sizing.should_inherit(REQUEST, roots=ranks, cpu_count=cpus, descriptors=1 << 20):
        sizes = next(s for s in sizing.sizes_for_cpus(cpus) if s.locked_bytes * cpus <= lockable)
        events = (len(sizes.all_roles(REQUEST)) * cpus + 1) * ranks
        return events + len(RingKind) * cpus, sizes.locked_bytes * cpus
    threads = sizing.expected_threads(roots=ranks, cpu_count=cpus, are_ranks=True)
    sizes = sizing.sizes_for_threads(threads=threads, cpu_count=cpus, lockable=lockable)
    return len(sizes.all_roles(REQUEST)) * threads, sizes.locked_bytes * threads


@pytest.mark.parametrize("cpus", [2, 8, 32, 64, 128, 256, 384])
def test_descriptors_grow_with_ranks_plus_cpus(cpus):
    for ranks in range(1, 385):
        assert resources(ranks, cpus)[0] <= 60 * (ranks + cpus), ranks


def test_the_bounds_at_384_cpus():
    for ranks in range(1, 385):
        descriptors, locked = resources(ranks, 384)
        assert descriptors < 20_000 and locked <= 384 * MB, ranks
        assert resources(ranks, 384, BY_DEFAULT)[1] <= BY_DEFAULT, ranks


def test_few_descriptors_mean_fewer_events_and_then_followed_threads():
    roles = sizing.sizes_for_cpus(128)[0].all_roles(REQUEST)
    kept = roles[: sizing.affordable_roles(REQUEST, descriptors=400, copies=128)]
    assert [role.purpose for role in kept] == [Purpose.TASKS, Purpose.SWITCHES, Purpose.SAMPLES]
    assert sizing.should_inherit(REQUEST, roots=1, cpu_count=128, descriptors=400)
    assert not sizing.should_inherit(REQUEST, roots=1, cpu_count=128, descriptors=300)
