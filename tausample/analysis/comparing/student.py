"""Student's t distribution, which is exact in closed form for whole degrees of freedom.

The formulas are 26.7.3 and 26.7.4 of Abramowitz and Stegun's Handbook of Mathematical Functions.
"""

import math

_BISECTIONS = 60  # enough to narrow a right angle down to a double's last bit


def _probability_within(angle: float, freedom: int) -> float:
    """Returns the probability that |T| is below sqrt(freedom) * tan(angle)."""
    is_odd = freedom % 2 == 1
    cosine = math.cos(angle)
    term, series = (cosine if is_odd else 1.0), 0.0
    for power in range(freedom % 2, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return 2 / math.pi * (angle + series) if is_odd else series


def critical_value(tail: float, freedom: int) -> float:
    """Returns the value that T exceeds with the probability `tail`, which is at most 0.5."""
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if _probability_within(middle, freedom) < 1 - 2 * tail:
            low = middle
        else:
            high = middle
    return math.sqrt(freedom) * math.tan(high)
