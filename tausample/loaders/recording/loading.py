"""Loads a recording into a profile."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording import (
    blocking_calls,
    file_rows,
    numbering,
    peers,
    sampled_code,
    system_use,
    thread_table,
)
from tausample.loaders.recording.file_rows import FileRows, Wanted
from tausample.loaders.recording.node_files import NodeFiles
from tausample.loaders.summary import caveats, fatal_signals, metric_marks, missing_ranks
from tausample.loaders.workers import WorkerPool
from tausample.profile.measurements import EventName, Measurements, Metric
from tausample.profile.sampled_code import SampledCode
from tausample.profile.threads import metadata_table
from tausample.profile.tree import METRIC, Site, Tree
from tausample.recording.reader import CollectorFile
from tausample.text.printable import encodable

R = TypeVar("R")


def _metrics(files: Sequence[CollectorFile]) -> list[Metric]:
    names = dict.fromkeys(name for file in files if file.header for name in file.header.metrics)
    estimated, user_mode = metric_marks.estimated(files), metric_marks.user_mode_only(files)
    return [Metric(name, name in estimated, name in user_mode) for name in names]


def spans_of(file: CollectorFile, offset: int) -> Array:
    """Returns the start and end of each of a file's slices. A file with none has an empty one."""
    spans = [(piece.start, piece.end) for piece in file.slices] or [(0, 0)]
    return np.array(spans, np.int64) + offset


class Renumbering(NamedTuple):
    """Maps one file's threads, nodes and slices to the whole recording's."""

    threads: Array
    nodes: Array
    first_slice: int

    def of(self, table: Table) -> Table:
        slices = {name: table[name] + self.first_slice for name in table if name.endswith("slice")}
        ids = {"thread": self.threads, "node": self.nodes}
        moved = {name: ids[name][table[name]] for name in ids if name in table}
        return table | slices | moved


def _read(
    settings: tuple[list[Metric], set[str], Wanted],
    then: Callable[[FileRows, int], R],
    file: CollectorFile,
    offset: int,
) -> R:
    return then(file_rows.read(file, *settings), offset)


class Merger:
    """Joins the files' rows into Measurements. They are added in order, whoever has read them."""

    def __init__(self, outlines: Sequence[CollectorFile], wanted: Wanted) -> None:
        timers = (timer for file in outlines for timer in file.timers.values())
        throttled = {timer.name for timer in timers if timer.throttled is not None}
        self._metrics = _metrics(outlines)
        self._settings = self._metrics, throttled, wanted
        self._tree = Tree()
        self._found: list[FileRows] = []
        self._nodes: list[Array] = []
        self._event_names: dict[EventName, int] = {}
        self._callers: dict[Site, int] = {}
        self._code = sampled_code.Joiner()
        self._estimated_frames: set[Site] = set()

    def visit(self, files: NodeFiles, then: Callable[[FileRows, int], R]) -> Iterator[R]:
        """Reads each file, and yields `then(rows, offset)`.

        The offset is how long after the first collector the file's own began.
        """
        offsets = numbering.start_offsets(files.outlines)
        return files.visit(functools.partial(_read, self._settings, then), offsets)

    def read(self, file: CollectorFile) -> FileRows:
        """Returns the rows of a file that is in memory and symbolized."""
        return file_rows.read(file, *self._settings)

    def add(self, found: FileRows) -> None:
        """Takes in the next file's rows, and gives its nodes, events and callers common ids."""

        def shared(known: dict[Any, int], own: Sequence[Any]) -> Array:
            return np.array([known.setdefault(each, len(known)) for each in own], np.int64)

        found.events["event"] = shared(self._event_names, found.event_names)[found.events["event"]]
        callers = shared(self._callers, found.callers)
        for table in (found.call_sites, *found.blocking):
            table["caller"] = callers[table["caller"]]
        self._nodes.append(self._tree.graft(found.tree))
        self._code.add(found.code.moved(self._nodes[-1]))
        self._estimated_frames |= found.estimated_frames
        found.code, found.estimated_frames = SampledCode(), set()
        found.tree, found.event_names, found.callers = self._tree, [], []
        self._found.append(found)

    def _joined(self, renumberings: Sequence[Renumbering]) -> tuple[Table, Table, Table]:
        """Returns all files' rows, events and call sites, and frees each file's as it goes."""
        metrics = (f"{METRIC}{index}" for index in range(len(self._metrics)))
        columns = ("thread", "node", "calls", "exclusive", *metrics, "slice")
        rows, events, call_sites = [{name: np.zeros(0, np.int64) for name in columns}], [], []
        for found, numbers in zip(self._found, renumberings, strict=True):
            rows += map(numbers.of, found.rows)
            events.append(numbers.of(found.events))
            call_sites.append(numbers.of(found.call_sites))
            found.rows, found.events, found.call_sites = [], {}, {}
        return tables.drained(rows), tables.drained(events), tables.drained(call_sites)

    def _waiting(self, renumberings: Sequence[Renumbering], rank_count: int) -> tuple[Table, Table]:
        """Returns all files' blocking calls and delays, and frees each file's as it goes."""
        by_file = []
        for found, numbers in zip(self._found, renumberings, strict=True):
            by_file.append(list(map(numbers.of, (found.delays, *found.blocking))))
            found.delays, found.blocking = {}, blocking_calls.Calls({}, {}, {})
        delays, *calls = map(tables.drained, zip(*by_file, strict=True))
        joined = blocking_calls.Calls(*calls)
        return blocking_calls.with_transfers(joined, self._tree, rank_count), delays

    def finish(self, with_metadata: bool) -> tuple[Measurements, list[Renumbering]]:
        """Returns the measurements, and each file's renumbering for rows kept elsewhere."""
        files = [each.outline for each in self._found]
        ranks = numbering.number_processes(files)
        off_cpu = [each.off_cpu for each in self._found]
        threads = thread_table.build(files, ranks, off_cpu)
        spans = list(map(spans_of, files, numbering.start_offsets(files)))
        first_slices = np.cumsum([0, *map(len, spans)]).tolist()
        renumberings = []
        for index, file in enumerate(files):
            own = [threads.indices[index, each] for each in file_rows.location_ids(file)]
            renumberings.append(
                Renumbering(np.array(own, np.int64), self._nodes[index], first_slices[index])
            )
        rows, events, call_sites = self._joined(renumberings)
        blocking, delays = self._waiting(renumberings, len(threads.table.distinct("rank")))
        events, event_names = peers.renumbered(
            events, list(self._event_names), threads.table["world"], ranks
        )
        killed = fatal_signals.of_job(files, [each.killed for each in self._found])
        metadata: list[tuple[int, str, str]] = []
        if with_metadata:
            metadata += thread_table.metadata_rows(files, ranks, threads)
            for each in killed:
                thread = threads.indices[each.file, each.record.thread]
                metadata += ((thread, name, value) for name, value in fatal_signals.metadata(each))
        missing = missing_ranks.find(files, ranks)
        warnings = [
            *fatal_signals.crash_notes(killed),
            *missing.notes,
            *caveats.notes(files, [each.findings for each in self._found]),
        ]
        header = next((file.header for file in files if file.header), None)
        modules = (module for file in files for module in file.modules.values())
        data = Measurements(
            tree=self._tree,
            threads=threads.table,
            metadata=metadata_table(metadata),
            rows=rows,
            slices=np.concatenate(spans),
            has_ranks=ranks.has_ranks,
            built={encodable(m.path): m.modified / 1e9 for m in modules if m.modified},
            started=min((file.header.started for file in files if file.header), default=None),
            events=events,
            event_names=event_names,
            call_sites=call_sites,
            callers=list(self._callers),
            blocking_calls=blocking,
            delays=delays,
            code=self._code.result(),
            presentation=header.presentation if header else {},
            metrics=self._metrics,
            sampled_on=header.sample_source if header else None,
            has_waits=bool(header and header.measures_waits),
            has_clock_samples=not header or bool(header.period and not header.sample_source),
            warnings=tuple(warnings),
            system=system_use.build(files, ranks, threads, [times for _, times in off_cpu]),
            paused={
                threads.indices[index, thread]: time
                for index, each in enumerate(self._found)
                for thread, time in each.findings.paused.items()
                if (index, thread) in threads.indices
            },
            estimated_frames=frozenset(self._estimated_frames),
            lacks_ranks=bool(missing.ranks),
        )
        return data, renumberings


def _in_order_of_time(found: FileRows, offset: int) -> FileRows:
    rows = tables.concatenate(found.rows)
    found.rows = [tables.take(rows, np.argsort(rows["slice"], kind="stable"))]
    return found


def load(files: NodeFiles, with_loops: bool) -> Measurements:
    """Returns the measurements of a recording's files, with all their rows in memory."""
    merger = Merger(files.outlines, Wanted(loops=with_loops))
    for found in merger.visit(files, _in_order_of_time):
        merger.add(found)
    return merger.finish(with_metadata=True)[0]


def of_files(files: Sequence[CollectorFile]) -> Measurements:
    """Returns the measurements of files that are in memory and symbolized, without metadata."""
    merger = Merger(files, Wanted())
    for file in files:
        merger.add(merger.read(file))
    return merger.finish(with_metadata=False)[0]


def read_measurements(
    source: str | os.PathLike[str], with_loops: bool = False, pool: WorkerPool | None = None
) -> Measurements:
    """Loads the recording at `source`. Without a pool, this process reads every file."""
    return load(NodeFiles(source, pool or WorkerPool()), with_loops)
