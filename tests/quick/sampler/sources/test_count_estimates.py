"""Which samples count towards a thread's totals, given the spans of its own readings."""

import numpy as np

from tausample.backend.request import Counter
from tausample.recording import schema
from tausample.runtime.counters import reader
from tausample.sampler.sources.counters.estimates import Estimates

LAYOUT = schema.TIMER_KEYS | {"moment": "i8", "counter_0": "i8"}
THREAD, OTHER, TIMER = 1, 2, 7


class SameTicks:
    """A clock whose ticks are nanoseconds."""

    at = at_each = staticmethod(lambda moments: moments)


def changes(estimates, *samples):
    """Adds samples, each a thread, a context, a moment and a count. Returns the changes."""
    estimates.add_samples(schema.table_of(LAYOUT, list(samples)))
    taken = estimates.take()
    rows = zip(*(taken[name].tolist() for name in ("thread", "context", "counter_0")), strict=True)
    return {(thread, context): count for thread, context, count in rows if count}


def test_only_samples_outside_the_spans_count():
    estimates = Estimates(["counter_0"], SameTicks)
    estimates.add_spans(THREAD, [(100, 200), (300, 400)], are_whole=True)
    before, inside, between, after = (
        (THREAD, 0, 50, 1),
        (THREAD, TIMER, 150, 10),
        (THREAD, TIMER, 250, 100),
        (THREAD, TIMER, 450, 1000),
    )
    found = changes(estimates, before, inside, between, after, (OTHER, 0, 150, 5))
    assert found == {(THREAD, 0): 1, (THREAD, TIMER): 1100, (OTHER, 0): 5}


def test_a_sample_is_taken_back_once_a_reading_covers_it():
    estimates = Estimates(["counter_0"], SameTicks)
    estimates.add_spans(THREAD, [(100, 200)], are_whole=True)
    assert changes(estimates, (THREAD, TIMER, 250, 3)) == {(THREAD, TIMER): 3}
    estimates.forget(live_threads={THREAD}, before=1000)
    assert changes(estimates, (THREAD, TIMER, 1250, 4)) == {(THREAD, TIMER): 4}
    estimates.add_spans(THREAD, [(100, 2000)], are_whole=True)
    assert changes(estimates, (THREAD, TIMER, 1900, 5)) == {(THREAD, TIMER): -7}
    assert changes(estimates) == {}


def test_a_sample_stays_if_the_next_reading_begins_a_new_span():
    estimates = Estimates(["counter_0"], SameTicks)
    estimates.add_spans(THREAD, [(100, 200)], are_whole=True)
    assert changes(estimates, (THREAD, TIMER, 250, 3)) == {(THREAD, TIMER): 3}
    estimates.add_spans(THREAD, [(100, 200), (300, 400)], are_whole=True)
    assert changes(estimates) == {}


def test_overwritten_spans_are_counted_and_nothing_in_them_counts_twice():
    memory = np.zeros(1, reader.SECTION)
    section = reader.CounterSection(memory.data.cast("B"), [Counter("page-faults", 1, 2)])
    thread = memory["threads"][0, 0]
    for number in range(1000):
        thread["spans"][number % reader.SPANS] = 10 * number + 10, 10 * number + 18
    thread["span_count"] = 1000
    spans, lost = section.take_spans(0)
    assert lost + len(spans) == 1000 and lost and spans[-1] == (10_000, 10_008)
    estimates = Estimates(["counter_0"], SameTicks)
    estimates.add_spans(THREAD, spans, are_whole=False)
    assert changes(estimates, (THREAD, 0, 15, 1), (THREAD, 0, 9_999, 2)) == {(THREAD, 0): 2}
    assert section.take_spans(0) == ([(10_000, 10_008)], 0)
