"""How often the collector looks for sleepers, and how much time it may spend on them."""

import itertools
import time

from tausample.sampler.sources.waits.pace import Budget, Pace

MS, SECOND = 1_000_000, 1_000_000_000


def test_visits_follow_the_waits_that_recur_and_grow_rare_without_them():
    pace, late = Pace(origin=0), 60 * SECOND
    assert pace.interval(SECOND, active_threads=1) == 50 * MS
    pace.note_wait(MS, end=late)
    assert pace.interval(late, active_threads=1) == 250 * MS
    pace.note_wait(40 * MS, end=late)
    assert pace.interval(late + 100 * MS, active_threads=1) == 20 * MS
    assert pace.interval(late + 100 * MS, active_threads=400) == 100 * MS
    assert pace.interval(late + SECOND, active_threads=1) == 250 * MS


def test_endless_sleepers_take_a_bounded_share_of_the_time(monkeypatch):
    clock = {"wall": 0, "cpu": 0}
    monkeypatch.setattr(time, "monotonic_ns", lambda: clock["wall"])
    monkeypatch.setattr(time, "thread_time_ns", lambda: clock["cpu"])
    budget = Budget(cpus=5)
    while clock["wall"] < 100 * SECOND:
        for _ in budget.rationed(itertools.count()):
            clock["wall"] += MS
            clock["cpu"] += MS
        clock["wall"] += 50 * MS
    assert 5 * SECOND < clock["cpu"] < 5.3 * SECOND
