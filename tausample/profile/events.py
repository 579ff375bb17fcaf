"""The statistics of atomic and context events."""

import numpy as np

from tausample import moments, tables
from tausample.profile.measurements import Measurements
from tausample.tables import Table

ALL_CONTEXTS = -1


def totals(data: Measurements, by_thread: bool = True) -> Table:
    """A row for each event, at the node ALL_CONTEXTS; for a context event, one a timer too."""
    rows = data.events
    has_context = np.array([name.has_context for name in data.event_names], bool)[rows["event"]]
    whole = rows | {"node": np.full(tables.length(rows), ALL_CONTEXTS)}
    keys = ["thread"] * by_thread + ["event", "node"]
    return moments.merge_by(tables.concatenate([whole, tables.take(rows, has_context)]), keys)
