"""The units of the numbers in a report, and how each is written in the terminal and the page."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_BAR_WIDTH = 20


class Unit(NamedTuple):
    """What a column's values measure, and the function that writes one of them."""

    name: str  # that of the values themselves, whatever they are shown in
    show: Callable[[Any], str]


def milliseconds(nanoseconds: float) -> str:
    """Writes a time in milliseconds, with more decimals the shorter it is."""
    value = nanoseconds / 1e6
    if not value or value >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def _with_commas(value: float) -> str:
    return f"{value:,.0f}" if abs(value) > 0.5 else "0"


def _mean_count(value: float) -> str:
    return f"{value:.0f}" if float(value).is_integer() else f"{value:.1f}"


def _any_number(value: float) -> str:
    return f"{value:.0f}" if float(value).is_integer() and abs(value) < 1e12 else f"{value:.6g}"


def _rate(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def bar(marks: str) -> Unit:
    """Returns the unit of a value that is a list of parts, drawn with one of `marks` for each."""

    def show(parts: Sequence[float]) -> str:
        edges = np.rint(np.cumsum([0, *parts]) * _BAR_WIDTH / max(sum(parts), 1)).astype(int)
        return "".join(mark * width for mark, width in zip(marks, np.diff(edges), strict=True))

    return Unit("parts", show)


# Times are nanoseconds. These are named after what they are shown in.
SECONDS = Unit("ns", lambda value: f"{value / 1e9:.1f}")
MILLISECONDS = Unit("ns", milliseconds)
MICROSECONDS = Unit("ns", lambda value: f"{value / 1e3:,.1f}")
WHOLE_MICROSECONDS = Unit("ns", lambda value: f"{value / 1e3:.0f}")

# Fractions run from 0 to 1. The first is for a column whose heading has the percent sign.
SHARE = Unit("fraction", lambda value: f"{100 * value:.1f}")
WHOLE_SHARE = Unit("fraction", lambda value: f"{100 * value:.0f}")
PERCENT = Unit("fraction", "{:.1%}".format)
WHOLE_PERCENT = Unit("fraction", "{:.0%}".format)

BYTES = Unit("bytes", _with_commas)
MEGABYTES_A_SECOND = Unit("MB/s", _rate)
COUNT = Unit("count", _with_commas)
MEAN_COUNT = Unit("count", _mean_count)  # as TAU's pprof writes calls
INTEGER = Unit("", "{:.0f}".format)  # with no commas, as for a rank
NUMBER = Unit("", _any_number)  # of any size, as for an event's values
RATIO = Unit("", "{:.4g}".format)
WORD = Unit("text", str)
