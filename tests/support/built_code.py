"""Writes a recording of real machine code with made-up samples, so that no run is needed."""

import os
from collections import Counter
from pathlib import Path

from support.headers import header_of
from tausample.analysis.code.samples import blocks_of
from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.instructions import Kind
from tausample.loaders.recording.loading import read_measurements
from tausample.pieces import Processor
from tausample.recording import schema, writer
from tausample.scopes import Scope
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.machine_code import x86_64_operations
from tausample.symbolize.names import hot_code, resolver

SECONDS = 10
CACHES = (32 << 10, 512 << 10, 16 << 20)
ZEN = Processor("AuthenticAMD", ("avx", "avx2", "fma"), CACHES)
_EACH = 100  # samples at an instruction


def loops_of(binary, names, function):
    """Yields each loop of a function and the functions cloned from it, with those around it."""
    for symbol in binary.symbols.containing(function):
        if symbol.name.partition(".")[0].rstrip("_") == function:
            extent = binary.function_at(symbol.address)
            nests = names.loops_in(extent)
            spans = nests.spans(extent.start, extent.end)
            for nest in {nest[-1]: nest for nest in nests.nests if nest}.values():
                yield extent, nest, spans[nest[-1]]


def every_loop(instructions):
    return True


def _samples(binary, names, functions, is_meant, in_outer_loops):
    """Samples lie evenly on the innermost loops, but for the calls that guard a square root."""
    found = Counter()
    for _, nest, spans in (each for name in functions for each in loops_of(binary, names, name)):
        code = [(binary.elf.bytes_at(start, end - start), start) for start, end in spans]
        own = [each for run in code for each in x86_64_operations.decode(*run, False)]
        has_root = any(each.kind == Kind.ROOT for each in own)
        count = in_outer_loops if nest[-1].inner else _EACH if is_meant(own) else 0
        for block in blocks_of(own):
            if not (has_root and any(each.kind == Kind.CALL for each in block)):
                found.update({each.address: count for each in block})
    return +found


def record(
    program,
    *functions,
    processor=ZEN,
    data_bytes=200 << 10,
    is_meant=every_loop,
    in_outer_loops=0,
    module=None,
    ranks=1,
    callee=None,
):
    """Writes a recording in which each rank spends SECONDS in the loops of these functions.

    `is_meant` gets the instructions of each innermost loop. `module` is the path to be recorded.
    Each rank has a file of its own. With `callee`, half of the time is in that function of libm.
    """
    with open(program, "rb") as file:
        binary = Binary(file.fileno(), str(program), DebugSearch())
        with resolver.opened(binary) as names:
            samples = _samples(binary, names, functions, is_meant, in_outer_loops)
            assert samples, f"{functions} have no such loop"
            scopes = names.resolve(samples)
            pieces = hot_code.pieces(binary, names, hot_code.Heat(samples, samples.total()))
    path, end = module or str(program), SECONDS * 10**9
    folder = Path(f"recording-{os.urandom(4).hex()}")
    folder.mkdir()
    for rank in range(ranks):
        out = writer.Writer(folder / f"node{rank}.tsr", header_of("app", architecture="x86_64"))
        out.define(schema.Module(1, schema.ModuleKind.FILE, path))
        as_rank = {"rank": rank, "rank_variable": "PMI_RANK", "mpi_since": 0}
        out.define(schema.Process(1, rank + 1, None, 0, [path], path, **as_rank))
        out.define(schema.Location(1, 1, rank + 1, "main", 0, end, end))
        rows, named = [], {}
        for id, (address, count) in enumerate(samples.items(), 1):
            out.add_row("frames", (id, 1, address, 0, schema.FrameKind.NATIVE))
            out.add_row("stacks", (id, 0, id))
            time, named[id] = end * count // samples.total(), scopes[address]
            rows.append((1, schema.ROOT_CONTEXT, id, schema.End.ROOT, 0, count, time))
        if callee:
            id = len(rows) + 1
            out.define(schema.Module(2, schema.ModuleKind.FILE, "/usr/lib/libm.so.6"))
            out.add_row("frames", (id, 2, 1, 0, schema.FrameKind.NATIVE))
            out.add_row("stacks", (id, 1, id))
            named[id] = [Scope("function", callee, None, 0)]
            rows.append((1, schema.ROOT_CONTEXT, id, schema.End.ROOT, 0, samples.total(), end))
            rows = [(*row[:-1], row[-1] // 2) for row in rows]
        timers = schema.table_of(schema.TIMER_TOTALS, [])
        out.write_slice(schema.Slice(0, end, schema.table_of(schema.SAMPLES, rows), timers))
        out.write_names(named)
        out.write_code(schema.HotCode(processor, [(1, each) for each in pieces], data_bytes))
        out.write_status(schema.Status(ended="the program ended", exit_status=0))
        out.close()
    return folder


def findings(program, *functions, **options):
    """Returns the findings of such a recording."""
    return diagnosis.findings(Case(read_measurements(record(program, *functions, **options))))
