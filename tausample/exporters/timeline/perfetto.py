"""Exports a timeline in Perfetto's own format, a series of protocol buffers."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as proto
from perfetto.trace_builder.proto_builder import TraceProtoBuilder

from tausample.catalog.groups import Group
from tausample.catalog.notes import Note
from tausample.catalog.timelines import TOO_DEEP
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.exporters import files
from tausample.exporters.names import frame_name
from tausample.exporters.timeline import arrows, perfetto_limits, trace_events
from tausample.exporters.timeline.trace_events import GAUGE, MESSAGE, SAMPLE, Process, Thread
from tausample.profile.timeline import Timeline, Track, Transfer
from tausample.profile.tree import TIMER, Site
from tausample.text.printable import printable

_Event, _Packet = proto.TrackEvent, proto.TracePacket
_FACTS = ("bytes", "tag", "communicator")


def _packet(flags: int = _Packet.SEQ_NEEDS_INCREMENTAL_STATE, **fields: Any) -> Any:
    """Returns a packet. All are in one sequence, so that threads share names and stacks."""
    return _Packet(trusted_packet_sequence_id=1, sequence_flags=flags, **fields)


def _serialized(*packets: Any) -> bytes:
    return bytes(proto.Trace(packet=packets).SerializeToString())


def _uuid(owner: int, part: int) -> int:
    """Returns a track's id. `part` is 0 for a thread, 1 for its process, and more for counters."""
    return part << 32 | owner


class _Interned:
    """Gives ids to names, frames and stacks, and keeps their definitions until they are taken."""

    def __init__(self) -> None:
        self._ids: dict[str, dict[Any, int]] = {}
        self._new = proto.InternedData()
        self._frame = functools.cache(self._new_frame)

    def id(self, table: str, **fields: Any) -> int:
        ids, key = self._ids.setdefault(table, {}), tuple(fields.values())
        if key not in ids:
            ids[key] = len(ids) + 1
            getattr(self._new, table).add(iid=ids[key], **fields)
        return ids[key]

    def _text(self, table: str, text: str) -> int:
        return self.id(table, str=printable(text).encode())

    def _new_frame(self, site: Site) -> int:
        parts = filter(None, (site.module or f"[{site.group}]").split("/"))
        path = tuple(self._text("mapping_paths", part) for part in parts)
        return self.id(
            "frames",
            function_name_id=self._text("function_names", frame_name(site)),
            mapping_id=self.id(
                "mappings", build_id=self._text("build_ids", ""), path_string_ids=path
            ),
            # Perfetto takes frames with one name and address for one, whatever their lines.
            rel_pc=site.address or site.line,
            source_path_iid=self._text("source_paths", site.file) if site.file else None,
            line_number=site.line or None,
        )

    def stack(self, sites: list[Site]) -> int:
        return self.id("callstacks", frame_ids=tuple(map(self._frame, sites)))

    def take(self) -> bytes:
        new, self._new = self._new, proto.InternedData()
        return _serialized(_packet(interned_data=new)) if new.ByteSize() else b""


class _Writer:
    """Turns tracks into serialized packets."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._tree = timeline, timeline.profile.tree
        self._names, self._interned = trace_events.Names(timeline), _Interned()
        self._fields_of = functools.cache(self._new_fields)
        self._stack_of = functools.cache(
            lambda node: self._interned.stack(trace_events.frames(self._tree, node))
        )

    def _named(self, name: str, category: str) -> dict[str, Any]:
        return {
            "name_iid": self._interned.id("event_names", name=name),
            "category_iids": [self._interned.id("event_categories", name=category)],
        }

    def _new_fields(self, node: int) -> dict[str, Any]:
        site, fields = self._tree.sites[node], self._named(*self._names.of(node))
        if site.kind == TIMER and site.file:
            position = {"file_name": printable(site.file), "line_number": site.line}
            fields["source_location_iid"] = self._interned.id("source_locations", **position)
        if trace_events.frames(self._tree, node):
            fields["callstack_iid"] = self._stack_of(node)
        return fields

    def _message(self, thread: Thread, kind: int, peer: int, *are_known: bool) -> Any:
        fields = self._named(trace_events.message_name(kind, peer), "message")
        event = _Event(type=_Event.TYPE_INSTANT, track_uuid=_uuid(thread.id, 0), **fields)
        for name, is_known in zip(_FACTS, are_known, strict=True):
            if is_known:
                number = self._interned.id("debug_annotation_names", name=name)
                event.debug_annotations.add(name_iid=number)
        return _packet(track_event=event)

    def _of_node(self, pid: int, thread: Thread, what: int, node: int) -> Any:
        if what == SAMPLE:
            is_kernel = self._tree.sites[node].group == Group.KERNEL
            mode = proto.Profiling.MODE_KERNEL if is_kernel else proto.Profiling.MODE_USER
            sample = {"pid": pid, "tid": thread.id, "callstack_iid": self._stack_of(node)}
            return _packet(perf_sample=sample | {"cpu_mode": mode})
        event = _Event(type=_Event.TYPE_SLICE_END, track_uuid=_uuid(thread.id, 0))
        if what == trace_events.BEGIN:
            event.MergeFrom(_Event(type=_Event.TYPE_SLICE_BEGIN, **self._fields_of(node)))
        return _packet(track_event=event)

    def _counter_tracks(self, gauges: list[int], pid: int, thread: Thread) -> Iterator[Any]:
        for gauge in gauges:
            is_size = self._timeline.gauges[gauge].unit == "bytes"
            described = proto.TrackDescriptor(
                uuid=_uuid(thread.id, 2 + gauge),
                parent_uuid=_uuid(pid, 1),
                name=self._names.gauge(gauge, thread),
                counter={"unit": proto.CounterDescriptor.UNIT_SIZE_BYTES if is_size else None},
            )
            yield _packet(track_descriptor=described)

    def track(self, track: Track, numbers: Array, pid: int, thread: Thread) -> Iterator[bytes]:
        gauges = np.unique(track.gauges["gauge"]).tolist()
        yield _serialized(*self._counter_tracks(gauges, pid, thread))
        # Copying a packet is several times as fast as filling in its fields.
        of_node = functools.cache(functools.partial(self._of_node, pid, thread))
        of_message = functools.cache(functools.partial(self._message, thread))
        of_gauge = {
            gauge: _packet(
                track_event={"type": _Event.TYPE_COUNTER, "track_uuid": _uuid(thread.id, 2 + gauge)}
            )
            for gauge in gauges
        }
        columns = [numbers, *(track.messages[name] for name in ("kind", "peer", *_FACTS))]
        messages = np.column_stack(columns).astype(np.int64, copy=False)
        points = trace_events.points(track, trace_events.is_arrival(track.messages))
        for batch in trace_events.batches(*trace_events.in_order(track.spans, *points).values()):
            builder = TraceProtoBuilder()
            for time, what, subject in batch:
                packet = builder.add_packet()
                if what == MESSAGE:
                    arrow, kind, peer, *facts = messages[subject].tolist()
                    packet.CopyFrom(of_message(kind, peer, *[fact >= 0 for fact in facts]))
                    _fill_in(packet.track_event, facts, arrow, kind)
                elif what == GAUGE:
                    packet.CopyFrom(of_gauge[track.gauges["gauge"][subject]])
                    packet.track_event.double_counter_value = track.gauges["value"][subject]
                else:
                    packet.CopyFrom(of_node(what, subject))
                packet.timestamp = time
            yield self._interned.take()
            yield builder.serialize()


def _fill_in(event: Any, facts: list[int], arrow: int, kind: int) -> None:
    """Sets a message's known values of _FACTS, and its arrow, in a copy of its packet."""
    annotations = event.debug_annotations
    for index, fact in enumerate([fact for fact in facts if fact >= 0]):
        annotations[index].int_value = fact
    if arrow:
        (event.flow_ids if kind == Transfer.SEND else event.terminating_flow_ids).append(arrow)


def _heading(started: float) -> Iterator[Any]:
    clocks = [
        {"clock_id": proto.BUILTIN_CLOCK_BOOTTIME, "timestamp": 0},
        {"clock_id": proto.BUILTIN_CLOCK_REALTIME, "timestamp": round(started * 1e9)},
    ]
    yield _packet(_Packet.SEQ_INCREMENTAL_STATE_CLEARED, clock_snapshot={"clocks": clocks})
    root = proto.TrackDescriptor(
        uuid=0,
        process_ordering=proto.TrackDescriptor.PROCESS_ORDERING_EXPLICIT,
        thread_ordering=proto.TrackDescriptor.THREAD_ORDERING_EXPLICIT,
    )
    yield _packet(track_descriptor=root)


def _described(process: Process) -> Iterator[Any]:
    pid = process.id
    about = {"process": {"pid": pid, "process_name": process.name}}
    yield _packet(track_descriptor=about | {"uuid": _uuid(pid, 1), "sibling_order_rank": pid})
    for _, _, tid, name in process.threads:
        about = {"thread": {"pid": pid, "tid": tid, "thread_name": name}}
        yield _packet(track_descriptor=about | {"uuid": _uuid(tid, 0), "sibling_order_rank": tid})


def export(timeline: Timeline, path: Path) -> list[Note]:
    """Writes the file, and returns notes on what it lacks."""
    writer, too_deep = _Writer(timeline), 0
    with files.binary_file(path) as file:
        matched = arrows.match(timeline)
        file.write(_serialized(*_heading(timeline.started)))
        for process in trace_events.processes(timeline):
            file.write(_serialized(*_described(process)))
            for thread in process.threads:
                whole, numbers = timeline.track(thread.thread), matched.of(thread.thread)
                track = perfetto_limits.with_messages_apart(whole)
                track = perfetto_limits.without_deep_spans(track)
                too_deep += tables.length(whole.spans) - tables.length(track.spans)
                file.writelines(writer.track(track, numbers, process.id, thread))
    if too_deep:
        return [*matched.warnings, TOO_DEEP(count=too_deep, depth=perfetto_limits.DEEPEST_SPAN)]
    return matched.warnings
