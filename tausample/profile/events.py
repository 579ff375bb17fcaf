"""Atomic and context events: their selection by kind, their names in outputs, and statistics."""

import os
from dataclasses import replace

import numpy as np

from tausample.catalog.events import EventKind
from tausample.columns import moments, tables
from tausample.columns.tables import Table
from tausample.profile.measurements import EventName, Measurements
from tausample.profile.topics import topic_of

ALL_CONTEXTS = -1


def of_kind(data: Measurements, *kinds: EventKind) -> Table:
    """Returns the rows of `data.events` whose event has one of these kinds."""
    is_meant = np.array([event.type.is_a(*kinds) for event in data.event_names], bool)
    return tables.take(data.events, is_meant[data.events["event"]])


def listed(data: Measurements) -> Measurements:
    """Returns the profile with its events as they are listed by name, in any output.

    An event with a stack is recorded once for each stack, but listed by its source line, and again
    in a total. So a value may be in several of the rows, and they must not be added up by kind.
    """
    indices: dict[EventName, int] = {}
    targets = [
        [indices.setdefault(each, len(indices)) for each in topic_of(e.type.kind).listed_as(e)]
        for e in data.event_names
    ]
    if list(indices) == data.event_names:
        return data
    parts = []
    for level in range(max(map(len, targets))):
        target = np.array([own[level] if level < len(own) else -1 for own in targets], np.int64)
        rows = data.events | {"event": target[data.events["event"]]}
        parts.append(tables.take(rows, rows["event"] >= 0))
    return replace(data, events=tables.concatenate(parts), event_names=list(indices))


def title(event: EventName, whole_paths: bool) -> str:
    """Returns TAU's name for a listed event. `whole_paths` keeps the folder of its source file."""
    if event.callers and not whole_paths and "file" in event.type.attributes:
        file = os.path.basename(str(event.type.attributes["file"]))
        return event.type.with_attributes(file=file).name
    return event.type.name


def totals(data: Measurements, by_thread: bool = True) -> Table:
    """Returns the statistics of each event over the whole time, and if wanted by thread.

    Every event has a row at the node ALL_CONTEXTS. A context event also has one for each timer.
    """
    rows = data.events
    has_context = np.array([event.has_context for event in data.event_names], bool)[rows["event"]]
    whole = rows | {"node": np.full(tables.length(rows), ALL_CONTEXTS)}
    keys = ["thread", "event", "node"] if by_thread else ["event", "node"]
    return moments.merge_by(tables.concatenate([whole, tables.take(rows, has_context)]), keys)
