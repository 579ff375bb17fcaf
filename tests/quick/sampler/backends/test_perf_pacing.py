"""When the perf backend changes its copy and its rate, and whom a record belongs to."""

import numpy as np

from tausample.sampler.backends.perf.pacing import CopyFit, RateControl
from tausample.sampler.backends.perf.thread_table import ThreadTable
from tausample.sampler.backends.perf.threads import PerfThread

SECOND = 1_000_000_000


def test_a_rare_deep_stack_is_cut_only_a_few_times_in_a_day():
    fit, cut = CopyFit([4096, 16384, 64512], now=0), 0
    for second in range(1, 86_400):
        need = 30_000 if second % 60 == 0 else 1000
        cut += need > fit.size
        fit.observe(samples=293, need=need, now=second * SECOND)
    assert 1 <= cut <= 4 and fit.size == 64512


def test_the_copy_is_twice_what_is_needed():
    for need, size in ((2048, 4096), (2056, 16384), (9000, 64512)):
        fit = CopyFit([4096, 16384, 64512], now=0)
        fit.observe(samples=293, need=need, now=SECOND)
        assert fit.size == size


def lowered_seconds(losses):
    control, seen, lost, lowered = RateControl(now=0), 0, 0, []
    for second, count in enumerate(losses, 1):
        seen, lost = seen + 1000, lost + count
        if control.is_lowered(seen=seen, lost=lost, now=second * SECOND):
            lowered.append(second)
    return lowered


def test_the_rate_is_lowered_for_lasting_losses_and_not_for_a_stall():
    assert lowered_seconds([0, 900, 0, 900, 0, 0] * 5) == []
    assert lowered_seconds([200] * 3 + [0] * 30) == list(range(3, 13))


def test_a_record_belongs_to_the_thread_that_had_its_tid_then():
    table = ThreadTable()
    first, second, other = (PerfThread(n, 7, tid, b"", None) for n, tid in enumerate((8, 8, 9)))
    table.add(first)
    table.add(other)
    table.remove(first, time=100)
    table.add(second)
    table.remove(other, time=150)
    records = [(8, 99), (8, 101), (9, 150), (9, 151), (5, 10)]
    owners, threads = table.owners_of(np.array(records, [("tid", "u4"), ("time", "u8")]))
    assert [threads[each] if each >= 0 else None for each in owners] == [
        first,
        second,
        other,
        None,
        None,
    ]
