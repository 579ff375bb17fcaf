"""Which glimpses of a thread in a storm of short waits count. Waits and glimpses are made up."""

from types import SimpleNamespace

import numpy as np
import pytest

from tausample.sampler.sources.waits import reading
from tausample.sampler.sources.waits.pace import Budget
from tausample.sampler.sources.waits.reading import Glimpse
from tausample.sampler.sources.waits.storms import Storms

THREAD_ID, BATCH = 7, 1000


def waits(start, count=10):
    """Waits that last 50 of each 100 ns. The last is for a CPU."""
    starts = start + 100 * np.arange(count)
    return {
        "start": starts,
        "end": starts + 50,
        "time": np.full(count, 50),
        "is_blocked": np.arange(count) < count - 1,
    }


@pytest.fixture
def met(monkeypatch):
    """Returns the second batch's waits that these spans of glimpses meet, each with its span."""

    def find(*spans, first_batch=None, switches_lost=0):
        process = SimpleNamespace(is_launcher=False, space=object(), live_threads={THREAD_ID: 1})
        thread = SimpleNamespace(record=SimpleNamespace(id=THREAD_ID), process=process)
        store = SimpleNamespace(
            options=SimpleNamespace(is_sampling=True),
            processes=SimpleNamespace(threads={THREAD_ID: thread}),
        )
        glimpses = (Glimpse(None, b"", process.space, *span, None, span[1]) for span in spans)
        monkeypatch.setattr(reading, "glimpse", lambda *_: next(glimpses, None))
        monkeypatch.setattr(
            reading, "place_of", lambda _, __, seen, **___: (seen.began_at, seen.ended_at)
        )
        monkeypatch.setattr(Budget, "rationed", lambda _, items: items)
        storms = Storms(store, Budget(1))
        storms.note_unread(thread, first_batch or waits(0))
        storms.after_batch(BATCH, 0)
        return dict(storms.met(thread, waits(BATCH), switches_lost))

    return find


def test_a_glimpse_within_one_wait_counts(met):
    assert met((1110, 1140), (1300, 1350)) == {1: (1110, 1140), 3: (1300, 1350)}


def test_a_glimpse_in_which_the_thread_ran_or_was_not_blocked_does_not(met):
    assert met((990, 1010), (1140, 1160), (1240, 1310), (1460, 1490), (1910, 1940)) == {}


def test_lost_switches_prove_nothing(met):
    assert met((1110, 1140), switches_lost=1) == {}


def test_a_thread_with_few_waits_is_left_alone(met):
    assert met((1110, 1140), first_batch=waits(0, count=4)) == {}
