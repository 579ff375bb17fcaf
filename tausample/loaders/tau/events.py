"""Reads a thread's events from its listing. This is the one place where their names are parsed.

A context event has a row for each timer path, and one more for all its values.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tausample.catalog.events import parse
from tausample.loaders.tau.call_tree import SharedTree, ThreadRows
from tausample.loaders.tau.numbers import is_finite
from tausample.loaders.tau.row_names import THROTTLED, TimerPath, squeezed
from tausample.profile.listings import Listing
from tausample.profile.measurements import EventName
from tausample.profile.topics import topic_of
from tausample.profile.tree import APPLICATION, ROOT, Site


class Values(NamedTuple):
    """The statistics of an event's values."""

    number: float
    total: float
    squares: float
    least: float
    most: float

    def without(self, part: "Values") -> "Values":
        """Returns the statistics of the other values. The extremes stay those of the whole."""
        return self._replace(
            number=self.number - part.number,
            total=self.total - part.total,
            squares=self.squares - part.squares,
        )


class _Row(NamedTuple):
    """A row of the listing."""

    name: str
    text: str  # the name without its path
    path: TimerPath  # empty for all the event's values
    values: Values


def _event(text: str, *, has_context: bool, timer: Site, is_ours: bool) -> EventName:
    event = EventName(parse(text.removesuffix(THROTTLED)), has_context, text.endswith(THROTTLED))
    return topic_of(event.type.kind).from_tau(event, timer, is_ours=is_ours)


def _rows_of(shared: SharedTree, listing: Listing) -> Iterator[_Row]:
    listing = listing.with_events_merged(squeezed)
    named = zip(listing.event_names, listing.events.tolist(), strict=True)
    for name, numbers in itertools.compress(named, is_finite(listing.events)):
        (count, most, least, mean, squares), (text, path) = numbers, shared.names.context_of(name)
        if count >= 1:
            yield _Row(name, text, path, Values(count, mean * count, squares, least, most))


def _without_totals(found: list[_Row]) -> list[_Row]:
    """Undoes the totals of tausample's own export, so that each value is in only one event."""
    rest = {(row.text, row.path): row.values for row in found}
    for row in found:
        event = _event(row.text, has_context=False, timer=APPLICATION, is_ours=True)
        for total in topic_of(event.type.kind).listed_as(event)[1:]:
            if (key := (total.type.name, row.path)) in rest:
                rest[key] = rest[key].without(row.values)
    found = [row._replace(values=rest[row.text, row.path]) for row in found]
    return [row for row in found if row.values.number >= 1]


def rows(
    shared: SharedTree, thread: ThreadRows, listing: Listing, with_context: set[str]
) -> Iterator[tuple[EventName, int, Values]]:
    """Yields each event with a node, and its values there.

    Values that no path accounts for go to the root. `with_context` has the names of the events that
    have a path in any thread.
    """
    is_ours = shared.names.is_ours

    def at(
        node: int, text: str, values: Values, *, has_context: bool
    ) -> tuple[EventName, int, Values]:
        timer = shared.tree.sites[node]
        return _event(text, has_context=has_context, timer=timer, is_ours=is_ours), node, values

    found = list(_rows_of(shared, listing))
    wholes: dict[str, Values] = {}
    parts: dict[str, list[_Row]] = defaultdict(list)
    for row in _without_totals(found) if is_ours else found:
        if row.path:
            parts[row.text].append(row)
        else:
            wholes[row.text] = row.values
    for text, whole in wholes.items():
        rest = whole
        for part in parts[text]:
            rest = rest.without(part.values)
        if rest.number < 0:  # the parts overlap, as TAU's markers can, so each stands by itself
            yield from (at(ROOT, p.name, p.values, has_context=False) for p in parts.pop(text))
            yield at(ROOT, text, whole, has_context=False)
        elif rest.number >= 1:
            yield at(ROOT, text, rest, has_context=text in with_context)
    for part in itertools.chain.from_iterable(parts.values()):
        yield at(thread.node_of(part.path), part.text, part.values, has_context=True)
