"""Loads a recording into a profile."""

import datetime
import functools
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tausample import tables
from tausample.crew import Crew
from tausample.loaders import caveats, deaths, file_rows, missing_ranks, numbering
from tausample.loaders.file_rows import FileRows
from tausample.loaders.node_files import NodeFiles
from tausample.printable import encodable
from tausample.profile.measurements import EventName, Measurements, Metric
from tausample.profile.tree import METRIC, Site, Tree
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.tables import Array, Table

R = TypeVar("R")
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


def _thread_rows(
    found: Sequence[FileRows], places: Mapping[tuple[int, int], numbering.Place]
) -> dict[tuple[int, int], Any]:
    """By file index and thread id, in the order of rank, process and number."""
    files, rows = [each.outline for each in found], {}
    for index, (file, offset) in enumerate(zip(files, numbering.start_offsets(files), strict=True)):
        counts: Counter[int] = Counter()
        waited, has_waits = found[index].off_cpu, file.header and file.header.measures_waits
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
    return dict(sorted(rows.items(), key=lambda item: item[1][:3]))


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
            estimates[name] = estimates.get(name) or is_scaled or file_rows.counts_by_sampling(file)
    return [Metric(*each) for each in estimates.items()]


def spans_of(file: CollectorFile, offset: int) -> Array:
    """A file with no slice has an empty one."""
    spans = [(piece.start, piece.end) for piece in file.slices] or [(0, 0)]
    return np.array(spans, np.int64) + offset


class Renumbering(NamedTuple):
    """From one file's numbers to the recording's."""

    threads: Array
    nodes: Array
    first_slice: int

    def of(self, table: Table) -> Table:
        slices = {name: table[name] + self.first_slice for name in table if name.endswith("slice")}
        moved = {"thread": self.threads[table["thread"]], "node": self.nodes[table["node"]]}
        return table | slices | moved


def _read(
    settings: tuple[list[Metric], set[str], bool],
    then: Callable[[FileRows, int], R],
    file: CollectorFile,
    offset: int,
) -> R:
    return then(file_rows.read(file, *settings), offset)


def _metadata_table(
    files: Sequence[CollectorFile],
    indices: Mapping[tuple[int, int], int],
    died: Sequence[deaths.Death],
) -> pd.DataFrame:
    described = [
        (index, name, value)
        for (number, thread), index in indices.items()
        for name, value in dict(_metadata(files[number], files[number].threads[thread])).items()
    ]
    described += [
        (indices[death.file, death.record.thread], *pair)
        for death in died
        for pair in deaths.metadata(death)
    ]
    return pd.DataFrame(described, columns=["thread", "name", "value"])


class Merger:
    """Joins files' rows. They are added in their order, whoever has read them."""

    def __init__(self, outlines: Sequence[CollectorFile], with_loops: bool) -> None:
        timers = (timer for file in outlines for timer in file.timers.values())
        throttled = {timer.name for timer in timers if timer.throttled is not None}
        self._metrics = _metrics(outlines)
        self._settings = self._metrics, throttled, with_loops
        self._tree = Tree()
        self._found: list[FileRows] = []
        self._nodes: list[Array] = []
        self._event_names: dict[EventName, int] = {}
        self._callers: dict[Site, int] = {}

    def visit(self, files: NodeFiles, then: Callable[[FileRows, int], R]) -> Iterator[R]:
        """`then` gets each file's rows, and how long after the first collector it began."""
        offsets = numbering.start_offsets(files.outlines)
        return files.visit(functools.partial(_read, self._settings, then), offsets)

    def add(self, found: FileRows) -> None:
        def shared(known: dict[Any, int], own: Sequence[Any]) -> Array:
            return np.array([known.setdefault(each, len(known)) for each in own], np.int64)

        found.events["event"] = shared(self._event_names, found.event_names)[found.events["event"]]
        callers = shared(self._callers, found.callers)
        found.call_sites["caller"] = callers[found.call_sites["caller"]]
        self._nodes.append(self._tree.graft(found.tree))
        found.tree, found.event_names, found.callers = self._tree, [], []
        self._found.append(found)

    def _joined(self, renumberings: Sequence[Renumbering]) -> tuple[Table, Table, Table]:
        """Rows, events and call sites. Each file's are let go of as they are copied."""
        metrics = (f"{METRIC}{index}" for index in range(len(self._metrics)))
        columns = ("thread", "node", "calls", "exclusive", *metrics, "slice")
        rows, events, call_sites = [{name: np.zeros(0, np.int64) for name in columns}], [], []
        for found, numbers in zip(self._found, renumberings, strict=True):
            rows += map(numbers.of, found.rows)
            events.append(numbers.of(found.events))
            call_sites.append(numbers.of(found.call_sites))
            found.rows, found.events, found.call_sites = [], {}, {}
        return tables.drained(rows), tables.drained(events), tables.drained(call_sites)

    def finish(self, with_metadata: bool) -> tuple[Measurements, list[Renumbering]]:
        files = [each.outline for each in self._found]
        places, has_ranks = numbering.number_processes(files)
        thread_rows = _thread_rows(self._found, places)
        indices = {key: index for index, key in enumerate(thread_rows)}
        spans = list(map(spans_of, files, numbering.start_offsets(files)))
        first_slices = np.cumsum([0, *map(len, spans)]).tolist()
        renumberings = [
            Renumbering(
                np.array([indices[number, each] for each in sorted(file.threads)], np.int64),
                self._nodes[number],
                first_slices[number],
            )
            for number, file in enumerate(files)
        ]
        rows, events, call_sites = self._joined(renumberings)
        thread_table = pd.DataFrame(list(thread_rows.values()), columns=list(_THREAD_COLUMNS))
        died = deaths.of_job(files, [each.deaths for each in self._found])
        header = next((file.header for file in files if file.header), None)
        modules = (module for file in files for module in file.modules.values())
        data = Measurements(
            self._tree,
            thread_table.astype(_THREAD_COLUMNS).rename_axis("thread"),
            _metadata_table(files, indices, died) if with_metadata else _metadata_table([], {}, []),
            rows,
            np.concatenate(spans),
            has_ranks,
            {encodable(m.path): m.modified / 1e9 for m in modules if m.modified},
            *(events, list(self._event_names), call_sites, list(self._callers)),
            header.presentation if header else {},
            self._metrics,
            header.sample_source if header else None,
            bool(header and header.measures_waits),
            not header or bool(header.period and not header.sample_source),
            (
                *deaths.warnings(died),
                *missing_ranks.find(files, places, has_ranks).warnings,
                *caveats.caveats(files, [each.findings for each in self._found]),
            ),
        )
        return data, renumberings


def _in_order_of_time(found: FileRows, offset: int) -> FileRows:
    rows = tables.concatenate(found.rows)
    found.rows = [tables.take(rows, np.argsort(rows["slice"], kind="stable"))]
    return found


def load(files: NodeFiles, with_loops: bool) -> Measurements:
    merger = Merger(files.outlines, with_loops)
    for found in merger.visit(files, _in_order_of_time):
        merger.add(found)
    return merger.finish(with_metadata=True)[0]


def read_measurements(
    source: str | os.PathLike[str], with_loops: bool = False, crew: Crew | None = None
) -> Measurements:
    return load(NodeFiles(source, crew or Crew()), with_loops)
