"""Makes a recording's tables of threads and of their metadata."""

import datetime
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tausample.catalog import tau_marks
from tausample.loaders.recording import numbering
from tausample.loaders.recording.numbering import Numbering, RankId
from tausample.profile.threads import THREAD_COLUMNS, ThreadTable
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.text.printable import encodable

LocationKey = tuple[int, int]  # a file's index, and a location's id in that file
OffCpu = tuple[Mapping[int, int], Mapping[int, int]]  # by thread: time blocked, and preempted


class Threads(NamedTuple):
    """`Measurements.threads`, and each location's index in it."""

    table: ThreadTable
    indices: dict[LocationKey, int]


def numbered_locations(file: CollectorFile) -> Iterator[tuple[schema.Location, int]]:
    """Yields each location with its number in its process. Device streams follow the threads."""
    counts: Counter[int] = Counter()
    for locations in (file.threads, file.streams):
        for _, location in sorted(locations.items()):
            yield location, counts[location.process]
            counts[location.process] += 1


def _seconds(nanoseconds: int | None, offset: int = 0) -> float | None:
    return None if nanoseconds is None else (offset + nanoseconds) / 1e9


def build(files: Sequence[CollectorFile], ranks: Numbering, off_cpu: Sequence[OffCpu]) -> Threads:
    """Returns a row for each thread and device stream, in the order of rank, process and number."""
    rows = {}
    for index, (file, offset) in enumerate(zip(files, numbering.start_offsets(files), strict=True)):
        (blocked, preempted), header = off_cpu[index], file.header
        for location, number in numbered_locations(file):
            process, rank = file.processes[location.process], ranks.ids[index, location.process]
            has_waits = header and header.measures_waits and location.id in file.threads
            end = file.duration if location.end is None else location.end
            rows[rank.rank, rank.process, number, index, location.id] = {
                "rank": rank.rank,
                "process": rank.process,
                "number": number,
                "launcher": rank.is_launcher,
                "host": header.host if header else "unknown",
                "pid": process.pid,
                "tid": location.tid,
                "name": location.name,
                "executable": encodable(process.executable),
                "start": (offset + location.start) / 1e9,
                "end": (offset + end) / 1e9,
                "cpu_time": _seconds(location.cpu_time),
                "blocked_time": _seconds(blocked[location.id] if has_waits else None),
                "preempted_time": _seconds(preempted[location.id] if has_waits else None),
                "allowed_cpus": location.allowed_cpus,
                "used_cpus": location.used_cpus,
                "migrations": location.migrations,
                "world": rank.world,
                "world_rank": rank.world_rank,
                "location": location.kind.value,
                "mpi_init": _seconds(process.mpi_init, offset),
                "mpi_finalize": _seconds(process.mpi_finalize, offset),
            }
    keys = sorted(rows)
    ordered = [rows[key] for key in keys]
    table = ThreadTable.numbered({name: [row[name] for row in ordered] for name in THREAD_COLUMNS})
    indices = {key[3:]: index for index, key in enumerate(keys)}
    return Threads(table, indices)


def _of_collector(header: schema.Header, start: int, end: int) -> Iterator[tuple[str, str]]:
    """Yields the metadata that a file's header gives for a thread with this start and end."""
    started = datetime.datetime.fromtimestamp(header.started, datetime.UTC)
    yield from header.machine.items()
    yield "OS Machine", header.architecture
    yield "Hostname", header.host
    yield "Node Name", header.host
    yield "UTC Time", started.strftime("%Y-%m-%dT%H:%M:%SZ")
    yield "Starting Timestamp", str(round(header.started * 1e6 + start / 1e3))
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
    if header.user_mode_metrics:
        yield "Metrics in User Mode Only", ", ".join(header.user_mode_metrics)
    yield "tausample Backend", header.backend
    yield "tausample Version", header.tool_version


def _of_location(
    file: CollectorFile, location: schema.Location, rank: RankId | None
) -> Iterator[tuple[str, str]]:
    """Yields names, mostly TAU's, and values. A later value replaces an earlier one.

    `rank` is given only if the recording has several worlds.
    """
    process = file.processes[location.process]
    yield from process.environment.items()
    yield "Command Line", shlex.join(process.command)
    yield "Executable", encodable(process.executable)
    yield "Thread Name", location.name
    yield "pid", str(process.pid)
    yield "tid", str(location.tid)
    for name, value in (
        ("CPUs Allowed List", location.allowed_cpus),
        ("CPUs Used List", location.used_cpus),
        ("CPU Migrations", location.migrations),
    ):
        if value is not None:
            yield name, str(value)
    if rank and not rank.is_launcher:
        yield tau_marks.WORLD, str(rank.world)
        yield tau_marks.WORLD_RANK, str(rank.world_rank)
    if location.kind == schema.LocationKind.STREAM:
        yield tau_marks.STREAM, "1"
    for timer, moment in process.probed_since:
        if timer in file.timers:
            yield f"Probed Since (s): {file.timers[timer].label}", f"{moment / 1e9:.6f}"
    if file.header:
        end = file.duration if location.end is None else location.end
        yield from _of_collector(file.header, location.start, end)
    yield from process.metadata.items()


def metadata_rows(
    files: Sequence[CollectorFile], ranks: Numbering, threads: Threads
) -> Iterator[tuple[int, str, str]]:
    """Yields the thread, name and value of all the metadata."""
    for (index, id), thread in threads.indices.items():
        file = files[index]
        location = file.threads.get(id) or file.streams[id]
        rank = ranks.ids[index, location.process] if len(ranks.worlds) > 1 else None
        for name, value in dict(_of_location(file, location, rank)).items():
            yield thread, name, value
