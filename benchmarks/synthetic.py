"""Makes the recording of a large job by varying that of a small one. Its notes say so."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from tausample.catalog.events import EventType
from tausample.catalog.synthetic import SYNTHETIC
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording import numbering
from tausample.loaders.workers import Forks
from tausample.recording import chunks, names, reader, schema

# More ranks hit more instructions: a node has so many for each that the original sampled.
_INSTRUCTIONS = 3
_UNSEEN_STACKS = 0.1  # the share that a node never meets
_ORDER = ("group", "number", "thread", "context", "stack", "event")  # of rows, as a collector's


def _renumbered(stacks: dict[int, tuple[int, int]], chance: np.random.Generator) -> Array:
    """As another collector might have met them: in any order, but callers first."""
    moments = [0.0] * (max(stacks, default=0) + 1)
    for stack, (caller, _) in sorted(stacks.items()):
        moments[stack] = moments[caller] + chance.exponential()
    return np.argsort(np.argsort(moments, kind="stable"))


class _Node:
    """Has the original's launchers once, and each of its ranks is a copy of an original one."""

    def __init__(
        self, original: reader.CollectorFile, number: int, ranks: range, size: int
    ) -> None:
        self._original, self._number, self._size = original, number, size
        self._chance = np.random.default_rng(number)
        places = numbering.number_processes([original]).ids
        known = sorted({place.rank for place in places.values() if not place.is_launcher})
        self._ranks = len(known)
        self._processes: list[schema.Process] = []
        self._threads: list[schema.Location] = []
        self._events: dict[tuple[EventType, int], schema.Event] = {}
        # For each copy: the new id of each original thread (0 if not its own) and event.
        thread_ids, event_ids = [], []
        for rank in (None, *ranks):
            wanted = None if rank is None else known[rank % len(known)]
            own = [p for (_, p), at in places.items() if wanted == (None if at[2] else at.rank)]
            thread_ids.append(self._copy_processes(own, rank, (rank or 0) - ranks.start))
            event_ids.append(self._copy_events(rank or 0))
        self._thread_ids, self._event_ids = np.array(thread_ids), np.array(event_ids)
        self._paces = self._chance.uniform(0.8, 0.97, len(thread_ids))
        self._vary_stacks()

    def _copy_processes(self, wanted: list[int], rank: int | None, cpu: int) -> Array:
        original, ids = self._original, np.zeros(max(self._original.threads) + 1, np.uint32)
        for old in map(original.processes.__getitem__, wanted):
            new = replace(old, id=len(self._processes) + 1, parent=old.parent and 1)
            new.pid += 100 * new.id
            if rank is not None:
                sizes = {name: str(self._size) for name in old.environment if "SIZE" in name}
                ranks = {name: str(rank) for name in old.environment if "RANK" in name}
                new = replace(new, rank=rank, environment=old.environment | sizes | ranks)
            self._processes.append(new)
            for thread in (each for each in original.threads.values() if each.process == old.id):
                ids[thread.id] = len(self._threads) + 1
                own = replace(thread, id=len(self._threads) + 1, process=new.id)
                own.tid += 100 * new.id
                own.allowed_cpus = own.used_cpus = None if rank is None else str(cpu)
                self._threads.append(own)
        return ids

    def _copy_events(self, rank: int) -> Array:
        """A rank's peers are as far from it as the original's were."""
        ids = np.zeros(max(self._original.events, default=0) + 1, np.uint32)
        shift = rank - rank % self._ranks
        for old in self._original.events.values():
            new = replace(old, id=len(self._events) + 1)
            if "peer" in old.attributes:
                peer = (int(old.attributes["peer"]) + shift) % self._size
                new.attributes = old.attributes | {"peer": peer}
            ids[old.id] = self._events.setdefault((new.type, old.stack), new).id
        return ids

    def _vary_stacks(self) -> None:
        original = self._original
        self._frames, self._names = dict(original.frames), dict(original.names)
        self._stacks = dict(original.stacks)
        frame, stack = max(self._frames, default=0), max(self._stacks, default=0)
        self._variants = np.tile(np.arange(stack + 1), (_INSTRUCTIONS, 1))
        for old in sorted(set(original.whole("samples", "stack")["stack"].tolist()) - {0}):
            caller, leaf = self._stacks[old]
            module, address, guessed, kind = self._frames[leaf]
            for step in range(1, _INSTRUCTIONS):
                frame, stack = frame + 1, stack + 1
                self._frames[frame] = module, address + step, guessed, kind
                self._names[frame] = original.names.get(leaf, [])
                self._stacks[stack], self._variants[step, old] = (caller, frame), stack
        self._new_stacks = _renumbered(self._stacks, self._chance).astype(np.uint32)
        self._is_seen = self._chance.random(stack + 1) > _UNSEEN_STACKS

    def _varied(self, name: str, table: Table) -> Table:
        copies, rows = np.nonzero(self._thread_ids[:, table["thread"]])
        if name == "delays":  # these are for the whole node, under its first rank
            is_first = np.isin(copies, copies[:1])
            copies, rows = copies[is_first], rows[is_first]
        table, chance = tables.take(table, rows), self._chance
        table["thread"] = self._thread_ids[copies, table["thread"]]
        factors = self._paces[copies] * chance.uniform(0.97, 1.03, len(rows))
        if name == "samples":
            counts = np.maximum(chance.poisson(table["count"]), 1)
            table["time"] = table["time"] // np.maximum(table["count"], 1) * counts
            table["count"] = counts
            table["stack"] = self._variants[
                chance.integers(0, _INSTRUCTIONS, len(rows)), table["stack"]
            ]
        elif name == "events":
            table["event"] = self._event_ids[copies, table["event"]]
            table |= {
                key: np.rint(table[key] * self._paces[copies]) for key in ("sum", "min", "max")
            }
        else:
            if name == "blocking_calls":
                table["shortest"] = (table["shortest"] * factors).astype(np.int64)
            elif name == "collectives":  # every rank of the job takes part
                table["members"] = np.full_like(table["members"], self._size)
            elif name == "waits":  # helper threads stay asleep
                factors[table["cause"] != schema.Cause.PREEMPTED] = 1
            table["time"] = (table["time"] * factors).astype(np.int64)
        if "stack" in table:
            table = tables.take(table, self._is_seen[table["stack"]] | (table.get("count", 0) > 1))
            table["stack"] = self._new_stacks[table["stack"]]
        keys = [key for key in _ORDER if key in table]
        return tables.grouped(table, keys)[0] if tables.length(table) else table

    def _definitions(self) -> bytes:
        original, new = self._original, self._new_stacks.tolist()
        records = {
            "processes": self._processes,
            "locations": self._threads,
            "modules": list(original.modules.values()),
            "timers": list(original.timers.values()),
            "events": [replace(each, stack=new[each.stack]) for each in self._events.values()],
        }
        stacks = {new[id]: (new[caller], frame) for id, (caller, frame) in self._stacks.items()}
        defined = {"frames": self._frames, "stacks": stacks}
        defined |= {name: getattr(original, name) for name in ("contexts", "call_sites")}
        return chunks.encode(
            chunks.DEFINITIONS,
            {name: list(map(vars, each)) for name, each in records.items()},  # type: ignore[call-overload]
            **{
                name: schema.table_of(columns, [(k, *v) for k, v in sorted(defined[name].items())])  # type: ignore[attr-defined]
                for name, columns in schema.DEFINED_TABLES.items()
            },
        )

    def contents(self, host: str) -> Iterator[bytes]:
        original = self._original
        assert original.header
        header = replace(original.header, host=host, cores=list(range(len(self._paces))))
        header.started += self._chance.uniform(0, 0.05)
        yield chunks.PREAMBLE + chunks.encode(chunks.HEADER, dataclasses.asdict(header))
        yield self._definitions()
        for piece in original.slices:
            varied = {n: self._varied(n, getattr(piece, n)) for n in schema.SLICE_TABLES}
            yield chunks.encode(chunks.SLICE, {"start": piece.start, "end": piece.end}, **varied)
        yield names.encode(self._names, original.problems)
        for code in original.hot_code:
            yield chunks.encode(chunks.CODE, msgspec.to_builtins(code))
        note = SYNTHETIC(ranks=self._size, real_ranks=self._ranks)
        status = schema.Status(notes=[note], ended=original.status.ended, exit_status=0)
        yield chunks.encode(chunks.STATUS, dataclasses.asdict(status))


def _write(original: reader.CollectorFile, target: Path, size: int, width: int, node: int) -> None:
    host, ranks = f"node{node:04}", range(size)[node * width :][:width]
    with (target / f"{host}{schema.SUFFIX}").open("xb") as file:
        file.writelines(_Node(original, node, ranks, size).contents(host))


def make(source: Path, target: Path, ranks: int, ranks_a_node: int) -> None:
    """`source` is the recording of an MPI job on one node."""
    (original,), nodes = reader.read(source), -(-ranks // ranks_a_node)
    target.mkdir()
    with contextlib.closing(Forks()) as pool:
        pool.grow_to(nodes)
        write = functools.partial(_write, original, target, ranks, ranks_a_node)
        for _ in pool.map(write, range(nodes)):
            pass
