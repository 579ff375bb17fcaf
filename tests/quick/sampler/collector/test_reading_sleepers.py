"""Which readings count for a wait. The waits are a capture's, and the readings are made up."""

import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.replay import capture, session

from tausample.recording import reader
from tausample.recording.schema import Cause, End
from tausample.sampler.sources.waits import gil, source
from tausample.sampler.sources.waits.reading import Reading


@pytest.fixture(scope="module")
def captured():
    return capture.load(capture.path_of("perf"))


@pytest.fixture
def blocked(captured, tmp_path_factory, monkeypatch):
    """Replays with a stand-in for read_sleeper, and returns the counts and times by cause."""

    def replay_with(read, losses=None):
        monkeypatch.setattr(source, "read_sleeper", read)
        with session.replaying(captured, tmp_path_factory.mktemp("replay")) as replay:
            if losses:
                replay.backend.losses = losses
            replay.keep_up()
            replay.finish()
        (file,) = reader.read(replay.path)
        waits, counts, times = file.whole("waits"), Counter(), Counter()
        for cause, count, length in zip(waits["cause"], waits["count"], waits["time"], strict=True):
            if cause != Cause.PREEMPTED:
                counts[Cause(cause)] += count
                times[Cause(cause)] += length
        return +counts, +times

    return replay_with


def taking(nanoseconds):
    def read(store, process, tid):
        finished_at = time.monotonic_ns() + nanoseconds
        return Reading(Cause.SLEEP, process.space, [], End.ROOT, False, b"1 2 3", finished_at)

    return read


def test_a_reading_within_a_wait_gives_all_of_it_a_cause(blocked, captured):
    unread_counts, unread_times = blocked(lambda *_: None)
    counts, times = blocked(taking(1000))
    assert set(unread_times) == {Cause.UNKNOWN} and counts.total() == unread_counts.total()
    assert times.total() == pytest.approx(unread_times.total(), abs=1e6)
    assert times[Cause.SLEEP] > captured.ledger["rest.wall"]


def test_a_reading_that_outlasts_its_wait_is_dropped(blocked):
    assert blocked(taking(10_000_000_000)) == blocked(lambda *_: None)


def test_time_that_was_filed_before_the_reading_is_moved(blocked, monkeypatch):
    monkeypatch.setattr(source, "_LONGEST_HOLD", -1)
    tries = Counter()

    def at_fourth_try(store, process, tid):
        tries[tid] += 1
        if tries[tid] % 4:
            raise TimeoutError
        return taking(1000)(store, process, tid)

    late_counts, late_times = blocked(at_fourth_try)
    counts, times = blocked(taking(1000))
    assert late_counts.total() == counts.total() and late_times[Cause.SLEEP] > 0
    assert late_times.total() == pytest.approx(times.total(), abs=1e6)


@pytest.mark.parametrize(("turns", "is_proved"), [(b"1 2 3", True), (b"4 5 6", False)])
def test_after_lost_switches_the_threads_statistics_must_agree(
    blocked, monkeypatch, turns, is_proved
):
    lost = Counter()

    def read_and_then_lose(*arguments):
        lost["switches_lost"] += 1
        return taking(1000)(*arguments)

    monkeypatch.setattr(source, "turns_of", lambda tid: turns)
    _, times = blocked(read_and_then_lose, losses=lambda: dict(lost))
    assert (Cause.SLEEP in times) == is_proved


def test_a_wait_that_was_read_as_the_gils_stands_for_unread_ones_of_its_length():
    def thread(number, process):
        owner = SimpleNamespace(record=SimpleNamespace(id=process))
        return SimpleNamespace(record=SimpleNamespace(id=number), process=owner)

    def taken(thread):
        return milliseconds[waits.taken_for_gil(thread, milliseconds * 1e6)].tolist()

    waits, milliseconds = gil.UnreadWaits(), np.array([0.1, 4, 5, 30, 100])
    worker, sibling, stranger = thread(1, process=1), thread(2, process=1), thread(3, process=2)
    waits.note_read(worker, 5_100_000, Cause.GIL)
    waits.note_read(worker, 200_000_000, Cause.GIL)
    waits.note_read(worker, 20_000_000, Cause.SLEEP)
    waits.note_read(worker, 5_000_000, Cause.UNKNOWN)
    assert taken(worker) == taken(sibling) == [4, 5]
    assert waits.taken_for_gil(stranger, milliseconds) is None
    waits.note_read(sibling, 3_000_000, Cause.FUTEX)
    assert (taken(worker), taken(sibling)) == ([4, 5], [])
