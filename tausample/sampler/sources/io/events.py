"""Records transfers as context events, for each file and for all files together."""

import functools
from collections.abc import Iterable

import numpy as np

from tausample import runtime
from tausample.catalog import io
from tausample.catalog.events import EventKind
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.sampler.store.timer_tree import TimerTree

_LEFT_OUT = 0  # in place of an event's id


class IoEvents:
    """The events of one recording's files."""

    def __init__(self, tree: TimerTree) -> None:
        self._tree = tree
        self._event = functools.cache(self._new_event)

    def _new_event(self, kind: EventKind, is_write: int, file: str | None = None) -> int:
        """Returns an event's id. The loader's reading of the runtime's library is left out."""
        type = kind(direction=io.WRITE if is_write else io.READ)
        if file is not None:
            if runtime.is_ours(file):
                return _LEFT_OUT
            type = type.with_attributes(file=file)
        return self._tree.event(type, has_context=True).id

    def add(self, kind: EventKind, rows: Table, files: Iterable[str]) -> None:
        """Adds rows of moments, with the columns thread, context and is_write, and their files."""
        event = functools.partial(self._event, kind)
        of_files = np.fromiter(map(event, rows["is_write"].tolist(), files), np.int64)
        values = tables.take(rows | {"event": of_files}, of_files != _LEFT_OUT)
        of_all_files = np.fromiter(map(event, values["is_write"].tolist()), np.int64)
        self._tree.add_values(values)
        self._tree.add_values(values | {"event": of_all_files})
