"""What the exports of a timeline share: the names of things, and the order of a thread's events."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.exporters.names import frame_name, row_name
from tausample.profile.timeline import Timeline, Track, Transfer
from tausample.profile.tree import CONTEXT, HELD, ROOT, TIMER, Site, Tree
from tausample.text.printable import printable

# What an event is. The subject of the first three is a node, and that of the others a row.
BEGIN, END, SAMPLE, MESSAGE, GAUGE, COMPLETION = range(6)
_BATCH = 1 << 15
_VERBS = {
    Transfer.SEND: "send to",
    Transfer.RECEIVE: "receive from",
    Transfer.PUT: "put to",
    Transfer.GET: "get from",
}


class Thread(NamedTuple):
    """A traced thread, as an export shows it."""

    thread: int  # in the timeline
    number: int  # in its process
    id: int  # in the export
    name: str


class Process(NamedTuple):
    """A traced process, as an export shows it."""

    id: int  # that of its first thread
    rank: int
    name: str
    host: str
    threads: list[Thread]


def processes(timeline: Timeline) -> list[Process]:
    """Returns the traced processes by rank, with new ids, because hosts' pids and tids collide."""
    data, ids, found = timeline.profile, itertools.count(1), []
    traced = data.threads.data_frame().loc[timeline.traced]
    rows = traced.sort_values(["rank", "process", "number"]).reset_index().to_dict("records")
    for (rank, process), group in itertools.groupby(rows, lambda r: (r["rank"], r["process"])):
        own = list(group)
        threads = [
            Thread(
                thread=row["thread"],
                number=row["number"],
                id=next(ids),
                name=printable(f"thread {row['number']}: {row['name']}"),
            )
            for row in own
        ]
        host, program = own[0]["host"], os.path.basename(own[0]["executable"])
        word = "launcher" if own[0]["launcher"] else "rank" if data.has_ranks else "process"
        label = f"{word} {rank}.{process}" if process else f"{word} {rank}"
        name = printable(f"{label}: {program} (pid {own[0]['pid']} on {host})")
        found.append(Process(threads[0].id, rank, name, printable(host), threads))
    return found


class Names:
    """The names of a timeline's spans, samples and gauges."""

    def __init__(self, timeline: Timeline) -> None:
        self._tree, self._gauges = timeline.profile.tree, timeline.gauges
        self.of = functools.cache(self._of)

    def _of(self, node: int) -> tuple[str, str]:
        """Returns the name and the category of a span or a sample."""
        site = self._tree.sites[node]
        site = site if site == HELD else self._tree.sites[span_node(self._tree, node)]
        if site.kind == TIMER:
            return frame_name(site), site.group
        return row_name(site, whole_paths=False), site.kind

    def gauge(self, gauge: int, thread: Thread) -> str:
        """Returns a name for a thread's gauge that is unique within its process."""
        owner = f" (thread {thread.number})" if thread.number else ""
        return printable(self._gauges[gauge].name) + owner


def message_name(kind: int, peer: int) -> str:
    return f"{_VERBS[Transfer(kind)]} {f'rank {peer}' if peer >= 0 else 'an unknown rank'}"


def _beneath_context(tree: Tree, node: int) -> Iterator[int]:
    while node > ROOT and tree.sites[node].kind not in (TIMER, CONTEXT):
        yield node
        node = tree.parents[node]


def span_node(tree: Tree, node: int) -> int:
    """Returns the node that names a span: for a wait its cause, and otherwise the node itself."""
    return next(
        (n for n in _beneath_context(tree, node) if tree.sites[n].group == Group.CAUSE), node
    )


def frames(tree: Tree, node: int) -> list[Site]:
    """Returns the stack of a sample or a wait, from its root. A timer has none."""
    sites = [tree.sites[each] for each in _beneath_context(tree, node)]
    return [site for site in reversed(sites) if site.group != Group.CAUSE]


def is_arrival(messages: Table) -> Array:
    """Returns a mask of the messages whose data come to the thread."""
    return np.isin(messages["kind"], (Transfer.RECEIVE, Transfer.GET))


def events(what: int, times: Array, subjects: Array) -> Table:
    """Returns a table of events of one sort, such as BEGIN."""
    return {"time": times, "what": np.full(len(times), what, np.int8), "subject": subjects}


def points(track: Track, is_late: Array) -> tuple[list[Table], list[Table]]:
    """Returns a track's messages, samples and gauges as the `late` and `early` of `in_order`.

    `is_late` marks the messages that belong to the first.
    """
    times, samples, gauges = track.messages["time"], track.samples, track.gauges["time"]
    late, early = (events(MESSAGE, times[at], np.flatnonzero(at)) for at in (is_late, ~is_late))
    sampled = events(SAMPLE, samples["time"], samples["node"])
    return [late], [early, sampled, events(GAUGE, gauges, np.arange(len(gauges)))]


def in_order(spans: Table, late: Sequence[Table], early: Sequence[Table]) -> Table:
    """Returns a thread's events in order of time, in the columns time, what and subject.

    A `late` event is inside the spans that end at its time, and an `early` one in those that begin.
    """
    has_length = spans["end"] > spans["start"]
    ends = events(END, spans["end"][has_length][::-1], spans["node"][has_length][::-1])
    rows = np.repeat(np.arange(len(has_length)), 2 - has_length)
    begins = events(BEGIN, spans["start"][rows], spans["node"][rows])
    begins["what"][1:][rows[1:] == rows[:-1]] = END  # an empty span ends at once
    merged = tables.concatenate([*late, ends, begins, *early])
    del ends, begins, rows
    order = np.argsort(merged["time"], kind="stable")
    return {name: merged.pop(name)[order] for name in list(merged)}


def batches(*columns: Array) -> Iterator[Iterator[tuple[int, ...]]]:
    """Yields rows of Python's numbers, so few at a time that they take little memory."""
    for first in range(0, len(columns[0]), _BATCH):
        yield zip(*(column[first : first + _BATCH].tolist() for column in columns), strict=True)
