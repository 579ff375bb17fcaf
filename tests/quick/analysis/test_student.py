"""The closed form of Student's t distribution, against scipy."""

import pytest
from scipy import special

from tausample.analysis.comparing.student import critical_value


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 5, 10, 31, 200])
def test_critical_values_are_scipys(freedom):
    # The smallest tail is what Bonferroni's correction leaves for a million rows.
    for tail in (0.4, 0.025, 1e-4, 2.5e-8):
        expected = -special.stdtrit(freedom, tail)
        assert critical_value(tail, freedom) == pytest.approx(expected, rel=1e-6)
