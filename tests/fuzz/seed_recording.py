"""A small recording and its trace with some of everything, made by the product's writers.

It is not recorded, so that a seed always gives the same inputs.
"""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np

from tausample.catalog import heap, io, messages, version1
from tausample.catalog.notes import Note
from tausample.catalog.synthetic import SYNTHETIC
from tausample.pieces import Piece, Processor
from tausample.recording import schema, trace_file, writer
from tausample.scopes import Scope

MS = 10**6
_MODULES = [
    schema.Module(1, "file", "/nowhere/app", "ab" * 20, 4096, 10**18),
    schema.Module(2, "file", "/nowhere/libc.so.6", None, 8192, 10**18),
    schema.Module(3, "file", "/nowhere/libgomp.so.1", "cd" * 20),
    schema.Module(4, "kernel", "[kernel]"),
    schema.Module(5, "overhead", "[probe overhead]"),
]
# A module and scopes for each frame, from 1 on. The last has no name yet.
_FRAMES = [
    (2, [Scope("function", "start_thread", None, 0)]),
    (1, [Scope("function", "main", "/nowhere/a.c", 3)]),
    (3, [Scope("function", "GOMP_parallel", None, 0)]),
    (
        1,
        [
            Scope("function", "step._omp_fn.0", "/nowhere/a.c", 9),
            Scope("loop", None, "/nowhere/a.c", 8, 64),
            Scope("inlined", "ns::dot<int>(int)", "/nowhere/b.h", 2),
        ],
    ),
    (3, [Scope("function", None, None, 0, 4096)]),
    (4, [Scope("function", "schedule", None, 0)]),
    (5, [Scope("function", "[probe overhead]", None, 0)]),
    (1, None),
]
_STACKS = [(0, 1), (1, 2), (2, 3), (3, 4), (1, 5), (5, 4), (2, 6), (2, 7), (2, 8)]
_TIMERS = [
    schema.Timer(1, "main", "function", 2, cost=20, shows_loops=True),
    schema.Timer(2, "MPI_Send", "mpi", 0, "wrapper", unreturned=1),
    schema.Timer(3, "OpenMP_Parallel_Region", "openmp", 0, "api"),
    schema.Timer(4, "sys_write", "kernel", 0, "kernel"),
    schema.Timer(5, "phase", "phase", 0, "api", "a.c", 4, "USER", throttled=50 * MS),
    schema.Timer(6, "MPI_Abort", "mpi", 0, "wrapper"),
]
_CONTEXTS = [(0, 1), (3, 2), (3, 3), (4, 4), (3, 5), (3, 0), (8, 0), (9, 3), (3, 6)]  # from 3 on
_EVENT_TYPES = [  # each with its stack
    (messages.SENT(), 0),
    (messages.SENT_TO(peer=1), 0),
    (messages.WAITED_FOR(peer=1), 0),
    (io.BYTES(direction=io.WRITE), 0),
    (io.BYTES(direction=io.WRITE, file="out"), 0),
    (io.TIME(direction=io.WRITE, file="out"), 0),
    (heap.ALLOCATE(), 2),
    (heap.NEVER_FREED(), 4),
    (heap.AT_PEAK(), 4),
    (heap.IN_USE(), 0),
]
_EVENTS = [
    schema.Event.of(id, type, has_context=not type.is_a(messages.SENT, heap.IN_USE), stack=stack)
    for id, (type, stack) in enumerate(_EVENT_TYPES, 1)
]
_EVENTS[4].cost, _EVENTS[4].throttled = 5, 60 * MS


def _header():
    return schema.Header(
        host="node",
        started=1.7e9,
        tool_version="0",
        backend="bpf",
        command=["mpirun", "app"],
        attached_pid=None,
        period=MS,
        probes=["main"],
        rank_variables=["OMPI_COMM_WORLD_RANK"],
        machine={"CPU Type": "x"},
        metadata={"key": "value"},
        presentation={
            "timers": 3,
            "event_timers": 2,
            "callers": 4,
            "resolution": "line",
            "call_sites": True,
        },
        counters=["page-faults"],
        metrics={"page-faults": [(1, 0)]},
        measures_waits=True,
        cores=[0, 1],
        clock_offset=0.5,
        clock_uncertainty=0.1,
        ntp_error=0.2,
    )


def _records():
    yield schema.Process(1, 10, None, 0, ["mpirun"], "/nowhere/mpirun")
    for rank in (0, 1):
        yield schema.Process(
            id=2 + rank,
            pid=11 + rank,
            parent=1,
            start=MS,
            command=["app"],
            executable="/nowhere/app",
            environment={"OMPI_COMM_WORLD_SIZE": "3"},
            rank=rank,
            rank_variable="OMPI_COMM_WORLD_RANK",
            probed_since=[(1, MS)],
            metadata={"own": "text"},
        )
    for thread, process in enumerate((1, 2, 3, 2), 1):
        yield schema.Location(
            thread, process, 9 + thread, "app", MS, 399 * MS, 300 * MS, "0", "0", 1
        )
    yield schema.FatalSignal(
        3, 3, 390 * MS, "SIGSEGV", "Fault", "null", 8, 12, "SIGABRT", True, 4, 4, 0
    )
    yield from (*_MODULES, *_TIMERS, *_EVENTS)


def _slice(start, end):
    places = [(2, 3, 2, 0), (2, 5, 4, 0), (3, 4, 7, 4), (4, 10, 6, 0), (4, 0, 5, 0), (3, 2, 9, 0)]
    samples = [(*place, index % 5, 9, 9 * MS, 2) for index, place in enumerate(places)]
    waits = [(*place, index, 2, 20 * MS) for index, place in enumerate([*places, (2, 3, 8, 0)])]
    totals = [(thread, 0, 0, 0, 90) for thread in (2, 3)]
    totals += [(thread, 3, 1, 190 * MS, 70) for thread in (2, 3)]
    totals += [(2, context, 4, 30 * MS, 9) for context in (4, 5, 6, 7, 11)]
    totals += [(4, 3, 0, 30 * MS, 1), (4, 10, 1, 30 * MS, 1)]
    return schema.Slice(
        start=start,
        end=end,
        samples=schema.table_of(schema.with_counters(schema.SAMPLES, 1), samples),
        timers=schema.table_of(schema.with_counters(schema.TIMER_TOTALS, 1), totals),
        events=schema.table_of(schema.EVENTS, [(2, 4, e.id, 2, 48, 128, 16, 32) for e in _EVENTS]),
        pauses=schema.table_of(schema.PAUSES, [(3, MS)]),
        waits=schema.table_of(schema.WAITS, waits),
    )


def _track(thread):
    rows = {
        "edges": [(2, 2), (5, 4), (9, 5), (20, 6), (90, 7), (300, 3), (310, trace_file.EXEC)],
        "samples": [(3, 1, 2, 0, MS), (6, 2, 7, 4, MS), (30, 3, 4, 0, MS)],
        "waits": [(7, MS, 2, 7, 0, 3), (80, 20 * MS, 3, 6, 0, 0)],
        "messages": [(6, thread % 2, 1 - thread % 2, 64, 7, 0), (8, 2, 1, 8, -1, -1)],
        "gauges": [(4, 0, 1.5), (40, 0, 2.5)],
    }
    named = {}
    for name, own in rows.items():
        named[name] = dict(
            zip(trace_file.COLUMNS[name], map(np.array, zip(*own, strict=True)), strict=True)
        )
        named[name]["time"] *= MS
    return trace_file.encode(thread, named)


@functools.cache
def trace():
    places = schema.table_of(trace_file.PLACES, [(1, 3, 1), (2, 4, 1), (3, 5, 1)])
    commit = trace_file.encode_commit(400 * MS, places, [("Heap", "bytes")])
    return trace_file.PREAMBLE + _track(2) + _track(3) + commit


@functools.cache
def recording():
    with tempfile.TemporaryDirectory() as folder:
        file = writer.Writer(Path(folder, "node.tsr"), _header())
        for record in _records():
            file.define(record)
        for frame, (module, _) in enumerate(_FRAMES, 1):
            file.add_row(
                "frames",
                (
                    frame,
                    module,
                    16 * frame,
                    frame == 5,
                    schema.frame_kind(_MODULES[module - 1].kind),
                ),
            )
        for table, rows, first in (("stacks", _STACKS, 1), ("contexts", _CONTEXTS, 3)):
            for number, row in enumerate(rows, first):
                file.add_row(table, (number, *row))
        for context in (4, 5, 8, 11):
            file.add_row("call_sites", (context, 2))
        file.write_slice(_slice(0, 200 * MS))
        file.write_slice(_slice(200 * MS, 400 * MS))
        names = {frame: scopes for frame, (_, scopes) in enumerate(_FRAMES, 1) if scopes}
        file.write_names(names, {2: [version1.sentence("it has no lines")]})
        # movsd, mulsd, movsd, add and jne, at the address of each frame in turn.
        loop = bytes.fromhex("f20f1004c6 f20f59c0 f20f1104c7 48ffc0 75ed")
        pieces = [
            (
                module,
                Piece(runs=((16 * frame, loop),), entry=b"", is_loop=True, producer="GNU C -g"),
            )
            for frame, (module, _) in enumerate(_FRAMES, 1)
        ]
        file.write_code(schema.HotCode(Processor("AuthenticAMD", ("avx2",), (1, 2)), pieces, 1))
        traced = schema.TraceStatus(30, 2, 1, len(trace()), "0-1", 390 * MS, "--max-size")
        counters = {"samples_lost": 1, "samples_paused": 2, "timers_abandoned": 1}
        status = schema.Status(
            counters, [SYNTHETIC(ranks=2, real_ranks=2)], [0], Note("advice"), "exit", 139
        )
        file.write_status(dataclasses.replace(status, trace=vars(traced)))
        file.close()
        return file.path.read_bytes()
