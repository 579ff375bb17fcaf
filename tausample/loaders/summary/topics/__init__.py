"""The run summary's lines on optional measurements, with one module for each.

A module has one subclass of `Topic`, named `Totals`. The modules are found by listing this folder,
so a new one edits no other file.
"""

import abc
import functools
import importlib
import pkgutil
from collections.abc import Collection
from typing import Any, ClassVar, Self

from tausample.catalog.events import EventKind, EventType
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.recording.reader import CollectorFile


class Topic(abc.ABC):
    """One kind of measurement's totals, with its line in the run summary. Launchers are left out.

    A subclass is a dataclass whose fields all have defaults, which stand for nothing measured.
    """

    key: ClassVar[str]  # in `info --json`
    label: ClassVar[str]  # of its line
    # Its kinds of event. `add_event` gets these, and the summary's line "events" leaves them out.
    kinds: ClassVar[tuple[EventKind, ...]]
    # Whether `event_counts` in `info --json` lists those events all the same.
    is_in_event_counts: ClassVar[bool] = True

    @abc.abstractmethod
    def add_event(self, event: EventType, *, count: int, total: float) -> None:
        """Adds the number and the sum of one event's values."""

    @abc.abstractmethod
    def add(self, other: Self) -> None:
        """Adds the totals of another file."""

    @abc.abstractmethod
    def line(self) -> str | None:
        """Returns the text of its line; None if nothing was measured."""

    @abc.abstractmethod
    def as_json(self) -> dict[str, Any] | None:
        """Returns its value in `info --json`; None if nothing was measured."""


@functools.cache
def _classes() -> list[type[Topic]]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}").Totals for name in names]


def empty() -> list[Topic]:
    """Returns the totals of every topic, with nothing in them."""
    return [each() for each in _classes()]


def of_file(file: CollectorFile, events: Table, launcher_threads: Collection[int]) -> list[Topic]:
    """Returns every topic's totals for one file, in the order of `empty`.

    `events` has the count and the sum of each event's values on each thread.
    """
    found = empty()
    by_kind = {kind.kind: topic for topic in found for kind in topic.kinds}
    rows = tables.take(events, ~tables.is_in(events["thread"], launcher_threads))
    sums = tables.sum_by({name: rows[name] for name in ("event", "count", "sum")}, ["event"])
    for id, count, total in zip(*(column.tolist() for column in sums.values()), strict=True):
        if (event := file.events.get(id)) and event.kind in by_kind:
            by_kind[event.kind].add_event(event.type, count=count, total=total)
    return found
