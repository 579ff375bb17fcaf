"""Turns one collector's file into rows, over a tree of its own."""

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tausample.catalog.events import named
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording import blocking_calls, sampled_code
from tausample.loaders.recording.call_sites import CallSites
from tausample.loaders.recording.nodes import Nodes
from tausample.loaders.summary import caveats, cpu_binding, fatal_signals, sample_totals
from tausample.profile.measurements import EventName, Metric
from tausample.profile.sampled_code import SampledCode
from tausample.profile.tree import METRIC, ROOT, Site, Tree
from tausample.recording import schema
from tausample.recording.reader import CollectorFile


@dataclass(kw_only=True)
class FileRows:
    """What one collector's file adds to the measurements.

    The tables are those of Measurements, but their slices, nodes, events and callers are numbered
    within the file. A thread's number is its position in `location_ids`.
    """

    outline: CollectorFile
    tree: Tree
    estimated_frames: set[Site]
    rows: list[Table]
    events: Table
    event_names: list[EventName]
    call_sites: Table
    callers: list[Site]
    blocking: blocking_calls.Calls
    delays: Table
    code: SampledCode
    off_cpu: cpu_binding.OffCpu
    findings: caveats.Findings
    killed: list[fatal_signals.KilledProcess]


class Wanted(NamedTuple):
    """What is to be read beside the rows, events and call sites."""

    loops: bool = False  # as nodes of their own
    waiting: bool = True  # `Measurements.blocking_calls`
    code: bool = True  # `Measurements.code`


def location_ids(file: CollectorFile) -> list[int]:
    """Returns the ids of a file's threads and device streams, in order."""
    return sorted(file.threads.keys() | file.streams.keys())


def _whole(file: CollectorFile, name: str) -> Table:
    lengths = [tables.length(getattr(piece, name)) for piece in file.slices]
    return file.whole(name) | {"slice": np.repeat(np.arange(len(lengths)), lengths)}


def _number_threads(file: CollectorFile, found: Sequence[Table]) -> None:
    """Replaces the ids in the tables' thread column with positions in `location_ids`.

    Damage can take a definition and leave the rows that refer to it, so missing ones are made up.
    """
    used = [tables.groups(table, ["thread"]) for table in found]
    own = [table["thread"][rows] for table, (_, rows) in zip(found, used, strict=True)]
    for thread in set(np.concatenate(own).tolist()) - set(location_ids(file)):
        file.threads[thread] = schema.Location(thread, 0, 0, "unknown", 0)
    locations = [*file.threads.values(), *file.streams.values()]
    for process in {each.process for each in locations} - file.processes.keys():
        file.processes[process] = schema.Process(process, 0, None, file.duration)
    ids = np.array(location_ids(file), np.int64)
    for table, threads, (group, _) in zip(found, own, used, strict=True):
        table["thread"] = ids.searchsorted(threads)[group]


def _drop_device_time(file: CollectorFile, found: Sequence[Table]) -> None:
    """Zeroes the time in the rows of device streams, which runs beside the threads' wall time."""
    is_thread = np.array([each in file.threads for each in location_ids(file)], bool)
    for table in found if file.streams else ():
        if "time" in table:
            table["time"] = np.where(is_thread[table["thread"]], table["time"], 0)


def _distinct(table: Table, keys: Sequence[str]) -> tuple[Array, Array]:
    """Numbers the distinct values of `keys` in the order in which they first occur.

    Returns each row's number, and the first row of each number.
    """
    if not tables.length(table):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    group, first = tables.groups(table, keys)
    np.minimum.at(first, group, np.arange(len(group)))
    order, numbers = np.argsort(first), np.empty(len(first), np.int64)
    numbers[order] = np.arange(len(first))
    return numbers[group], first[order]


def _looked_up(*wanted: tuple[Callable[..., int], Table, Sequence[str]]) -> list[Array]:
    """Returns, for each function, its results for the `keys` of each row of its table.

    A function is called once for each distinct row. The calls go slice by slice, so that the nodes
    that they add are numbered in the order of time.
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
    """Returns how long each thread lived in each slice. A device stream has no such time."""
    threads = [file.threads[each] for each in sorted(file.threads)]
    starts, ends = np.array([(t.start, t.end or file.duration) for t in threads]).reshape(-1, 2).T
    spans = np.array([(piece.start, piece.end) for piece in file.slices]).reshape(-1, 2)
    piece, thread = np.nonzero((starts < spans[:, 1:]) & (ends > spans[:, :1]))
    time = np.minimum(ends[thread], spans[piece, 1]) - np.maximum(starts[thread], spans[piece, 0])
    positions = np.searchsorted(location_ids(file), [each.id for each in threads])
    return {"slice": piece, "thread": positions[thread], "time": time}


def _rows(
    file: CollectorFile,
    metrics: Sequence[Metric],
    table: Table,
    *,
    node: Any,
    calls: Any,
    time: Any,
    counted: Any = 0,
) -> Table:
    """Returns rows of Measurements for the rows of one of the file's tables.

    The keywords are columns or single numbers. `counted` multiplies the table's counters.
    """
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
    file: CollectorFile, metrics: Sequence[Metric], throttled: set[str], wanted: Wanted
) -> FileRows:
    """Returns a file's rows. `metrics` and `throttled` are those of the whole recording."""
    found = {name: _whole(file, name) for name in schema.SLICE_TABLES}
    _number_threads(file, list(found.values()))
    _drop_device_time(file, list(found.values()))
    samples, timers, waits = found["samples"], found["timers"], found["waits"]
    nodes, callers = Nodes(file, Tree(), wanted.loops, throttled), dict[Site, int]()
    sites, names = CallSites(file, nodes, callers), dict[EventName, int]()

    def index_of(event_id: int) -> int:
        event = file.events.get(event_id) or schema.Event.of(
            0, named("[lost to damage]"), has_context=False
        )
        is_throttled = event.throttled is not None
        name = EventName(event.type, event.has_context, is_throttled, nodes.stack(event.stack))
        return names.setdefault(name, len(names))

    sampled, waited, timed, event_nodes, event_numbers, delayed = _looked_up(
        (nodes.sample, samples, ("context", "stack", "end")),
        (nodes.wait, waits, ("context", "stack", "end", "cause")),
        (nodes.timer, timers, ("context",)),
        (nodes.timer, found["events"], ("context",)),
        (index_of, found["events"], ("event",)),
        (nodes.sample, found["delays"], ("context", "stack", "end")),
    )
    above, lives = np.maximum(np.array(nodes.tree.parents)[timed], ROOT), _lives(file)
    # The file's amounts are inclusive, so each timer's are taken off its caller's. A row for the
    # root holds what its whole thread counted, and has no caller.
    has_caller = timers["context"] != schema.ROOT_CONTEXT
    taken = sample_totals.taken(samples)
    rows = functools.partial(_rows, file, metrics)
    parts = [
        rows(samples, node=sampled, calls=taken, time=samples["time"], counted=1),
        rows(waits, node=waited, calls=waits["count"], time=waits["time"]),
        rows(lives, node=ROOT, calls=0, time=lives["time"]),
        rows(found["pauses"], node=ROOT, calls=0, time=-found["pauses"]["time"]),
        rows(timers, node=timed, calls=timers["calls"], time=timers["time"], counted=1),
        rows(timers, node=above, calls=0, time=-timers["time"], counted=-1 * has_caller),
    ]
    if metrics and file.header and file.header.counts_by_sampling:
        parts.append(rows(samples, node=nodes.tree.timers()[sampled], calls=0, time=0, counted=1))
    events = {name: found["events"][name] for name in ("thread", *moments.COLUMNS)}
    events |= {"node": event_nodes, "event": event_numbers, "slice": found["events"]["slice"]}
    calls = [found["blocking_calls"], found["collectives"]]
    totals, logged = calls if wanted.waiting else (tables.take(t, np.zeros(0, int)) for t in calls)
    return FileRows(
        outline=file.outline(),
        tree=nodes.tree,
        estimated_frames=nodes.estimated_frames,
        rows=parts,
        events=events,
        event_names=list(names),
        call_sites=sites.rows(timers, found["events"]),
        callers=list(callers),
        blocking=blocking_calls.of_file(file, sites, totals, logged, location_ids(file)),
        delays={name: found["delays"][name] for name in ("slice", "thread", "time")}
        | {"node": delayed},
        code=sampled_code.of_file(file, samples, sampled) if wanted.code else SampledCode(),
        off_cpu=cpu_binding.off_cpu_times(file),
        findings=caveats.findings(file),
        killed=fatal_signals.of_file(file),
    )
