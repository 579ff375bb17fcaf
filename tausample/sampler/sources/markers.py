"""Tells BPF's markers apart. A marker is a single value with a thread and a context.

Its number says what sent it. The lowest are USDT probe points, then come the kernel's hooks, the
reports on library calls, and those of optional features. BPF numbers its timers in the first two of
those ranges.
"""

import numpy as np

from tausample.bpf import layouts
from tausample.columns.tables import Array

FIRST_OF_KERNEL = min(layouts.KernelClass) << layouts.CLASS_SHIFT
FIRST_REPORT = layouts.FIRST_REPORT
_REPORTS_IN_A_RANGE = 256  # for library calls, and for each feature; see bpf/programs/timers.h


def numbered(markers: Array, first: int, end: int) -> Array | None:
    """Returns the markers whose numbers are from `first` up to `end`; None if there is none."""
    is_chosen = (markers["site"] >= first) & (markers["site"] < end)
    return markers[is_chosen] if is_chosen.any() else None


def reports(markers: Array, feature: str = "") -> tuple[Array, Array] | None:
    """Returns the reports and their numbers within their range; None if there is none.

    They are those of the feature with this letter, or else those on library calls.
    """
    first = FIRST_REPORT + (ord(feature) if feature else 0) * _REPORTS_IN_A_RANGE
    if (found := numbered(markers, first, first + _REPORTS_IN_A_RANGE)) is None:
        return None
    return found, found["site"].astype(np.int64) - first
