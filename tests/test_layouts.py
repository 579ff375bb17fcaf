"""Python's copies of the C structures and constants, against the compiler's view of the headers."""

import ctypes
import subprocess

import numpy as np
from support import ROOT

from tausample.bpf import io_names, io_rows, layouts, signals
from tausample.recording import schema
from tausample.runtime import apis, trace
from tausample.runtime import layouts as arena
from tausample.symbolize.unwind import native

STRUCTURES = [
    ("ts_state", layouts.STATE), ("ts_sample", layouts.SAMPLE), ("ts_event", layouts.EVENT),
    ("ts_thread_event", layouts.THREAD_EVENT), ("ts_mapping", layouts.MAPPING),
    ("ts_space", layouts.SPACE), ("ts_hint_key", layouts.HINT_KEY), ("ts_row", layouts.ROW),
    ("ts_rule", layouts.RULE), ("ts_site", layouts.SITE), ("ts_timer_key", layouts.TIMER_KEY),
    ("ts_timer_row", layouts.TIMER_ROW), ("ts_rule", native.RULE), ("ts_row", native.ROW),
    ("ts_cfi_row", native.CFI_ROW), ("ts_cfi_entry", native.CFI_ENTRY),
    ("ts_region", native.REGION),
    ("ts_cfi_section", native.CfiSection), ("ts_cfi", native.Cfi), ("ts_cursor", native.Cursor),
    ("ts_hint", native.Hint), ("ts_walk", native.Walk), ("ts_slot", layouts.SLOT),
    ("ts_marker", layouts.MARKER), ("ts_slot", arena.SLOT), ("ts_frame", arena.FRAME),
    ("ts_total", arena.TOTAL), ("ts_entry", arena.ENTRY), ("ts_settings", arena.SETTINGS),
    ("ts_counts", arena.COUNTS), ("ts_toggle", arena.TOGGLE), ("ts_arena", arena.ARENA),
    ("ts_thread", layouts.THREAD), ("ts_cpu", layouts.CPU), ("ts_wait_row", layouts.WAIT_ROW),
    ("ts_row_counts", layouts.ROW_COUNTS), ("ts_sleeper", layouts.SLEEPER),
    ("ts_io_state", io_rows.STATE), ("ts_io_series", io_rows.SERIES), ("ts_io_key", io_rows.KEY),
    ("ts_io_row", io_rows.ROW), ("ts_io_name", io_names.NAME), ("ts_io_socket", io_names.SOCKET),
    ("ts_signal", signals.SIGNAL), ("ts_owner", layouts.OWNER), ("ts_process", layouts.PROCESS),
    ("ts_traced", layouts.TRACED), ("ts_cell", trace.CELL), ("ts_trace_block", trace.BLOCK),
    ("ts_trace", trace.TRACE),
]  # fmt: skip
OPEN_ENDED = [
    ("ts_text", layouts.TEXT, "text"),
    ("ts_chain", layouts.CHAIN, "frames"),
    ("ts_late_sample", layouts.LATE_SAMPLE, "stack"),
]
ENUMS = {
    "TS_": [*layouts.EventKind, *layouts.SiteFlag, *native.Saved],
    "TS_SAMPLE_": layouts.SampleKind,
    "TS_CLASS_": layouts.KernelClass,
    "TS_WAIT_": layouts.WaitReason,
    "TS_IO_": [*io_names.FixedName, *io_names.Kind],
    "TS_SIGNAL_": signals.SignalFlag,
    "TS_RULE_": native.RuleKind,
    "TS_REGION_": native.RegionState,
    "TS_END_": schema.End,
    "TS_KIND_": arena.Kind,
    "TS_FLAT_": arena.FlatState,
    "TS_ENTRY_": arena.EntryState,
    "TS_TRACE_": trace.Kind,
    "TS_DO_": apis.Action,
    "TS_IS_": apis.Report,
    "TS_HAS_": apis.Flag,
    "TS_ABI_": apis.Abi,
}
CONSTANTS = {
    layouts: (
        "MAX_FRAMES",
        "MAX_MAPPINGS",
        "MAX_COUNTERS",
        "MAX_WAIT_ROWS",
        "CPU_WORDS",
        "CLASS_SHIFT",
        "SCALE_BITS",
        "FIRST_REPORT",
    ),
    apis: ("RATE_BITS", "COORDINATE_BITS"),
    trace: ("TRACE_BLOCKS", "CELLS_IN_BLOCK", "TRACE_KIND_BITS"),
    io_rows: ("MAX_IO_ROWS", "MAX_IO_NAMES"),
    native: ("MAX_FRAMES", "MAX_HINTS", "GUESSED", "NEED_TABLE", "REGISTERS"),
    arena: (
        *("MAX_THREADS", "PAGES", "ROWS_IN_PAGE", "NAME_BYTES", "TOGGLES"),
        *("LOGS", "LOG_ENTRIES", "LOG_ROW_BITS", "INDEX_PAGE"),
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
    yield f"sizeof(struct ts_shape) == {apis.SHAPE_BYTES}"
    for offset, field in enumerate(("action", "report", "unit", *apis.POSITIONS), 2):
        yield f"offsetof(struct ts_shape, {field}) == {offset}"
    yield f"TS_FP == {native.FRAME_POINTER} && TS_SP == {native.STACK_POINTER}"
    for element in ("ts_row", "ts_rule", "ts_site", "ts_timer_row"):
        yield f"sizeof(struct {element}) % 8 == 0"  # or a BPF array would pad it


def test_layouts_match_the_headers():
    headers = ("bpf/programs/records.h", "symbolize/unwind/cfi.h", "symbolize/unwind/walk.h")
    headers += ("runtime/arena.h", "bpf/programs/io_records.h", "bpf/programs/signal_records.h")
    headers += ("runtime/trace.h",)
    lines = [
        "#include <stddef.h>",
        *(f'#include "{ROOT}/tausample/{header}"' for header in headers),
    ]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["gcc", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
