"""Reads each export of a timeline with others' software, checking its format's rules on the way."""

import json
import re
import subprocess
from collections import Counter, defaultdict, deque
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as proto

# In Perfetto's importer (slice_tracker.h). Instants of one time count as lying inside each other.
DEEPEST_SLICE = 512


class Span(NamedTuple):
    """One call of a timer, or one wait, on a timeline."""

    owner: tuple  # rank and thread
    name: str
    start: int
    end: int
    stack: tuple


class Message(NamedTuple):
    """One end of a message: its sending or its receipt."""

    owner: tuple
    kind: str
    peer: int
    time: int
    bytes: int
    tag: int


class Read:
    """What an exported timeline holds, in one form for all formats."""

    def __init__(self):
        self.processes, self.owners = [], []  # in the order that a viewer shows them
        self.spans, self.messages = [], []
        self.samples = []  # owner, time and stack
        self.arrows = []  # pairs of messages
        self.gauges = defaultdict(list)  # by rank and name
        self._flows = defaultdict(dict)

    def owner(self, process, thread):
        self.owners.append((int(re.search(r"\d+", process)[0]), int(re.search(r"\d+", thread)[0])))
        return self.owners[-1]

    def message(self, owner, name, time, facts, **flows):
        kind, *_, peer = name.split()
        peer = -1 if "unknown" in name else int(peer)
        message = Message(owner, kind, peer, time, facts.get("bytes", -1), facts.get("tag", -1))
        self.messages.append(message)
        for side, numbers in flows.items():
            for number in numbers:
                assert self._flows[number].setdefault(side, message) is message

    def with_arrows(self):
        self.arrows = [(flow["out"], flow["into"]) for flow in self._flows.values()]
        assert all(sent.time < received.time for sent, received in self.arrows)
        return self


def read_perfetto(path):
    read, packets = Read(), proto.Trace.FromString(Path(path).read_bytes()).packet
    assert packets[0].sequence_flags == proto.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    interned, tracks, names, owners = defaultdict(dict), {}, {}, {}
    opened, times, instants = defaultdict(list), defaultdict(int), Counter()

    def stack(number):
        assert interned["callstacks"][number].frame_ids  # or else stackprofile_empty_callstack
        frames = (interned["frames"][each] for each in interned["callstacks"][number].frame_ids)
        return tuple(interned["function_names"][f.function_name_id].str.decode() for f in frames)

    for packet in packets:
        assert packet.trusted_packet_sequence_id == 1 and packet.sequence_flags
        for table, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert entry.iid and entry.iid not in interned[table.name]
                interned[table.name][entry.iid] = entry
        kind, time, event = packet.WhichOneof("data"), packet.timestamp, packet.track_event
        if kind == "track_descriptor":
            track = packet.track_descriptor
            assert track.uuid not in tracks
            tracks[track.uuid] = track
            if track.HasField("process"):
                assert track.process.pid not in names
                names[track.process.pid] = track.process.process_name
            elif track.HasField("thread"):
                thread = track.thread
                assert thread.tid not in owners
                owners[thread.tid] = read.owner(names[thread.pid], thread.thread_name)
        elif kind == "perf_sample":
            sample = packet.perf_sample
            read.samples.append((owners[sample.tid], time, stack(sample.callstack_iid)))
        elif kind == "track_event":
            track, number = tracks[event.track_uuid], event.name_iid
            assert times[track.uuid] <= time
            times[track.uuid], name = time, number and interned["event_names"][number].name
            if event.type == event.TYPE_COUNTER:
                assert track.HasField("counter")
                rank = owners[tracks[track.parent_uuid].process.pid][0]
                read.gauges[rank, track.name].append(event.double_counter_value)
            elif event.type == event.TYPE_SLICE_BEGIN:
                frames = stack(event.callstack_iid) if event.callstack_iid else ()
                opened[track.uuid].append((name, time, frames))
                assert len(opened[track.uuid]) <= DEEPEST_SLICE
            elif event.type == event.TYPE_SLICE_END:
                name, start, frames = opened[track.uuid].pop()
                read.spans.append(Span(owners[track.thread.tid], name, start, time, frames))
            else:
                instants[track.uuid, time] += 1
                assert len(opened[track.uuid]) + instants[track.uuid, time] <= DEEPEST_SLICE
                keys = interned["debug_annotation_names"]
                facts = {keys[a.name_iid].name: a.int_value for a in event.debug_annotations}
                flows = {"out": event.flow_ids, "into": event.terminating_flow_ids}
                read.message(owners[track.thread.tid], name, time, facts, **flows)
    assert not any(opened.values())
    assert tracks[0].process_ordering == proto.TrackDescriptor.PROCESS_ORDERING_EXPLICIT
    ordered = sorted(tracks.values(), key=lambda track: track.sibling_order_rank)
    read.processes = [track.process.process_name for track in ordered if track.HasField("process")]
    return read.with_arrows()


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def read_chrome(path):
    whole = json.loads(
        Path(path).read_bytes().decode(), parse_float=Decimal, parse_constant=_refuse
    )
    read, names, places, owners = Read(), {}, {}, {}

    def stack(number):
        if number is None:
            return ()
        frame = whole["stackFrames"][str(number)]
        return (*stack(frame.get("parent")), frame["name"].partition(" [{")[0])

    for event in whole["traceEvents"]:
        name, pid, tid, facts = event["name"], event["pid"], event["tid"], event.get("args")
        if event["ph"] == "M":
            if name == "process_name":
                assert names.setdefault(pid, facts["name"]) is facts["name"]
            elif name == "process_sort_index":
                places[pid] = facts["sort_index"]
            elif name == "thread_name":
                assert tid not in owners
                owners[tid] = read.owner(names[pid], facts["name"])
            continue
        owner, time = owners[tid], int(event["ts"] * 1000)
        if event["ph"] == "C":
            read.gauges[owner[0], name] += map(float, facts.values())
        elif event["ph"] == "i":
            read.samples.append((owner, time, stack(event["sf"])))
        elif event["cat"] == "message":
            sides = {"out": "flow_out", "into": "flow_in"}
            flows = {side: [event["bind_id"]] for side, key in sides.items() if key in event}
            read.message(owner, name, time, facts, **flows)
        else:
            assert event["ph"] == "X"
            end = time + int(event["dur"] * 1000)
            read.spans.append(Span(owner, name, time, end, stack(event.get("sf"))))
    read.processes = [names[pid] for pid in sorted(names, key=places.get)]
    return read.with_arrows()


def _printed(folder, *options):
    """Each record's kind, its numbers and the rest."""
    command = ["otf2-print", "-Werror", *options, Path(folder, "traces.otf2")]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, "") and "INVALID" not in result.stdout
    for kind, *numbers, rest in re.findall(r"(?m)^([A-Z_]+) +(\d*) *(\d*) +(.*)", result.stdout):
        yield kind, [int(number) for number in numbers if number], rest


def field(text, name):
    """A reference's id, a number or a word."""
    reference, word = re.search(rf'{name}: (?:".*?" <(\d+)>|(\w+))', text).groups()
    value = reference or word
    return int(value) if value.isdigit() else value


class Otf2(Read):
    """An OTF2 archive, as otf2-print shows it."""

    def __init__(self, folder):
        super().__init__()
        self.defined = defaultdict(dict)
        for kind, numbers, rest in _printed(folder, "-G"):
            self.defined[kind][numbers[0] if numbers else None] = rest
        self.processes = [self.name("LOCATION_GROUP", n) for n in self.defined["LOCATION_GROUP"]]
        for number, text in self.defined["LOCATION"].items():
            self.owner(self.processes[field(text, "Group")], self.name("LOCATION", number))
        self._paths = {"UNDEFINED": ()}
        for number, text in self.defined["CALLING_CONTEXT"].items():
            self._paths[number] = (*self._paths[field(text, "Parent")], number)
        regions = {n: field(text, "Region") for n, text in self.defined["CALLING_CONTEXT"].items()}
        self._names = {number: self.name("REGION", region) for number, region in regions.items()}
        self._opened, self._previous = defaultdict(list), defaultdict(tuple)
        self._channels, self._incomplete = defaultdict(lambda: (deque(), deque())), set()
        self._read_events(folder)

    def name(self, kind, number):
        return self.defined["STRING"][field(self.defined[kind][number], "Name")][1:-1]

    def regions(self):
        """Paradigms and roles, by name."""
        return {
            self.name("REGION", n): (re.search(r'Paradigm: "?(\w+)', text)[1], field(text, "Role"))
            for n, text in self.defined["REGION"].items()
        }

    def _read_events(self, folder):
        first, length = (
            field(self.defined["CLOCK_PROPERTIES"][None], n) for n in ("Offset", "Length")
        )
        counts = dict.fromkeys(self.defined["LOCATION"], 0)
        for kind, (location, time), text in _printed(folder):
            assert first <= time <= first + length
            counts[location] += 1
            if kind.startswith("CALLING_CONTEXT"):
                self._context(kind, location, time, text)
            elif kind == "METRIC":
                name = self.name("METRIC_MEMBER", field(text, "Metric"))
                self.gauges[self.owners[location][0], name].append(float(text.split()[-1][:-1]))
            elif kind == "RMA_OP_COMPLETE_BLOCKING":
                self._incomplete.remove((location, field(text, "Matching")))
            else:
                self._transfer(kind, location, time, text)
        assert counts == {n: field(text, "Events") for n, text in self.defined["LOCATION"].items()}
        assert not any(self._opened.values()) and not self._incomplete
        self.arrows = [
            pair for ends in self._channels.values() for pair in zip(*ends, strict=False)
        ]

    def _context(self, kind, location, time, text):
        path, opened = self._paths[field(text, "Calling Context")], self._opened[location]
        if kind.endswith("LEAVE"):
            entered, start, names = opened.pop()
            assert entered == path
            self.spans.append(Span(self.owners[location], names[-1], start, time, names[:-1]))
            self._previous[location] = path[:-1]
            return
        above = opened[-1][0] if opened else ()
        kept = path[: len(path) - field(text, "Unwind Distance") + 1]
        assert kept == self._previous[location][: len(kept)] and kept[: len(above)] == above
        self._previous[location], names = path, tuple(self._names[n] for n in path[len(above) :])
        if kind.endswith("ENTER"):
            assert len(kept) < len(path)
            opened.append((path, time, names))
        else:
            assert field(text, "Interrupt Generator") in self.defined["INTERRUPT_GENERATOR"]
            self.samples.append((self.owners[location], time, names))

    def _transfer(self, kind, location, time, text):
        owner, verb = self.owners[location], kind[4:].lower().replace("recv", "receive")
        peer = self.owners[
            int(re.search(r'(Receiver|Sender|Remote): \d+ \(".*?" <(\d+)>', text)[2])
        ][0]
        if kind.startswith("RMA"):
            self._incomplete.add((location, field(text, "Matching")))
            self.messages.append(Message(owner, verb, peer, time, field(text, "Bytes"), -1))
            return
        message = Message(owner, verb, peer, time, field(text, "Length"), field(text, "Tag"))
        self.messages.append(message)
        ends = (owner[0], peer) if verb == "send" else (peer, owner[0])
        channel = self._channels[*ends, message.tag, field(text, "Communicator")]
        channel[verb == "receive"].append(message)


READERS = {"perfetto": read_perfetto, "chrome": read_chrome, "otf2": Otf2}
