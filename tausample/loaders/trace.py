"""Loads what --trace recorded into a timeline."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample import tables
from tausample.errors import TausampleError
from tausample.loaders import late_names, numbering, spans, tau, trace_facts
from tausample.loaders.sites import Nodes
from tausample.profile.measurements import Measurements
from tausample.profile.timeline import Gauge, Timeline, Track, Transfer
from tausample.profile.tree import ROOT, Tree
from tausample.recording import reader, schema, trace_file
from tausample.recording.reader import CollectorFile
from tausample.recording.trace_file import TraceFile
from tausample.tables import Array, Table

_RECORD_AGAIN = "Record with --trace, or TAU_TRACE=1."
_STACK_KEYS = ["place", "stack", "end", "cause"]
_RUNNING = -1  # as a sample's cause
_FOREVER = 1 << 62

Key = tuple[int, ...]
Channel = tuple[int, int, int, int]  # sender, receiver, tag and communicator
Ends = tuple[Transfer, Channel]  # its sends, or its receives


class _Window(NamedTuple):
    start: int
    end: int

    def of(self, table: Table) -> Table:
        return tables.take(table, (table["time"] >= self.start) & (table["time"] <= self.end))


def _distinct(table: Table, keys: Sequence[str]) -> tuple[list[Key], Array]:
    if not tables.length(table):
        return [], np.zeros(0, np.int64)
    group, examples = tables.groups(table, keys)
    return list(zip(*(table[key][examples].tolist() for key in keys), strict=True)), group


def _with_stacks(events: dict[str, Table]) -> tuple[Table, Table]:
    samples = events["samples"]
    return samples | {"cause": np.full(tables.length(samples), _RUNNING)}, events["waits"]


class _Node:
    """One collector's trace. Once it is built, the tree has all that its tracks refer to."""

    def __init__(self, file: CollectorFile, offset: int) -> None:
        self.trace, self.offset = TraceFile(trace_file.path_beside(file.path)), offset
        self._path, self._threads = file.path, file.threads
        places = self.trace.places
        places = tables.take(places, np.argsort(places["place"]))
        # The last stands for those that damage has taken.
        self._places = np.append(places["place"], _FOREVER).astype(np.int64)
        self._contexts = np.append(places["context"].astype(np.int64), schema.UNKNOWN_CONTEXT)
        self._is_timer = np.append(places["is_timer"] != 0, False)
        self._timers = np.zeros(len(self._places), np.int64)
        self._nodes: dict[int, dict[Key, int]] = defaultdict(dict)  # by thread
        self._idle: dict[int, dict[Key, int]] = defaultdict(dict)
        self.gauges, self.has_messages = np.zeros(0, np.int64), False

    def _rows_of(self, places: Array) -> Array:
        rows = np.minimum(self._places.searchsorted(places), len(self._places) - 1)
        return np.where(self._places[rows] == places, rows, len(self._places) - 1)

    def build(self, threads: Sequence[int], tree: Tree, throttled: set[str]) -> None:
        wanted: list[Key] = []
        for thread in threads:
            events = self.trace.events(thread)
            self.has_messages |= tables.length(events["messages"]) > 0
            for table in _with_stacks(events):
                wanted += ((thread, *key) for key in _distinct(table, _STACK_KEYS)[0])
        owners, places, stacks, ends, _ = np.array(wanted, np.int64).reshape(-1, 5).T
        rows = {"thread": owners, "context": self._contexts[self._rows_of(places)]}
        rows |= {"stack": stacks, "end": ends}
        # OpenMP's workers get their opener's stacks as they do in the profile, by being in it.
        # Each thread's last row becomes its idle stack, if it is a worker.
        idle = dict.fromkeys(rows, np.zeros(len(threads), np.int64)) | {"thread": np.array(threads)}
        rows = tables.concatenate([rows, idle])
        blank = np.zeros(len(wanted) + len(threads))
        samples = {name: rows.get(name, blank).astype(k) for name, k in schema.SAMPLES.items()}
        file = reader.read_file(self._path)
        samples |= dict.fromkeys(tables.counters_in(file.whole("samples")), blank.astype(np.int64))
        timers = tables.take(file.whole("timers"), np.zeros(0, int))
        file.slices.append(schema.Slice(0, 0, samples, timers))
        late_names.fill_in(file)
        nodes = Nodes(file, tree, False, throttled)
        contexts, stacks = samples["context"].tolist(), samples["stack"].tolist()
        idle_stacks = dict(zip(threads, stacks[len(wanted) :], strict=True))
        for (thread, *key), context, stack in zip(wanted, contexts, stacks, strict=False):
            _, _, end, cause = key
            if cause == _RUNNING:
                self._nodes[thread][*key] = nodes.sample(context, stack, end)
                continue
            self._nodes[thread][*key] = nodes.wait(context, stack, end, cause)
            if idle_stacks[thread] and tree.sites[nodes.timer(context)].group == "openmp":
                place = schema.ROOT_CONTEXT, idle_stacks[thread], schema.End.ROOT
                self._idle[thread][*key] = nodes.wait(*place, cause)
        for row in np.flatnonzero(self._is_timer).tolist():
            self._timers[row] = nodes.timer(int(self._contexts[row]))

    def _placed(self, table: Table, thread: int) -> Table:
        keys, group = _distinct(table, _STACK_KEYS)
        nodes = [self._nodes[thread][key] for key in keys]
        idle = list(map(self._idle[thread].get, keys, nodes))
        return table | {
            "node": np.array(nodes, np.int64)[group],
            "idle": np.array(idle, np.int64)[group],
        }

    def _calls(self, thread: int, life: _Window) -> Table:
        edges = self.trace.edges(thread, *life)
        execs = edges["time"][edges["edge"] == trace_file.EXEC]
        rows = self._rows_of(edges["edge"] >> 1)
        edges = tables.take(edges | {"row": rows}, self._is_timer[rows])
        # Two rows of one context are one timer, and so have one node.
        contexts, examples = np.unique(self._contexts[self._is_timer], return_index=True)
        numbers = contexts.searchsorted(self._contexts)[edges["row"]]
        limits = np.append(execs[execs < life.end], life.end)
        calls = spans.paired(edges["time"], numbers, edges["edge"] & 1 == 1, limits)
        calls["node"] = self._timers[self._is_timer][examples][calls.pop("context")]
        return calls

    def _life_of(self, thread: int, window: _Window) -> _Window:
        """On this node's clock."""
        record = self._threads[thread]
        end = min(self.trace.until, _FOREVER if record.end is None else record.end)
        return _Window(
            max(record.start, window.start - self.offset), min(end, window.end - self.offset)
        )

    def track(self, thread: int, window: _Window, depths: Array) -> Track:
        life, events = self._life_of(thread, window), self.trace.events(thread)
        samples, waits = (self._placed(table, thread) for table in _with_stacks(events))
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
            *map(self._on_one_clock, (found, samples, whole.of(events["messages"]), gauges))
        )

    def _on_one_clock(self, table: Table) -> Table:
        return table | {n: table[n] + self.offset for n in table if n in ("time", "start", "end")}


class _Source(NamedTuple):
    node: _Node
    thread: int  # the collector's id
    rank: int


def _channels(messages: Table, rank: int) -> Iterator[tuple[Ends, Array]]:
    """With the rows of each, in order."""
    rows = np.flatnonzero(messages["kind"] <= Transfer.RECEIVE)
    keys, group = _distinct(tables.take(messages, rows), ["kind", "peer", "tag", "communicator"])
    parts = np.split(rows[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
    for (kind, peer, tag, communicator), own in zip(keys, parts, strict=False):
        ranks = (rank, peer) if kind == Transfer.SEND else (peer, rank)
        yield (Transfer(kind), (*ranks, tag, communicator)), own


def _crossing(sources: dict[int, _Source], start: int) -> dict[int, Counter[Ends]]:
    """A message with only one end before `start` would put its channel's later ones out of step.

    This gives, by thread, how many of the first ends after that are to be left out.
    """
    earlier: Counter[Ends] = Counter()
    later: dict[Ends, list[Table]] = defaultdict(list)
    for index, (node, thread, rank) in sources.items():
        messages = node.trace.events(thread)["messages"]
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
) -> Iterator[tuple[_Node, dict[int, _Source]]]:
    """For each node, its traced threads among those of `data`, by their index there."""
    places = numbering.number_processes(files)[0]
    columns = (data.threads[name].tolist() for name in ("rank", "process", "number"))
    indices = dict(zip(zip(*columns, strict=True), data.threads.index.tolist(), strict=True))
    for number, (file, offset) in enumerate(
        zip(files, numbering.start_offsets(files), strict=True)
    ):
        counts: Counter[int] = Counter()
        chosen: dict[int, tuple[int, int]] = {}  # by id: the index and rank
        for thread in sorted(file.threads.values(), key=lambda each: each.id):
            if place := places.get((number, thread.process)):
                index = indices.get((place.rank, place.process, counts[thread.process]))
                chosen |= {} if index is None else {thread.id: (index, place.rank)}
            counts[thread.process] += 1
        if chosen and trace_file.path_beside(file.path).exists():
            node = _Node(file, offset)
            own = (each for each in node.trace.threads if each in chosen)
            yield node, {chosen[each][0]: _Source(node, each, chosen[each][1]) for each in own}


def read_timeline(
    source: Path, data: Measurements, start: float | None, end: float | None
) -> Timeline:
    """`data` is a selection from the same recording. `start` and `end` are in seconds."""
    files, tree = _outlines(source), copy.deepcopy(data.tree)
    throttled = {t.name for f in files for t in f.timers.values() if t.throttled is not None}
    window = _Window(
        round((start or 0) * 1e9), _FOREVER if end is None else round(min(end, 1e9) * 1e9)
    )
    sources: dict[int, _Source] = {}
    gauges: dict[Gauge, int] = {}
    warnings = trace_facts.warnings(files)
    for node, own in _sources(files, data):
        if own:
            node.build([each.thread for each in own.values()], tree, throttled)
        numbers = [gauges.setdefault(Gauge(*each), len(gauges)) for each in node.trace.gauges]
        node.gauges = np.array(numbers, np.int64)
        sources |= own
        if damaged := node.trace.damaged_bytes:
            warnings.append(
                f"{node.trace.path.name} is cut or damaged: {damaged:,} bytes are unreadable, and "
                f"it reaches to {(node.trace.until + node.offset) / 1e9:.1f} s."
            )
    if not sources:
        ranks = next(
            filter(None, (f.status.trace and f.status.trace["ranks"] for f in files)), None
        )
        raise TausampleError(
            f"The trace of {source} has nothing of the selected threads.",
            f"It was recorded with --trace-ranks {ranks}." if ranks else "See `tausample info`.",
        )
    if (trace := trace_facts.facts(files)) and trace["stopped"] is not None:
        stop = f"Tracing stopped at {trace['stopped']:.2f} s ({trace['why_stopped']})"
        if all(node.trace.until + node.offset <= window.start for node, _, _ in sources.values()):
            raise TausampleError(f"{stop}, before --from.", "Choose an earlier part.")
        if trace["stopped"] * 1e9 < window.end:
            warnings.append(f"{stop}, so the timeline lacks the rest of the run.")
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
    return Timeline(profile, sorted(sources), list(gauges), started, track, has_messages)
