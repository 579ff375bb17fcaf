"""What the exports of a timeline share: the names of things, and the order of a thread's events."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample import tables
from tausample.exporters.names import frame_name, row_name
from tausample.printable import printable
from tausample.profile.timeline import Timeline, Track, Transfer
from tausample.profile.tree import CONTEXT, HELD, ROOT, TIMER, Site, Tree
from tausample.tables import Array, Table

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
    thread: int  # in the timeline
    number: int  # in its process
    id: int
    name: str


class Process(NamedTuple):
    id: int  # that of its first thread
    rank: int
    name: str
    host: str
    threads: list[Thread]


def processes(timeline: Timeline) -> list[Process]:
    """In rank order. Their ids are made up, because hosts' pids and tids collide."""
    data, ids, found = timeline.profile, itertools.count(1), []
    traced = data.threads.loc[timeline.traced].sort_values(["rank", "process", "number"])
    rows = traced.rename_axis("thread").reset_index().to_dict("records")
    for (rank, process), group in itertools.groupby(rows, lambda r: (r["rank"], r["process"])):
        own = list(group)
        threads = [
            Thread(
                *(row["thread"], row["number"], next(ids)),
                printable(f"thread {row['number']}: {row['name']}"),
            )
            for row in own
        ]
        host, program = own[0]["host"], os.path.basename(own[0]["executable"])
        word = "launcher" if own[0]["launcher"] else "rank" if data.has_ranks else "process"
        place = f"{word} {rank}" + f".{process}" * bool(process)
        name = printable(f"{place}: {program} (pid {own[0]['pid']} on {host})")
        found.append(Process(threads[0].id, rank, name, printable(host), threads))
    return found


class Names:
    def __init__(self, timeline: Timeline) -> None:
        self._tree, self._gauges = timeline.profile.tree, timeline.gauges
        self.of = functools.cache(self._of)

    def _of(self, node: int) -> tuple[str, str]:
        """The name and the category of a span or a sample."""
        site = self._tree.sites[node]
        site = site if site == HELD else self._tree.sites[span_node(self._tree, node)]
        if site.kind == TIMER:
            return frame_name(site), site.group
        return row_name(site, whole_paths=False), site.kind

    def gauge(self, gauge: int, thread: Thread) -> str:
        """Among its process's."""
        owner = f" (thread {thread.number})" * bool(thread.number)
        return printable(self._gauges[gauge].name) + owner


def message_name(kind: int, peer: int) -> str:
    return f"{_VERBS[Transfer(kind)]} {f'rank {peer}' if peer >= 0 else 'an unknown rank'}"


def _beneath_context(tree: Tree, node: int) -> Iterator[int]:
    while node > ROOT and tree.sites[node].kind not in (TIMER, CONTEXT):
        yield node
        node = tree.parents[node]


def span_node(tree: Tree, node: int) -> int:
    """A wait goes by its cause."""
    return next((n for n in _beneath_context(tree, node) if tree.sites[n].group == "cause"), node)


def frames(tree: Tree, node: int) -> list[Site]:
    """The stack of a sample or a wait, from its root. A timer has none."""
    sites = [tree.sites[each] for each in _beneath_context(tree, node)]
    return [site for site in reversed(sites) if site.group != "cause"]


def is_arrival(messages: Table) -> Array:
    return np.isin(messages["kind"], (Transfer.RECEIVE, Transfer.GET))


def events(what: int, times: Array, subjects: Array) -> Table:
    return {"time": times, "what": np.full(len(times), what, np.int8), "subject": subjects}


def points(track: Track, is_late: Array) -> tuple[list[Table], list[Table]]:
    """The `late` and `early` of `in_order`. `is_late` says it of each message."""
    times, samples, gauges = track.messages["time"], track.samples, track.gauges["time"]
    late, early = (events(MESSAGE, times[at], np.flatnonzero(at)) for at in (is_late, ~is_late))
    sampled = events(SAMPLE, samples["time"], samples["node"])
    return [late], [early, sampled, events(GAUGE, gauges, np.arange(len(gauges)))]


def in_order(spans: Table, late: Sequence[Table], early: Sequence[Table]) -> Table:
    """Columns time, what and subject.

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
    """Rows of Python's numbers, so few at a time that they take little memory."""
    for first in range(0, len(columns[0]), _BATCH):
        yield zip(*(column[first : first + _BATCH].tolist() for column in columns), strict=True)
