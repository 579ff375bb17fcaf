"""Turns one collector's file into rows, over a tree of its own."""

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tausample import moments, tables
from tausample.loaders import caveats, deaths, placement
from tausample.loaders.call_sites import CallSites
from tausample.loaders.sites import Nodes
from tausample.profile.measurements import EventName, Metric
from tausample.profile.tree import METRIC, ROOT, Site, Tree
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.tables import Array, Table


@dataclass
class FileRows:
    """The tables are those of Measurements, but all their numbers are the file's own.

    A thread's is its place among the file's ids, in their order.
    """

    outline: CollectorFile
    tree: Tree
    rows: list[Table]
    events: Table
    event_names: list[EventName]
    call_sites: Table
    callers: list[Site]
    off_cpu: placement.OffCpu
    findings: caveats.Findings
    deaths: list[deaths.Death]


def counts_by_sampling(file: CollectorFile) -> bool:
    return bool(file.header and file.header.backend == "perf")


def _whole(file: CollectorFile, name: str) -> Table:
    lengths = [tables.length(getattr(piece, name)) for piece in file.slices]
    return file.whole(name) | {"slice": np.repeat(np.arange(len(lengths)), lengths)}


def _number_threads(file: CollectorFile, found: Sequence[Table]) -> None:
    """Damage can take a definition and leave the counts that refer to it."""
    used = [tables.groups(table, ["thread"]) for table in found]
    own = [table["thread"][rows] for table, (_, rows) in zip(found, used, strict=True)]
    for thread in set(np.concatenate(own).tolist()) - file.threads.keys():
        file.threads[thread] = schema.Thread(thread, 0, 0, "unknown", 0)
    for process in {thread.process for thread in file.threads.values()} - file.processes.keys():
        file.processes[process] = schema.Process(process, 0, None, file.duration)
    ids = np.array(sorted(file.threads), np.int64)
    for table, threads, (group, _) in zip(found, own, used, strict=True):
        table["thread"] = ids.searchsorted(threads)[group]


def _distinct(table: Table, keys: Sequence[str]) -> tuple[Array, Array]:
    """Numbers the values of `keys` as they first occur. Gives each row's, and those first rows."""
    if not tables.length(table):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    codes, values = pd.factorize((tables.packed(table, keys) or tables.groups(table, keys))[0])
    return codes, np.maximum.accumulate(codes).searchsorted(np.arange(len(values)))


def _placed(*wanted: tuple[Callable[..., int], Table, Sequence[str]]) -> list[Array]:
    """What each function gives for the rows of its table, asking once for each distinct row.

    It asks slice by slice, so that nodes are numbered in the order of time.
    """
    distinct = [_distinct(table, keys) for _, table, keys in wanted]
    questions = [
        (table["slice"][first].tolist(), [table[key][first].tolist() for key in keys])
        for (_, table, keys), (_, first) in zip(wanted, distinct, strict=True)
    ]
    answers: list[list[int]] = [[] for _ in wanted]
    for piece in sorted({piece for pieces, _ in questions for piece in pieces}):
        for (function, _, _), (pieces, columns), found in zip(
            wanted, questions, answers, strict=True
        ):
            rows = slice(len(found), bisect.bisect_right(pieces, piece))
            found.extend(map(function, *(column[rows] for column in columns)))
    return [np.array(a, np.int64)[codes] for a, (codes, _) in zip(answers, distinct, strict=True)]


def _lives(file: CollectorFile) -> Table:
    """How long each thread lived in each slice."""
    threads = [file.threads[each] for each in sorted(file.threads)]
    starts, ends = np.array([(t.start, t.end or file.duration) for t in threads]).reshape(-1, 2).T
    spans = np.array([(piece.start, piece.end) for piece in file.slices]).reshape(-1, 2)
    piece, thread = np.nonzero((starts < spans[:, 1:]) & (ends > spans[:, :1]))
    time = np.minimum(ends[thread], spans[piece, 1]) - np.maximum(starts[thread], spans[piece, 0])
    return {"slice": piece, "thread": thread, "time": time}


def _rows(
    file: CollectorFile,
    metrics: Sequence[Metric],
    table: Table,
    node: Any,
    calls: Any,
    time: Any,
    counted: Any = 0,
) -> Table:
    sums = file.header.metrics if file.header else {}
    columns = {"thread": table["thread"], "node": node, "calls": calls, "exclusive": time}
    for number, metric in enumerate(metrics):
        terms = sums.get(metric.name, ())
        total = sum(weight * table.get(f"counter_{index}", 0) for weight, index in terms)
        columns[f"{METRIC}{number}"] = total * counted
    return {
        name: np.broadcast_to(np.asarray(column, np.int64), tables.length(table))
        for name, column in (columns | {"slice": table["slice"]}).items()
    }


def read(
    file: CollectorFile, metrics: Sequence[Metric], throttled: set[str], with_loops: bool
) -> FileRows:
    found = {name: _whole(file, name) for name in schema.SLICE_TABLES}
    _number_threads(file, list(found.values()))
    samples, timers, waits = found["samples"], found["timers"], found["waits"]
    nodes, callers = Nodes(file, Tree(), with_loops, throttled), dict[Site, int]()
    sites, names = CallSites(file, nodes, callers), dict[EventName, int]()

    def index_of(event_id: int) -> int:
        event = file.events.get(event_id) or schema.Event(0, "[lost to damage]", False)
        is_throttled = event.throttled is not None
        name = EventName(event.name, event.has_context, is_throttled, nodes.stack(event.stack))
        return names.setdefault(name, len(names))

    sampled, waited, timed, event_nodes, event_numbers = _placed(
        (nodes.sample, samples, ("context", "stack", "end")),
        (nodes.wait, waits, ("context", "stack", "end", "cause")),
        (nodes.timer, timers, ("context",)),
        (nodes.timer, found["events"], ("context",)),
        (index_of, found["events"], ("event",)),
    )
    above, lives = np.maximum(np.array(nodes.tree.parents)[timed], ROOT), _lives(file)
    # A row for the root holds what its whole thread counted, and comes off no caller.
    has_caller = timers["context"] != schema.ROOT_CONTEXT
    rows = functools.partial(_rows, file, metrics)
    parts = [
        rows(samples, sampled, samples["count"], samples["time"], 1),
        rows(waits, waited, waits["count"], waits["time"]),
        rows(lives, ROOT, 0, lives["time"]),
        rows(found["pauses"], ROOT, 0, -found["pauses"]["time"]),
        rows(timers, timed, timers["calls"], timers["time"], 1),
        rows(timers, above, 0, -timers["time"], -1 * has_caller),
    ]
    if metrics and counts_by_sampling(file):
        parts.append(rows(samples, nodes.tree.timers()[sampled], 0, 0, 1))
    events = {name: found["events"][name] for name in ("thread", *moments.COLUMNS)}
    events |= {"node": event_nodes, "event": event_numbers, "slice": found["events"]["slice"]}
    return FileRows(
        *(file.outline(), nodes.tree, parts, events, list(names)),
        *(sites.rows(timers), list(callers), placement.off_cpu_times(file)),
        *(caveats.findings(file), deaths.of_file(file)),
    )
