"""Loads a recording into a profile."""

import datetime
import functools
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tausample import moments, tables
from tausample.loaders import deaths, late_names, numbering, placement
from tausample.loaders.call_sites import CallSites
from tausample.loaders.caveats import caveats
from tausample.loaders.sites import Nodes
from tausample.printable import encodable
from tausample.profile.measurements import EventName, Measurements, Metric
from tausample.profile.tree import METRIC, ROOT, Site, Tree
from tausample.recording import reader, schema
from tausample.recording.reader import CollectorFile
from tausample.tables import Array, Table

_THREAD_COLUMNS = {
    **dict.fromkeys(("rank", "process", "number"), "int64"),
    "launcher": "bool",
    "host": "object",
    **dict.fromkeys(("pid", "tid"), "int64"),
    **dict.fromkeys(("name", "executable"), "object"),
    **dict.fromkeys(("start", "end", "cpu_time", "blocked_time", "preempted_time"), "float64"),
    **dict.fromkeys(("allowed_cpus", "used_cpus"), "object"),
    "migrations": "float64",
}


def _define_lost_threads(file: CollectorFile) -> None:
    """Damage can take a definition and leave the counts that refer to it."""
    used = {
        thread for name in schema.SLICE_TABLES for thread in file.whole(name)["thread"].tolist()
    }
    for thread in used - file.threads.keys():
        file.threads[thread] = schema.Thread(thread, 0, 0, "unknown", 0)
    for process in {thread.process for thread in file.threads.values()} - file.processes.keys():
        file.processes[process] = schema.Process(process, 0, None, file.duration)


def _thread_rows(files: Sequence[CollectorFile]) -> tuple[dict[tuple[int, int], Any], bool]:
    """By file index and thread id, in the order of rank, process and number."""
    (places, has_ranks), rows = numbering.number_processes(files), {}
    for index, (file, offset) in enumerate(zip(files, numbering.start_offsets(files), strict=True)):
        counts: Counter[int] = Counter()
        waited, has_waits = (
            placement.off_cpu_times(file),
            file.header and file.header.measures_waits,
        )
        for thread in sorted(file.threads.values(), key=lambda each: each.id):
            process, place = file.processes[thread.process], places[index, thread.process]
            end = file.duration if thread.end is None else thread.end
            rows[index, thread.id] = (
                *(place.rank, place.process, counts[process.id], place.is_launcher),
                file.header.host if file.header else "unknown",
                *(process.pid, thread.tid, thread.name, encodable(process.executable)),
                *((offset + moment) / 1e9 for moment in (thread.start, end)),
                None if thread.cpu_time is None else thread.cpu_time / 1e9,
                *(times[thread.id] / 1e9 if has_waits else None for times in waited),
                *(thread.allowed_cpus, thread.used_cpus, thread.migrations),
            )
            counts[process.id] += 1
    return dict(sorted(rows.items(), key=lambda item: item[1][:3])), has_ranks


def _metadata(file: CollectorFile, thread: schema.Thread) -> Iterator[tuple[str, str]]:
    process, header = file.processes[thread.process], file.header
    yield from process.environment.items()
    yield "Command Line", shlex.join(process.command)
    yield "Executable", encodable(process.executable)
    yield "Thread Name", thread.name
    yield "pid", str(process.pid)
    yield "tid", str(thread.tid)
    for name, value in (
        ("CPUs Allowed List", thread.allowed_cpus),
        ("CPUs Used List", thread.used_cpus),
        ("CPU Migrations", thread.migrations),
    ):
        if value is not None:
            yield name, str(value)
    for timer, moment in process.probed_since:
        if timer in file.timers:
            yield f"Probed Since (s): {file.timers[timer].label}", f"{moment / 1e9:.6f}"
    if header is None:
        yield from process.metadata.items()
        return
    started = datetime.datetime.fromtimestamp(header.started, datetime.UTC)
    end = file.duration if thread.end is None else thread.end
    yield from header.machine.items()
    yield "Hostname", header.host
    yield "Node Name", header.host
    yield "UTC Time", started.strftime("%Y-%m-%dT%H:%M:%SZ")
    yield "Starting Timestamp", str(round(header.started * 1e6 + thread.start / 1e3))
    yield "Ending Timestamp", str(round(header.started * 1e6 + end / 1e3))
    yield from header.metadata.items()
    yield "TAU_SAMPLING", "on" if header.period else "off"
    if header.period:
        period = header.period if header.sample_source else round(header.period / 1e3)
        yield "TAU_EBS_PERIOD", str(period)
    if header.sample_source:
        yield "TAU_EBS_SOURCE", header.sample_source
    for name, terms in header.metrics.items():
        if [header.counters[index] for _, index in terms] != [name]:
            yield f"Counters of {name}", " ".join(f"{w:+} {header.counters[i]}" for w, i in terms)
    yield "tausample Backend", header.backend
    yield "tausample Version", header.tool_version
    yield from process.metadata.items()


def _metrics(files: Sequence[CollectorFile]) -> list[Metric]:
    estimates: dict[str, bool] = {}
    for file in files:
        for name, terms in file.header.metrics.items() if file.header else ():
            is_scaled = any(index in file.status.estimated_counters for _, index in terms)
            estimates[name] = estimates.get(name, False) or is_scaled or _counts_by_sampling(file)
    return [Metric(*each) for each in estimates.items()]


def _counts_by_sampling(file: CollectorFile) -> bool:
    return bool(file.header and file.header.backend == "perf")


def _slice_rows(
    piece: schema.Slice, file: CollectorFile, lives: Array, nodes: Nodes, metrics: list[Metric]
) -> Table:
    """`lives` has a row for each thread: its id, start and end."""
    sums = file.header.metrics if file.header else {}

    def rows(table: Table, node: Any, calls: Any, time: Any, counted: Any = 0) -> Table:
        columns = {"thread": table["thread"], "node": node, "calls": calls, "exclusive": time}
        for number, metric in enumerate(metrics):
            terms = sums.get(metric.name, ())
            total = sum(weight * table.get(f"counter_{index}", 0) for weight, index in terms)
            columns[f"{METRIC}{number}"] = total * counted
        zeros = np.zeros(tables.length(table), np.int64)
        return {name: zeros + np.asarray(column, np.int64) for name, column in columns.items()}

    def each(place: Callable[..., int], table: Table, *keys: str) -> list[int]:
        return list(map(place, *(table[key].tolist() for key in keys)))

    samples, timers, waits = piece.samples, piece.timers, piece.waits
    sampled = each(nodes.sample, samples, "context", "stack", "end")
    waited = each(nodes.wait, waits, "context", "stack", "end", "cause")
    timed = each(nodes.timer, timers, "context")
    callers = [max(nodes.tree.parents[node], ROOT) for node in timed]
    lives = lives[(lives[:, 1] < piece.end) & (lives[:, 2] > piece.start)]
    alive = np.minimum(lives[:, 2], piece.end) - np.maximum(lives[:, 1], piece.start)
    # A row for the root holds what its whole thread counted, and comes off no caller.
    has_caller = timers["context"] != schema.ROOT_CONTEXT
    parts = [
        rows(samples, sampled, samples["count"], samples["time"], 1),
        rows(waits, waited, waits["count"], waits["time"]),
        rows({"thread": lives[:, 0]}, ROOT, 0, alive),
        rows(piece.pauses, ROOT, 0, -piece.pauses["time"]),
        rows(timers, timed, timers["calls"], timers["time"], 1),
        rows(timers, callers, 0, -timers["time"], -1 * has_caller),
    ]
    if metrics and _counts_by_sampling(file):
        parts.append(rows(samples, each(nodes.timer, samples, "context"), 0, 0, 1))
    return tables.concatenate(parts)


def _event_rows(
    events: Table, file: CollectorFile, nodes: Nodes, names: dict[EventName, int]
) -> Table:
    @functools.cache
    def index_of(event_id: int) -> int:
        event = file.events.get(event_id) or schema.Event(0, "[lost to damage]", False)
        is_throttled = event.throttled is not None
        name = EventName(event.name, event.has_context, is_throttled, nodes.stack(event.stack))
        return names.setdefault(name, len(names))

    return {name: events[name] for name in ("thread", *moments.COLUMNS)} | {
        "node": np.array(list(map(nodes.timer, events["context"].tolist())), np.int64),
        "event": np.array(list(map(index_of, events["event"].tolist())), np.int64),
    }


def read_measurements(source: str | os.PathLike[str], with_loops: bool = False) -> Measurements:
    files = reader.read(source)
    for file in files:
        late_names.fill_in(file)
        _define_lost_threads(file)
    thread_rows, has_ranks = _thread_rows(files)
    indices = {key: index for index, key in enumerate(thread_rows)}
    tree, metrics = Tree(), _metrics(files)
    spans: list[tuple[int, int]] = []
    event_names: dict[EventName, int] = {}
    callers: dict[Site, int] = {}
    throttled = {t.name for file in files for t in file.timers.values() if t.throttled is not None}
    parts: list[list[Table]] = []
    for number, (file, offset) in enumerate(
        zip(files, numbering.start_offsets(files), strict=True)
    ):
        nodes, ids = Nodes(file, tree, with_loops, throttled), sorted(file.threads)
        threads, sites = [file.threads[each] for each in ids], CallSites(file, nodes, callers)
        lives = np.array([(t.id, t.start, t.end or file.duration) for t in threads], np.int64)
        renumbered = np.array([indices[number, each] for each in ids], np.int64)
        # With no slice at all, an empty one gives the tables their columns.
        for piece in file.slices or [
            schema.Slice(0, 0, file.whole("samples"), file.whole("timers"))
        ]:
            found = [
                _slice_rows(piece, file, lives.reshape(-1, 3), nodes, metrics),
                _event_rows(piece.events, file, nodes, event_names),
                sites.rows(piece.timers),
            ]
            for table in found:
                table["thread"] = renumbered[np.searchsorted(ids, table["thread"])]
                table["slice"] = np.full(tables.length(table), len(spans))
            parts.append(found)
            spans.append((offset + piece.start, offset + piece.end))
    rows, events, call_sites = map(tables.concatenate, zip(*parts, strict=True))

    thread_table = pd.DataFrame(list(thread_rows.values()), columns=list(_THREAD_COLUMNS))
    described = [
        (index, name, value)
        for (number, thread), index in indices.items()
        for name, value in dict(_metadata(files[number], files[number].threads[thread])).items()
    ]
    died = deaths.of_files(files)
    described += [
        (indices[death.file, death.record.thread], *pair)
        for death in died
        for pair in deaths.metadata(death)
    ]
    header = next((file.header for file in files if file.header), None)
    return Measurements(
        tree,
        thread_table.astype(_THREAD_COLUMNS).rename_axis("thread"),
        pd.DataFrame(described, columns=["thread", "name", "value"]),
        rows,
        np.array(spans, np.int64).reshape(-1, 2),
        has_ranks,
        {
            encodable(m.path): m.modified / 1e9
            for file in files
            for m in file.modules.values()
            if m.modified
        },
        *(events, list(event_names), call_sites, list(callers)),
        header.presentation if header else {},
        metrics,
        header.sample_source if header else None,
        bool(header and header.measures_waits),
        not header or bool(header.period and not header.sample_source),
        (*deaths.warnings(died), *caveats(files)),
    )
