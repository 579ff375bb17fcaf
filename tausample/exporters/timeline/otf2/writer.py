"""Writes a timeline's events, one location at a time."""

import functools
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tausample.analysis.code_kinds import is_mpi_call
from tausample.catalog import timelines as notes
from tausample.catalog.groups import Group
from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.exporters import files
from tausample.exporters.timeline import arrows, trace_events
from tausample.exporters.timeline.otf2 import library
from tausample.exporters.timeline.otf2.definitions import NONE, Definitions
from tausample.exporters.timeline.trace_events import (
    BEGIN,
    COMPLETION,
    END,
    GAUGE,
    SAMPLE,
    Process,
    Thread,
)
from tausample.profile.timeline import Timeline, Track, Transfer

# The anchor file comes last: without it no reader takes the rest for a trace.
_PARTS = [library.NAME + suffix for suffix in ("", ".def", ".otf2")]
_RECORDS = {
    Transfer.SEND: library.send,
    Transfer.RECEIVE: library.receive,
    Transfer.PUT: library.put,
    Transfer.GET: library.get,
}


def _ranks_first(timeline: Timeline, matched: arrows.Arrows) -> tuple[list[Process], list[int]]:
    """Returns the processes in OTF2's order (one for each rank, then the rest), and the ranks."""
    found = trace_events.processes(timeline)
    talkers = [each for each in found if any(t.thread in matched.numbers for t in each.threads)]
    absent = [
        Process(
            0, rank, f"rank {rank} (not in this trace)", "unknown", [Thread(-1, 0, 0, "thread 0")]
        )
        for rank in matched.peers
    ]
    chosen = {each.rank: each for each in (*absent, *reversed(found), *reversed(talkers))}
    rest = [each for each in found if chosen[each.rank] is not each]
    return [chosen[rank] for rank in sorted(chosen)] + rest, sorted(chosen)


class _Writer:
    """Writes tracks as OTF2's events, and makes the definitions that they need."""

    def __init__(self, timeline: Timeline, ranks: list[int]) -> None:
        self.definitions, self._ranks = Definitions(timeline), np.array(ranks)
        sites = timeline.profile.tree.sites
        self._is_call = np.array(list(map(is_mpi_call, sites)))
        self._is_shmem = np.array([site.group == Group.SHMEM for site in sites])
        self.times: list[int] = []
        self.samples = self.sampled_time = self.without_peer = 0

    def _with_calls(self, messages: Table, spans: Table) -> Table:
        """Adds the start, end and is_shmem of the call that each was made in."""
        calls, times = tables.take(spans, self._is_call[spans["node"]]), messages["time"]
        # The first is for those that are in none.
        calls = {name: np.append([-1], calls[name]) for name in ("start", "end", "node")}
        rows = calls["start"].searchsorted(times - trace_events.is_arrival(messages), "right") - 1
        calls = tables.take(calls, rows)
        is_inside = calls["end"] >= times
        return messages | {
            "start": np.where(is_inside, calls["start"], times),
            "end": np.where(is_inside, calls["end"], times),
            "is_shmem": np.where(rows > 0, self._is_shmem[calls["node"]], self._is_shmem.any()),
        }

    def _scope(self, kind: int, is_shmem: int, has_arrow: int, communicator: int) -> int:
        if kind > Transfer.RECEIVE:
            return self.definitions.window("SHMEM" if is_shmem else "MPI")
        name = "unknown communicator" if communicator < 0 else f"communicator {communicator}"
        # Readers pair messages by counting, so those with one end must not be counted.
        alone = f"{Transfer(kind).name.lower()}s with no other end"
        return self.definitions.communicator(name if has_arrow else alone)

    def _transfers(self, track: Track, numbers: Array) -> tuple[Table, Array]:
        """Returns the messages that OTF2 can hold, and each one's kind and record fields."""
        has_peer = track.messages["peer"] != arrows.UNKNOWN
        self.without_peer += int((~has_peer).sum())
        messages = tables.take(track.messages | {"arrow": numbers}, has_peer)
        messages = self._with_calls(messages, track.spans)
        kinds, is_rma = messages["kind"], messages["kind"] > Transfer.RECEIVE
        messages["time"] = np.where(is_rma, messages["start"], messages["time"])
        keys = kinds, messages["is_shmem"], messages["arrow"] > 0, messages["communicator"]
        rows = (key for batch in trace_events.batches(*keys) for key in batch)
        scopes = np.fromiter(map(functools.cache(lambda key: self._scope(*key)), rows), np.int64)
        peers, sizes = self._ranks.searchsorted(messages["peer"]), np.maximum(messages["bytes"], 0)
        two_sided = peers, scopes, messages["tag"].astype(np.int64) & NONE, sizes
        one_sided = scopes, peers, sizes, np.arange(len(kinds))
        fields = (np.where(is_rma, *pair) for pair in zip(one_sided, two_sided, strict=True))
        return messages, np.column_stack([kinds, *fields])

    def _unwind_distance(self, previous: int, context: int) -> int:
        """Returns one more than the number of regions in `context` that `previous` lacks."""
        parents, depths, common = self.definitions.parents, self.definitions.depths, context
        while common != previous:
            if depths[common] >= depths[previous]:
                common = parents[common]
            else:
                previous = parents[previous]
        return depths[context] - depths[common] + 1

    def track(self, writer: int, track: Track, numbers: Array) -> None:
        messages, fields = self._transfers(track, numbers)
        track, rma = replace(track, messages=messages), messages["kind"] > Transfer.RECEIVE
        late, early = trace_events.points(track, messages["kind"] == Transfer.RECEIVE)
        # One that is in no call is complete as soon as it has begun.
        for side, rows in (
            (late, messages["end"] > messages["time"]),
            (early, messages["end"] == messages["time"]),
        ):
            side.append(
                trace_events.events(
                    COMPLETION, messages["end"][rma & rows], np.flatnonzero(rma & rows)
                )
            )
        events = trace_events.in_order(track.spans, late, early)
        self.times += events["time"][:1].tolist() + events["time"][-1:].tolist()
        self.samples += tables.length(track.samples)
        self.sampled_time += int(track.samples["weight"].sum())
        context_of, parents = self.definitions.context, self.definitions.parents
        entered, previous = [NONE], NONE
        for batch in trace_events.batches(*events.values()):
            for time, what, subject in batch:
                if what == BEGIN:
                    entered.append(context := context_of(entered[-1], subject))
                    parent = parents[context]
                    below = 1 if parent == previous else self._unwind_distance(previous, parent)
                    library.enter(writer, None, time, previous := context, below + 1)
                elif what == END:
                    library.leave(writer, None, time, context := entered.pop())
                    previous = parents[context]
                elif what == SAMPLE:
                    context = context_of(entered[-1], subject)
                    distance = self._unwind_distance(previous, context)
                    library.sample(writer, None, time, previous := context, distance, 0)
                elif what == GAUGE:
                    metric = self.definitions.metric(int(track.gauges["gauge"][subject]))
                    library.metric(writer, time, metric, track.gauges["value"][subject])
                elif what == COMPLETION:
                    library.complete(writer, None, time, int(fields[subject, 1]), subject)
                else:
                    kind, *rest = fields[subject].tolist()
                    _RECORDS[kind](writer, None, time, *rest)


def _write_all(timeline: Timeline, folder: Path) -> list[Note]:
    matched = arrows.match(timeline, may_go_back=True)
    processes, ranks = _ranks_first(timeline, matched)
    writer = _Writer(timeline, ranks)
    writer.definitions.add_system(processes, len(ranks))
    threads = [thread.thread for process in processes for thread in process.threads]
    with library.new_archive(folder, len(ranks)) as archive:
        for location, thread in enumerate(threads):
            with archive.events_of(location) as events:
                if thread >= 0:
                    writer.track(events, timeline.track(thread), matched.of(thread))
        if writer.samples:
            writer.definitions.add_sampler(writer.sampled_time // writer.samples)
        writer.definitions.write(archive.handle, archive.event_counts, writer.times)
    for path in folder.rglob("*.*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    if writer.without_peer:
        return [*matched.warnings, notes.NO_PEER(count=writer.without_peer)]
    return matched.warnings


def _replace_within(timeline: Timeline, folder: Path) -> list[Note]:
    """Exports into an existing folder, which may have other files or be a working directory."""
    old, anchor = [name for name in _PARTS if name in os.listdir(folder)], folder / _PARTS[-1]
    if old and not (anchor.is_file() and library.CREATOR.encode() in anchor.read_bytes()):
        raise TausampleError(
            f"{folder / old[-1]} is there, and tausample did not write it.", "Give -o a new folder."
        )
    with tempfile.TemporaryDirectory(dir=folder, prefix=".tausample.") as private:
        (draft := Path(private, "draft")).mkdir()
        warnings = _write_all(timeline, draft)
        for name in reversed(old):
            (folder / name).rename(Path(private, name))
        for name in _PARTS:
            (draft / name).rename(folder / name)
    return warnings


def export(timeline: Timeline, folder: Path) -> list[Note]:
    """Writes the archive, and returns notes on what it lacks.

    An earlier export in the folder is replaced, but no other trace is.
    """
    with files.explained(folder):
        if os.path.lexists(folder):
            return _replace_within(timeline, folder)
        with files.new_folder(folder) as draft:
            return _write_all(timeline, draft)
