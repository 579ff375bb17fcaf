"""Loads what --trace recorded into a timeline."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.catalog.groups import Group
from tausample.catalog.loading import TIMELINE_CUT, TRACE_DAMAGED
from tausample.catalog.messages import peer_attributes
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.loaders import tau
from tausample.loaders.recording import numbering, symbolization, thread_table
from tausample.loaders.recording.nodes import Nodes
from tausample.loaders.recording.numbering import Numbering
from tausample.loaders.summary import trace_totals
from tausample.loaders.trace import spans
from tausample.profile.measurements import Measurements
from tausample.profile.timeline import Gauge, Timeline, Track, Transfer
from tausample.profile.tree import ROOT, Tree
from tausample.recording import reader, schema, trace_file
from tausample.recording.reader import CollectorFile
from tausample.recording.trace_file import TraceFile

_RECORD_AGAIN = "Record with --trace, or TAU_TRACE=1."
_STACK_KEYS = ["place", "stack", "end", "cause"]
_RUNNING = -1  # as a sample's cause
_UNKNOWN_PEER = -1
_FOREVER = 1 << 62

Key = tuple[int, ...]
Channel = tuple[int, int, int, int]  # sender, receiver, tag and communicator
Ends = tuple[Transfer, Channel]  # a channel's sends, or its receives


class _Window(NamedTuple):
    """A span of time in nanoseconds, with both its ends."""

    start: int
    end: int

    def of(self, table: Table) -> Table:
        return tables.take(table, (table["time"] >= self.start) & (table["time"] <= self.end))


def _distinct(table: Table, keys: Sequence[str]) -> tuple[list[Key], Array]:
    """Returns the distinct values of `keys`, and each row's index among them."""
    if not tables.length(table):
        return [], np.zeros(0, np.int64)
    group, examples = tables.groups(table, keys)
    return list(zip(*(table[key][examples].tolist() for key in keys), strict=True)), group


def _with_stacks(events: dict[str, Table]) -> tuple[Table, Table]:
    """Returns a thread's samples and its waits, both with the columns of _STACK_KEYS."""
    samples = events["samples"]
    return samples | {"cause": np.full(tables.length(samples), _RUNNING)}, events["waits"]


class _NodeTrace:
    """One collector's trace file. After `build`, the tree has all that its tracks refer to.

    The file's events refer to contexts through its own table, whose ids are in the column "place".
    """

    def __init__(self, file: CollectorFile, *, index: int, offset: int, ranks: Numbering) -> None:
        self._index, self._ranks = index, ranks
        self.trace, self.offset = TraceFile(trace_file.path_beside(file.path)), offset
        self._path, self._threads = file.path, file.threads
        places = self.trace.places
        places = tables.take(places, np.argsort(places["place"]))
        # An extra last row stands for those that damage has taken.
        self._places = np.append(places["place"].astype(np.int64), _FOREVER)
        self._contexts = np.append(places["context"].astype(np.int64), schema.UNKNOWN_CONTEXT)
        self._is_timer = np.append(places["is_timer"] != 0, False)
        self._timers = np.zeros(len(self._places), np.int64)
        self._nodes: dict[int, dict[Key, int]] = defaultdict(dict)  # by thread
        self._idle: dict[int, dict[Key, int]] = defaultdict(dict)  # where a worker's waits go on
        self.gauges, self.has_messages = np.zeros(0, np.int64), False

    def _rows_of(self, places: Array) -> Array:
        """Returns the row of each id in the file's table of contexts."""
        rows = np.minimum(self._places.searchsorted(places), len(self._places) - 1)
        return np.where(self._places[rows] == places, rows, len(self._places) - 1)

    def build(self, threads: Sequence[int], tree: Tree, throttled: set[str]) -> None:
        """Adds to `tree` the nodes of these threads' timers, samples and waits."""
        wanted: list[Key] = []
        for thread in threads:
            events = self.trace.events(thread)
            self.has_messages |= tables.length(events["messages"]) > 0
            for table in _with_stacks(events):
                wanted += ((thread, *key) for key in _distinct(table, _STACK_KEYS)[0])
        owners, places, stacks, ends, _ = np.array(wanted, np.int64).reshape(-1, 5).T
        rows = {"thread": owners, "context": self._contexts[self._rows_of(places)]}
        rows |= {"stack": stacks, "end": ends}
        # The rows join the profile's file as one more slice, so that OpenMP's workers get their
        # opener's stacks just as they do there. An extra row with no stack for each thread becomes
        # its idle stack, if it is a worker.
        idle = dict.fromkeys(rows, np.zeros(len(threads), np.int64)) | {"thread": np.array(threads)}
        rows = tables.concatenate([rows, idle])
        blank = np.zeros(len(wanted) + len(threads))
        samples = {name: rows.get(name, blank).astype(k) for name, k in schema.SAMPLES.items()}
        file = reader.read_file(self._path)
        samples |= dict.fromkeys(tables.counters_in(file.whole("samples")), blank.astype(np.int64))
        timers = tables.take(file.whole("timers"), np.zeros(0, int))
        file.slices.append(schema.Slice(0, 0, samples, timers))
        symbolization.fill_in(file)
        nodes = Nodes(file, tree, False, throttled)
        contexts, stacks = samples["context"].tolist(), samples["stack"].tolist()
        idle_stacks = dict(zip(threads, stacks[len(wanted) :], strict=True))
        for (thread, *key), context, stack in zip(wanted, contexts, stacks, strict=False):
            _, _, end, cause = key
            if cause == _RUNNING:
                self._nodes[thread][*key] = nodes.sample(context, stack, end)
                continue
            self._nodes[thread][*key] = nodes.wait(context, stack, end, cause)
            if idle_stacks[thread] and tree.sites[nodes.timer(context)].group == Group.OPENMP:
                self._idle[thread][*key] = nodes.wait(
                    schema.ROOT_CONTEXT, idle_stacks[thread], schema.End.ROOT, cause
                )
        for row in np.flatnonzero(self._is_timer).tolist():
            self._timers[row] = nodes.timer(int(self._contexts[row]))

    def _with_nodes(self, table: Table, thread: int) -> Table:
        """Adds the column node, and the column idle for a wait that outlasts its region."""
        keys, group = _distinct(table, _STACK_KEYS)
        nodes = [self._nodes[thread][key] for key in keys]
        idle = list(map(self._idle[thread].get, keys, nodes))
        return table | {
            "node": np.array(nodes, np.int64)[group],
            "idle": np.array(idle, np.int64)[group],
        }

    def _calls(self, thread: int, life: _Window) -> Table:
        """Returns the start, end and node of a thread's calls of timers."""
        edges = self.trace.edges(thread, *life)
        execs = edges["time"][edges["edge"] == trace_file.EXEC]
        rows = self._rows_of(edges["edge"] >> 1)
        edges = tables.take(edges | {"row": rows}, self._is_timer[rows])
        # Two rows of one context are one timer, and so have one node.
        contexts, examples = np.unique(self._contexts[self._is_timer], return_index=True)
        numbers = contexts.searchsorted(self._contexts)[edges["row"]]
        limits = np.append(execs[execs < life.end], [life.end])
        calls = spans.paired(edges["time"], numbers, edges["edge"] & 1 == 1, limits)
        calls["node"] = self._timers[self._is_timer][examples][calls.pop("context")]
        return calls

    def _life_of(self, thread: int, window: _Window) -> _Window:
        """Returns the part of `window` in which a thread was traced, on this node's clock."""
        record = self._threads[thread]
        end = min(self.trace.until, _FOREVER if record.end is None else record.end)
        return _Window(
            max(record.start, window.start - self.offset), min(end, window.end - self.offset)
        )

    def track(self, thread: int, window: _Window, depths: Array) -> Track:
        life, events = self._life_of(thread, window), self.trace.events(thread)
        samples, waits = (self._with_nodes(table, thread) for table in _with_stacks(events))
        calls = self._calls(thread, life)
        waits |= {"start": waits["time"], "end": waits["time"] + waits["length"]}
        # A worker sleeps on after the opener has ended its last barrier.
        waits, is_later = spans.split(waits, np.sort(np.append(calls["start"], calls["end"])))
        waits["node"] = np.where(is_later, waits["idle"], waits["node"])
        found = tables.concatenate([calls, waits])
        is_instant = found["start"] == found["end"]
        found["start"] = np.maximum(found["start"], life.start)
        found["end"] = np.minimum(found["end"], life.end)
        found = tables.take(found, found["end"] + is_instant > found["start"])
        found = spans.nested(tables.take(found, found["node"] != ROOT), depths)
        # A thread is sampled for a little after its end, and a process outlives its main thread.
        whole = _Window(window.start - self.offset, min(self.trace.until, window.end - self.offset))
        gauges = whole.of(events["gauges"])
        gauges = tables.take(gauges, gauges["gauge"] < len(self.gauges))
        gauges["gauge"] = self.gauges[gauges["gauge"]]
        samples = whole.of({name: samples[name] for name in ("time", "node", "weight")})
        return Track(
            spans=self._on_one_clock(found),
            samples=self._on_one_clock(samples),
            messages=self._on_one_clock(whole.of(self._renumbered(events["messages"], thread))),
            gauges=self._on_one_clock(gauges),
        )

    def messages(self, thread: int) -> Table:
        """Returns all a thread's messages, on this node's clock."""
        return self._renumbered(self.trace.events(thread)["messages"], thread)

    def _renumbered(self, messages: Table, thread: int) -> Table:
        """Turns the peers from ranks in their worlds into ranks in the recording."""
        world = self._ranks.ids[self._index, self._threads[thread].process].world
        distinct, group = np.unique(messages["peer"], return_inverse=True)
        ranks = (
            self._ranks.rank_of_peer(world, **peer_attributes(peer)) if peer >= 0 else None
            for peer in distinct.tolist()
        )
        peers = np.array([_UNKNOWN_PEER if rank is None else rank for rank in ranks], np.int64)
        return messages | {"peer": peers[group]}

    def _on_one_clock(self, table: Table) -> Table:
        return table | {n: table[n] + self.offset for n in table if n in ("time", "start", "end")}


class _TracedThread(NamedTuple):
    node: _NodeTrace
    thread: int  # the collector's id
    rank: int


def _channels(messages: Table, rank: int) -> Iterator[tuple[Ends, Array]]:
    """Yields the sends or the receives of each channel, as row indices in order of time."""
    rows = np.flatnonzero(messages["kind"] <= Transfer.RECEIVE)
    keys, group = _distinct(tables.take(messages, rows), ["kind", "peer", "tag", "communicator"])
    parts = np.split(rows[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
    for (kind, peer, tag, communicator), own in zip(keys, parts, strict=False):
        ranks = (rank, peer) if kind == Transfer.SEND else (peer, rank)
        yield (Transfer(kind), (*ranks, tag, communicator)), own


def _crossing(sources: dict[int, _TracedThread], start: int) -> dict[int, Counter[Ends]]:
    """Returns, by thread, how many of each channel's first ends after `start` to leave out.

    A message with only one end before `start` would put its channel's later messages out of step.
    """
    earlier: Counter[Ends] = Counter()
    later: dict[Ends, list[Table]] = defaultdict(list)
    for index, (node, thread, rank) in sources.items():
        messages = node.messages(thread)
        for ends, rows in _channels(messages, rank):
            times = messages["time"][rows] + node.offset
            earlier[ends] += int((times < start).sum())
            later[ends].append({"time": times[times >= start]})
            later[ends][-1]["thread"] = np.full(tables.length(later[ends][-1]), index)
    counts: dict[int, Counter[Ends]] = defaultdict(Counter)
    for (kind, channel), parts in later.items():
        count = max(earlier[Transfer(1 - kind), channel] - earlier[kind, channel], 0)
        for index in trace_file.in_time_order(tables.drained(parts))["thread"][:count].tolist():
            counts[index][kind, channel] += 1
    return counts


def _in_step(messages: Table, rank: int, left_out: Counter[Ends]) -> Table:
    """Returns the messages without the first ends that `_crossing` has counted."""
    is_kept = np.ones(tables.length(messages), bool)
    for ends, rows in _channels(messages, rank):
        is_kept[rows[: left_out[ends]]] = False
    return tables.take(messages, is_kept)


def _outlines(source: Path) -> list[CollectorFile]:
    if tau.holds_profiles(source):
        raise TausampleError(f"{source} holds TAU's profiles, which have no times.", _RECORD_AGAIN)
    files = [reader.read_file(path, skims=True).outline() for path in reader.sizes_of_files(source)]
    if not any(trace_file.path_beside(file.path).exists() for file in files):
        if any(file.status.trace for file in files):
            raise TausampleError(
                f"The trace of {source} is missing.",
                f"Copy the {trace_file.SUFFIX} files too, from where it was recorded.",
            )
        raise TausampleError(f"{source} has no trace.", _RECORD_AGAIN)
    return files


def _sources(
    files: Sequence[CollectorFile], data: Measurements
) -> Iterator[tuple[_NodeTrace, dict[int, _TracedThread]]]:
    """Yields each node's trace with those of its threads that `data` has, by their index there."""
    ranks, offsets = numbering.number_processes(files), numbering.start_offsets(files)
    columns = (data.threads[name].tolist() for name in ("rank", "process", "number"))
    indices = dict(zip(zip(*columns, strict=True), data.threads.ids.tolist(), strict=True))
    for file_index, (file, offset) in enumerate(zip(files, offsets, strict=True)):
        chosen: dict[int, tuple[int, int]] = {}  # by id: the index and rank
        for thread, number in thread_table.numbered_locations(file):
            rank = ranks.ids.get((file_index, thread.process))
            if rank and thread.id in file.threads and (rank.rank, rank.process, number) in indices:
                chosen[thread.id] = indices[rank.rank, rank.process, number], rank.rank
        if chosen and trace_file.path_beside(file.path).exists():
            node = _NodeTrace(file, index=file_index, offset=offset, ranks=ranks)
            own = (each for each in node.trace.threads if each in chosen)
            yield node, {chosen[id][0]: _TracedThread(node, id, chosen[id][1]) for id in own}


def read_timeline(
    source: Path, data: Measurements, start: float | None, end: float | None
) -> Timeline:
    """Returns the timeline of the threads in `data`, a selection from the same recording.

    `start` and `end` are in seconds.
    """
    files, tree = _outlines(source), copy.deepcopy(data.tree)
    throttled = {t.name for f in files for t in f.timers.values() if t.throttled is not None}
    window = _Window(
        round((start or 0) * 1e9), _FOREVER if end is None else round(min(end, 1e9) * 1e9)
    )
    sources: dict[int, _TracedThread] = {}
    gauges: dict[Gauge, int] = {}
    warnings = trace_totals.notes(files)
    for node, own in _sources(files, data):
        if own:
            node.build([each.thread for each in own.values()], tree, throttled)
        numbers = [gauges.setdefault(Gauge(*each), len(gauges)) for each in node.trace.gauges]
        node.gauges = np.array(numbers, np.int64)
        sources |= own
        if damaged := node.trace.damaged_bytes:
            reach = (node.trace.until + node.offset) / 1e9
            warnings.append(TRACE_DAMAGED(file=node.trace.path.name, bytes=damaged, seconds=reach))
    if not sources:
        ranks = next(
            filter(None, (f.status.trace and f.status.trace["ranks"] for f in files)), None
        )
        raise TausampleError(
            f"The trace of {source} has nothing of the selected threads.",
            f"It was recorded with --trace-ranks {ranks}." if ranks else "See `tausample info`.",
        )
    if (trace := trace_totals.of_recording(files)) and trace.stopped is not None:
        stop = f"Tracing stopped at {trace.stopped:.2f} s ({trace.why_stopped})"
        if all(node.trace.until + node.offset <= window.start for node, _, _ in sources.values()):
            raise TausampleError(f"{stop}, before --from.", "Choose an earlier part.")
        if trace.stopped * 1e9 < window.end:
            warnings.append(TIMELINE_CUT(seconds=trace.stopped, reason=trace.why_stopped))
    left_out = _crossing(sources, window.start) if window.start else {}
    depths = tree.depths()

    def track(index: int) -> Track:
        node, thread, rank = sources[index]
        found = node.track(thread, window, depths)
        if index in left_out:
            return replace(found, messages=_in_step(found.messages, rank, left_out[index]))
        return found

    offsets = numbering.start_offsets(files)
    started = next(
        (f.header.started for f, o in zip(files, offsets, strict=True) if f.header and not o), 0
    )
    added = tuple(each for each in warnings if each not in data.warnings)
    profile = replace(data, tree=tree, warnings=data.warnings + added)
    has_messages = any(each.node.has_messages for each in sources.values())
    return Timeline(
        profile=profile,
        traced=sorted(sources),
        gauges=list(gauges),
        started=started,
        track=track,
        has_messages=has_messages,
    )
