"""Exports a timeline in Chrome's Trace Event Format, in its JSON object form."""

import functools
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from tausample import __version__
from tausample.catalog import timelines as notes
from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.exporters import files
from tausample.exporters.names import frame_name, site_name
from tausample.exporters.timeline import arrows, perfetto_limits, trace_events
from tausample.exporters.timeline.trace_events import Process, Thread, batches
from tausample.profile.timeline import Timeline, Track, Transfer
from tausample.profile.tree import Site
from tausample.text.printable import printable


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _opening(**fields: Any) -> str:
    """Returns an event's text without its closing brace, so that more fields can follow."""
    return f",\n{_json(fields)[:-1]}"


def _described(process: Process) -> Iterator[str]:
    owners = [("process", process.id, process.name)]
    for kind, number, name in owners + [("thread", t.id, t.name) for t in process.threads]:
        for key, value in (("name", name), ("sort_index", number)):
            ids = {"pid": process.id, "tid": number}
            yield _opening(ph="M", name=f"{kind}_{key}", **ids, args={key: value}) + "}"


class _Writer:
    """Turns tracks into JSON text.

    Times are in microseconds, which a float holds to the nanosecond for 100 days.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._names = timeline, trace_events.Names(timeline)
        self._frames: dict[tuple[int, Site], int] = {}  # by their caller's number, or 0
        self._stack = functools.cache(self._new_stack)
        self.not_finite = 0

    def _new_stack(self, node: int) -> dict[str, int]:
        frame = 0
        for site in trace_events.frames(self._timeline.profile.tree, node):
            frame = self._frames.setdefault((frame, site), len(self._frames) + 1)
        return {"sf": frame} if frame else {}

    def _openings(self, nodes: Array, **fields: Any) -> dict[int, str]:
        named = ((node, *self._names.of(node)) for node in np.unique(nodes).tolist())
        return {
            n: _opening(**fields, name=name, cat=cat, **self._stack(n)) for n, name, cat in named
        }

    def _spans(self, spans: Table, ids: dict[str, int]) -> Iterator[str]:
        openings = self._openings(spans["node"], ph="X", **ids)
        for batch in batches(spans["node"], spans["start"], spans["end"]):
            yield "".join(
                f'{openings[node]},"ts":{start / 1e3:.3f},"dur":{(end - start) / 1e3:.3f}}}'
                for node, start, end in batch
            )

    def _samples(self, samples: Table, ids: dict[str, int]) -> Iterator[str]:
        openings = self._openings(samples["node"], ph="i", s="t", **ids)
        for batch in batches(samples["node"], samples["time"], samples["weight"]):
            yield "".join(
                f'{openings[node]},"ts":{time / 1e3:.3f},"args":{{"weight_ns":{weight}}}}}'
                for node, time, weight in batch
            )

    def _messages(self, messages: Table, numbers: Array, ids: dict[str, int]) -> Iterator[str]:
        """Yields messages as slices of no length, since an instant cannot be the end of a flow."""

        @functools.cache
        def opening(kind: int, peer: int) -> str:
            name = trace_events.message_name(kind, peer)
            return _opening(ph="X", **ids, name=name, cat="message", dur=0)

        columns = (messages[name] for name in ("kind", "peer", "bytes", "tag", "communicator"))
        sides = {Transfer.SEND.value: "out", Transfer.RECEIVE.value: "in"}
        for batch in batches(messages["time"], numbers, *columns):
            for time, arrow, kind, peer, size, tag, communicator in batch:
                facts = ("bytes", size), ("tag", tag), ("communicator", communicator)
                known = ",".join([f'"{key}":{value}' for key, value in facts if value >= 0])
                flow = f',"bind_id":"{arrow:#x}","flow_{sides[kind]}":true' if arrow else ""
                yield f'{opening(kind, peer)},"ts":{time / 1e3:.3f}{flow},"args":{{{known}}}}}'

    def _gauges(self, gauges: Table, thread: Thread, ids: dict[str, int]) -> Iterator[str]:
        is_finite = np.isfinite(gauges["value"])
        self.not_finite += int((~is_finite).sum())
        gauges = tables.take(gauges, is_finite)
        openings = {
            gauge: _opening(ph="C", **ids, name=self._names.gauge(gauge, thread))
            + f',"args":{{{_json(self._timeline.gauges[gauge].unit or "value")}:'
            for gauge in np.unique(gauges["gauge"]).tolist()
        }
        for batch in batches(gauges["gauge"], gauges["time"], gauges["value"]):
            yield "".join(f'{openings[g]}{value}}},"ts":{t / 1e3:.3f}}}' for g, t, value in batch)

    def track(self, track: Track, numbers: Array, pid: int, thread: Thread) -> Iterator[str]:
        ids = {"pid": pid, "tid": thread.id}
        yield from self._spans(track.spans, ids)
        yield from self._samples(track.samples, ids)
        yield from self._messages(track.messages, numbers, ids)
        yield from self._gauges(track.gauges, thread, ids)

    def frames(self) -> Iterator[str]:
        for (caller, site), number in self._frames.items():
            name = site_name(site, whole_paths=False) if site.line else frame_name(site)
            module = printable(os.path.basename(site.module or site.group))
            fields = {"name": name, "category": module} | ({"parent": caller} if caller else {})
            separator = "," if number > 1 else ""
            yield f'{separator}\n"{number}":{_json(fields)}'


def export(timeline: Timeline, path: Path) -> list[Note]:
    """Writes the file, and returns notes on what it lacks."""
    writer, started = _Writer(timeline), datetime.fromtimestamp(timeline.started, UTC)
    with files.text_file(path) as file:
        matched, processes = arrows.match(timeline), trace_events.processes(timeline)
        file.write('{"traceEvents":[')
        file.write("".join(text for each in processes for text in _described(each))[1:])
        for process in processes:
            for thread in process.threads:
                track = perfetto_limits.with_messages_apart(timeline.track(thread.thread))
                file.writelines(writer.track(track, matched.of(thread.thread), process.id, thread))
        file.write('\n],"stackFrames":{')
        file.writelines(writer.frames())
        about = {"version": f"tausample {__version__}", "started": started.isoformat()}
        file.write(f'\n}},"displayTimeUnit":"ns","otherData":{_json(about)}}}\n')
    if writer.not_finite:
        return [*matched.warnings, notes.NOT_FINITE(count=writer.not_finite)]
    return matched.warnings
