"""How large a difference chance alone can make. docs/reference/comparing.md gives the reasoning."""

from statistics import NormalDist

import numpy as np

from tausample.analysis.comparing import student
from tausample.columns.tables import Array

FALSE_ALARMS = 0.05  # the chance that any row is flagged when nothing has changed


def _of_sampling(means: list[Array], steps: list[Array], tail: float) -> Array:
    """Returns the noise of sampling, by a score test of two Poisson rates.

    The worth of one more sample is added, which makes the test safe for small counts.
    """
    with np.errstate(all="ignore"):
        common = (means[0] * steps[1] + means[1] * steps[0]) / (steps[0] + steps[1])
    deviation = np.sqrt(common * (steps[0] + steps[1]))
    return np.asarray(-NormalDist().inv_cdf(tail) * deviation + np.maximum(*steps))


def _of_repeats(sides: list[Array], tail: float) -> Array:
    """Returns the noise between repeated runs, by Student's t test.

    The variance is pooled, so one side may be a single run.
    """
    freedom = sum(map(len, sides)) - 2
    variance = sum(side.var(axis=0) * len(side) for side in sides) / freedom
    deviation = np.sqrt(variance * sum(1 / len(side) for side in sides))
    return np.asarray(student.critical_value(tail, freedom) * deviation)


def noise(sides: list[Array], steps: list[Array]) -> Array:
    """Returns, for each column, the largest difference of means that chance explains, or NaN.

    Each of the two sides has a row for each run. `steps` has the same shape, and says how much
    one sample adds to each value; it is 0 for a value that is not sampled.
    """
    has_repeats = sum(map(len, sides)) > 2
    mean_steps = [each.mean(axis=0) / len(each) for each in steps]
    is_sampled = (mean_steps[0] > 0) & (mean_steps[1] > 0)
    tests = len(is_sampled) if has_repeats else int(is_sampled.sum())
    tail = FALSE_ALARMS / 2 / max(tests, 1)  # Bonferroni's correction
    means = [side.mean(axis=0) for side in sides]
    sampling = np.where(is_sampled, _of_sampling(means, mean_steps, tail), np.nan)
    return np.fmax(sampling, _of_repeats(sides, tail)) if has_repeats else sampling
