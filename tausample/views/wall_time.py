"""What the time and kernel views share: the columns for the split of wall time."""

from collections.abc import Sequence

from tausample.analysis.split import PARTS
from tausample.columns.tables import Table
from tausample.exporters import units
from tausample.exporters.sections import Column, Section
from tausample.profile.measurements import Measurements

SHARE_COLUMNS = [Column(f"%{name.capitalize()}", units.SHARE) for name in PARTS]


def by_key(totals: Table) -> dict[int, list[int]]:
    """Returns the time in each of PARTS, for each key of a table from `split_along`."""
    times = zip(*(totals[name].tolist() for name in PARTS), strict=True)
    return dict(zip(totals["key"].tolist(), map(list, times), strict=True))


def shares(times: Sequence[float]) -> list[float | None]:
    """Returns each time as a fraction of their sum."""
    return [time / sum(times) if sum(times) else None for time in times]


def caveats(data: Measurements) -> Section:
    """Returns notes on the parts of wall time that were not measured."""
    notes = []
    if not data.has_waits:
        notes.append("Waits were not recorded (--no-blocked), so these are not all of wall time.")
    if not data.has_clock_samples:
        notes.append("With no samples on the clock, only what --kernel timed counts as kernel.")
    return Section(notes=notes)
