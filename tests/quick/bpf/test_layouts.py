"""Python's copies of the C structures and constants, against the compiler's view of the headers."""

import ctypes
import subprocess

import numpy as np
from support import ROOT

from tausample.backend import events, records
from tausample.bpf import layouts, signals
from tausample.bpf.io import feature as io_feature
from tausample.bpf.io import file_names
from tausample.bpf.python import decoder as python_decoder
from tausample.bpf.python import layouts as python_layouts
from tausample.catalog import messages
from tausample.recording import schema
from tausample.runtime import apis, counters, python
from tausample.runtime import io as io_runtime
from tausample.runtime.counters import reader as counts
from tausample.runtime.heap import LETTER
from tausample.runtime.heap import reader as heap
from tausample.runtime.io import reader as io
from tausample.runtime.python import reader as python_lines
from tausample.runtime.reader import layouts as arena
from tausample.runtime.reader import trace
from tausample.runtime.waiting import reader as waiting
from tausample.sampler.backends.perf import python_reader, reader
from tausample.symbolize.python.stacks import UNKNOWN_KEY
from tausample.symbolize.unwind import native
from tausample.text import socket_names

STRUCTURES = [
    ("ts_state", layouts.STATE), ("ts_sample", records.SAMPLE), ("ts_event", layouts.EVENT),
    ("ts_thread_event", layouts.THREAD_EVENT), ("ts_mapping", layouts.MAPPING),
    ("ts_space", layouts.SPACE), ("ts_hint_key", layouts.HINT_KEY), ("ts_row", layouts.ROW),
    ("ts_rule", layouts.RULE),
    ("ts_probe_point", layouts.SITE), ("ts_timer_key", layouts.TIMER_KEY),
    ("ts_timer_row", layouts.TIMER_ROW), ("ts_rule", native.RULE), ("ts_row", native.ROW),
    ("ts_cfi_row", native.CFI_ROW), ("ts_cfi_entry", native.CFI_ENTRY),
    ("ts_region", native.REGION),
    ("ts_cfi_section", native.CfiSection), ("ts_cfi", native.Cfi), ("ts_cursor", native.Cursor),
    ("ts_hint", native.Hint), ("ts_walk", native.Walk), ("ts_slot", layouts.SLOT),
    ("ts_marker", records.MARKER), ("ts_slot", arena.SLOT), ("ts_frame", arena.FRAME),
    ("ts_total", arena.TOTAL), ("ts_entry", arena.ENTRY), ("ts_settings", arena.SETTINGS),
    ("ts_counts", arena.COUNTS), ("ts_toggle", arena.TOGGLE), ("ts_arena", arena.ARENA),
    ("ts_thread", layouts.THREAD), ("ts_cpu", layouts.CPU), ("ts_wait_row", layouts.WAIT_ROW),
    ("ts_row_counts", layouts.ROW_COUNTS), ("ts_sleeper", layouts.SLEEPER),
    ("ts_io_state", io_feature.STATE), ("ts_io_series", io_feature.SERIES),
    ("ts_io_key", io_feature.KEY), ("ts_io_row", io_feature.ROW),
    ("ts_io_name", file_names.NAME), ("ts_io_socket", socket_names.FACTS),
    ("ts_signal", signals.SIGNAL), ("ts_owner", layouts.OWNER), ("ts_process", layouts.PROCESS),
    ("ts_traced", records.TRACED), ("ts_cell", trace.CELL), ("ts_trace_block", trace.BLOCK),
    ("ts_trace", trace.TRACE), ("ts_section", arena.SECTION),
    ("ts_counter", counts.COUNTER), ("ts_span", counts.SPAN),
    ("ts_thread_counts", counts.THREAD_COUNTS), ("ts_counter_section", counts.SECTION),
]  # fmt: skip
OPEN_ENDED = [
    ("ts_text", layouts.TEXT, "text"),
    ("ts_chain", layouts.CHAIN, "frames"),
    ("ts_stack_copy_sample", layouts.STACK_COPY_SAMPLE, "stack"),
]
ENUMS = {
    "TS_": [*layouts.EventKind, *layouts.SiteFlag, *native.Saved],
    "TS_SAMPLE_": records.SampleKind,
    "TS_CLASS_": layouts.KernelClass,
    "TS_WAIT_": layouts.WaitReason,
    "TS_IO_": [*file_names.FixedName, *file_names.Kind],
    "TS_SIGNAL_": events.SignalFlag,
    "TS_RULE_": native.RuleKind,
    "TS_REGION_": native.RegionState,
    "TS_END_": schema.End,
    "TS_KIND_": arena.Kind,
    "TS_FLAT_": arena.FlatState,
    "TS_ENTRY_": arena.EntryState,
    "TS_TRACE_": trace.Kind,
    "TS_COUNTER_": counts.Kind,
    "TS_DO_": apis.Action,
    "TS_IS_": apis.Report,
    "TS_HAS_": apis.Flag,
    "TS_ABI_": apis.Abi,
}
CONSTANTS = {
    layouts: (
        "MAX_FRAMES",
        "MAX_MAPPINGS",
        "MAX_WAIT_ROWS",
        "CPU_WORDS",
        "CLASS_SHIFT",
        "SCALE_BITS",
        "FIRST_REPORT",
    ),
    records: ("MAX_COUNTERS",),
    apis: ("RATE_BITS", "COORDINATE_BITS"),
    messages: ("PEER_OF_OTHER_JOB", "PEER_RANK_BITS"),
    trace: ("TRACE_BLOCKS", "CELLS_IN_BLOCK", "TRACE_KIND_BITS"),
    io_feature: ("MAX_IO_ROWS", "MAX_IO_NAMES"),
    native: ("MAX_FRAMES", "MAX_HINTS", "GUESSED", "NEED_TABLE", "REGISTERS"),
    arena: (
        *("MAX_THREADS", "PAGES", "ROWS_IN_PAGE", "NAME_BYTES", "TOGGLES"),
        *("LOG_ENTRIES", "LOG_ROW_BITS", "INDEX_PAGE", "MAX_SECTIONS"),
    ),
    schema: ("ROOT_CONTEXT", "OVERFLOW_CONTEXT"),
}


def fields_of(layout):
    if isinstance(layout, np.dtype):
        return [(name, at, kind.itemsize) for name, (kind, at) in (layout.fields or {}).items()]
    return [
        (name, getattr(layout, name).offset, ctypes.sizeof(kind)) for name, kind in layout._fields_
    ]


def claims():
    for name, layout, *last in STRUCTURES + OPEN_ENDED:
        size = layout.itemsize if isinstance(layout, np.dtype) else ctypes.sizeof(layout)
        yield (
            f"offsetof(struct {name}, {last[0]}) == {size}"
            if last
            else f"sizeof(struct {name}) == {size}"
        )
        for field, offset, size in fields_of(layout):
            yield f"offsetof(struct {name}, {field}) == {offset}"
            yield f"sizeof(((struct {name} *)0)->{field}) == {size}"
    for prefix, members in ENUMS.items():
        yield from (f"{prefix}{member.name} == {member.value}" for member in members)
    for module, names in CONSTANTS.items():
        yield from (f"TS_{name} == {getattr(module, name)}ULL" for name in names)
    yield f"TS_TRACE_SECTION == {ord(trace.SECTION)}"
    yield f"TS_COUNTERS == {ord(counters.LETTER)}"
    yield f"sizeof(struct ts_shape) == {apis.SHAPE_BYTES}"
    for offset, field in enumerate(("action", "report", "unit", *apis.POSITIONS), 2):
        yield f"offsetof(struct ts_shape, {field}) == {offset}"
    yield f"TS_FP == {native.FRAME_POINTER} && TS_SP == {native.STACK_POINTER}"
    for element in ("ts_row", "ts_rule", "ts_probe_point", "ts_timer_row"):
        yield f"sizeof(struct {element}) % 8 == 0"  # or a BPF array would pad it


def test_layouts_match_the_headers():
    headers = ("bpf/programs/records.h", "symbolize/unwind/cfi.h", "symbolize/unwind/walk.h")
    headers += ("runtime/abi/arena.h", "bpf/programs/io/records.h", "bpf/programs/signal_records.h")
    headers += ("runtime/abi/trace.h", "runtime/counters/layout.h")
    lines = [
        "#include <stddef.h>",
        *(f'#include "{ROOT}/tausample/{header}"' for header in headers),
    ]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["gcc", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_perf_readers_layouts_match_their_headers():
    structures = {
        "ts_perf_sample": reader.SAMPLE,
        "ts_followed": reader.FOLLOWED,
        "ts_overflow": reader.OVERFLOW,
        "ts_role": reader.NativeRole,
        "ts_following": reader.NativeFollowing,
        "ts_taken": reader.NativeTaken,
        "ts_buffer": native.Buffer,
        "ts_copy": native.Copy,
        "ts_space": native.Space,
        "ts_walked": native.WALKED,
        "ts_interpreter_code": native.InterpreterCode,
        "ts_python_sample": python_reader.SAMPLE,
        "ts_python_pair": python_reader.PAIR,
        "ts_python_counts": python_reader.Counts,
        "ts_python_news": python_reader.NativeNews,
    }
    claims = [f"TS_{kind.name}_RING == {kind.value}" for kind in reader.RingKind]
    claims += [f"TS_{end.name} == {end.value}" for end in reader.Unwalked]
    claims += [f"TS_COPIED == {records.COPIED}", f"TS_MOST_ROLES == {reader.MOST_ROLES}"]
    claims += [f"TS_PYTHON_FAULTS == {records.PerfSampleKind.FAULTS.value}"]
    claims += [f"TS_PYTHON_UNKNOWN_KEY == {UNKNOWN_KEY}"]
    claims += [f"TS_NEED_RULE == {native.NEED_RULE}", f"TS_NEED_TABLE == {native.NEED_TABLE}"]
    for name, layout in structures.items():
        size = layout.itemsize if isinstance(layout, np.dtype) else ctypes.sizeof(layout)
        claims.append(f"sizeof(struct {name}) == {size}")
        fields = fields_of(layout)
        claims += [f"__builtin_offsetof(struct {name}, {f}) == {at}" for f, at, _ in fields]
    lines = [f'#include "{ROOT}/tausample/sampler/backends/perf/reader/reader.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = ["gcc", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_layouts_of_python_frames_match_their_header():
    event = layouts.EVENT.itemsize
    claims = [
        f"sizeof(struct ts_python_interpreter) == {python_layouts.INTERPRETER_BYTES}",
        f"sizeof(struct ts_python_image) == {python_layouts.IMAGE.itemsize}",
        f"sizeof(struct ts_python_program) == {python_layouts.PROGRAM.itemsize}",
        f"offsetof(struct ts_python_chain, frames) == {event + python_decoder.CHAIN.size}",
        f"sizeof(struct ts_joined_chain) == {event + python_decoder.JOINED.size}",
        f"sizeof(struct ts_python_site) == {event + python_decoder.SITE.size}",
        f"offsetof(struct ts_description_piece, bytes) == {event + python_decoder.PIECE.size}",
        f"TS_PYTHON_SITE_BIT == {records.PYTHON_SITE_BIT}ULL",
    ]
    lines = ["#include <stddef.h>", f'#include "{ROOT}/tausample/bpf/programs/python/records.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = ["gcc", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_feature(folder, claims, structures):
    """Checks claims and structures against the layout.h of one of the runtime's features."""
    for name, layout in structures.items():
        claims.append(f"sizeof(struct {name}) == {layout.itemsize}")
        fields = fields_of(layout)
        claims += [f"__builtin_offsetof(struct {name}, {f}) == {at}" for f, at, _ in fields]
    text = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    header = ROOT / "tausample/runtime" / folder / "layout.h"
    command = ["gcc", "-fsyntax-only", "-include", header, "-x", "c", "-"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_heaps_layouts_match_their_header():
    claims = [f"TS_MEMORY_{value.name} == {value.value}" for value in heap.Value]
    claims.append(f"TS_HEAP == {ord(LETTER)}")
    for name in ("SITE_BITS", "LONGEST_PATH", "MARK_SHIFT", "CUT_FRAME", "TABLE_BITS"):
        claims.append(f"TS_{name} == {getattr(heap, name)}")
    structures = {"ts_heap": heap.HEAP, "ts_heap_site": heap.SITE}
    structures |= {"ts_shard": heap.SHARD, "ts_block": heap.BLOCK}
    check_feature("heap", claims, structures)


def test_the_layouts_of_waiting_match_their_header():
    claims = [f"TS_AWAITED_{each.name} == {each.value}" for each in schema.Awaited]
    claims.append(f"TS_WAITING == {ord(waiting.LETTER)}")
    claims.append(f"TS_AWAITED_SHIFT == {waiting.AWAITED_SHIFT}")
    structures = {"ts_logged_call": waiting.LOGGED_CALL, "ts_call_log": waiting.CALL_LOG}
    check_feature("waiting", claims, structures)


def test_the_layouts_of_python_lines_match_their_header():
    claims = [f"TS_PYTHON_LINES == {ord(python.LETTER)}", f"TS_LINE_BIT == {python.LINE_BIT}"]
    claims.append(f"TS_INSTRUCTION_BITS == {python_lines.INSTRUCTION_BITS}")
    for field in ("is_library", "description"):
        word = getattr(python_lines, f"{field.upper()}_WORD")
        claims.append(f"__builtin_offsetof(struct ts_code_record, {field}) == {8 * word}")
    structures = {"ts_python_lines": python_lines.SECTION, "ts_code_range": python_lines.CODE_RANGE}
    check_feature("python", claims, structures)


def test_the_layouts_of_io_in_the_runtime_match_their_header():
    claims = [f"TS_IO_{each.name} == {each.value}" for each in io.Quantity]
    claims += [f"TS_IO == {ord(io_runtime.LETTER)}", f"TS_IO_WRITE == {io.WRITE_BIT}"]
    claims.append(f"TS_IO_RATE_SHIFT == {io.RATE_SHIFT}")
    check_feature("io", claims, {"ts_io_counts": io.COUNTS, "ts_io_entry": io.ENTRY})
