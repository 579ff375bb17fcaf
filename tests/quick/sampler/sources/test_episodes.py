"""The comparison of ranks' samples between their meetings, on samples of a known schedule."""

import numpy as np
import pytest

from tausample.sampler.sources.waiting import episodes

PERIOD, STEPS = 1000, 24
WAIT, COMMON, EXTRA = range(3)  # stacks


def samples_of(schedules):
    """Each rank's schedule has the stack of each period. Ranks are sampled at different moments."""
    stacks = np.array(schedules)
    ranks, periods = np.indices(stacks.shape).reshape(2, -1)
    moments = periods * PERIOD + ranks * PERIOD // len(schedules)
    zeros, stack = np.zeros_like(ranks), stacks.ravel()
    samples = {"rank": ranks, "moment": moments, "time": zeros + PERIOD, "stack": stack}
    return samples | {"context": zeros, "end": zeros, "is_waiting": stack == WAIT}


def delays_in_periods(samples):
    found = episodes.delays(samples, episodes.ends(samples, PERIOD), PERIOD)
    return [found["time"][found["stack"] == stack].sum() / PERIOD for stack in (COMMON, EXTRA)]


@pytest.mark.parametrize("rank_count", [2, 8])
@pytest.mark.parametrize("late", [[EXTRA] * 10 + [COMMON] * 30, [COMMON] * 30 + [EXTRA] * 10])
def test_extra_work_that_goes_round_is_the_delay_wherever_it_lies(rank_count, late):
    early = [COMMON] * 30 + [WAIT] * 10
    schedules = [
        np.concatenate([late if step % rank_count == rank else early for step in range(STEPS)])
        for rank in range(rank_count)
    ]
    samples, mean_waiting = samples_of(schedules), STEPS * 10 * (1 - 1 / rank_count)
    assert len(episodes.ends(samples, PERIOD)) == STEPS
    assert delays_in_periods(samples) == pytest.approx([0, mean_waiting], abs=mean_waiting / 10)


def test_ranks_that_all_spend_long_in_a_transfer_have_no_delay():
    schedule = ([COMMON] * 20 + [EXTRA] * 10 + [WAIT] * 10) * STEPS
    assert delays_in_periods(samples_of([schedule] * 4)) == [0, 0]
