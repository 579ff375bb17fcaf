"""The statistics of atomic and context events."""

import numpy as np

from tausample import moments, tables
from tausample.profile import heap
from tausample.profile.measurements import Measurements
from tausample.tables import Array, Table

ALL_CONTEXTS = -1


def first_alike(data: Measurements) -> Array:
    """The heap's events are recorded by stack, and those of one source line go by one name."""
    first: dict[object, int] = {}
    keys = (heap.title(n, True) if heap.is_on_heap(n) else n for n in data.event_names)
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], np.int64)


def totals(data: Measurements, by_thread: bool = True) -> Table:
    """A row for each event, at the node ALL_CONTEXTS; for a context event, one a timer too."""
    rows = data.events | {"event": first_alike(data)[data.events["event"]]}
    has_context = np.array([name.has_context for name in data.event_names], bool)[rows["event"]]
    whole = rows | {"node": np.full(tables.length(rows), ALL_CONTEXTS)}
    keys = ["thread"] * by_thread + ["event", "node"]
    return moments.merge_by(tables.concatenate([whole, tables.take(rows, has_context)]), keys)
