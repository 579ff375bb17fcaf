"""What fuzzing has found, and each limit on input. Every chunk here has a good checksum."""

import math
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fuzz import mutations, seed_recording, texts
from fuzz.profiles import OF_TRACES, lay_out, run
from support.tau_support import paths_of, write_profile

import tausample as library
from tausample.errors import TausampleError
from tausample.recording import checks, chunks, reader, schema

pytestmark = pytest.mark.usefixtures("folder")


def changed(data, kind, change):
    """`change` gets the document and the tables of each such chunk, side by side."""
    parts = [data[: len(chunks.PREAMBLE)]]
    for _, chunk in chunks.intact(data, 0):
        document, named = chunk.decode()
        named = {name: {k: column.copy() for k, column in t.items()} for name, t in named.items()}
        if chunk.kind == kind:
            change(document, named)
        parts.append(chunks.encode(chunk.kind, document, **named))
    return b"".join(parts)


def setting(place, value):
    """`place` leads into the document, or else to a table's column."""
    *steps, last = (int(step) if step.isdecimal() else step for step in place.split())

    def change(document, named):
        if steps[:1] and steps[0] in named:
            column = named[steps[0]][last] = named[steps[0]][last].astype(type(value))
            column[-1] = value
            return
        if not steps or steps[0] in document:
            for step in steps:
                document = document[step]
            document[last] = value

    return change


def with_value(kind, place, value):
    recording = changed(seed_recording.recording(), kind.encode(), setting(place, value))
    lay_out({"node.tsr": recording, "node.tst": seed_recording.trace()})


def with_chunks(*raws):
    lay_out({"node.tsr": seed_recording.recording() + b"".join(raws)})


def peak_memory_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "kind, place, value",
    [
        ("HEAD", "machine", "text"),
        ("HEAD", "command", [1]),
        ("HEAD", "started", math.nan),
        ("HEAD", "started", 1e18),
        ("HEAD", "started", -1e9),
        ("HEAD", "counters", []),
        ("HEAD", "metrics", {"page-faults": [[1, 0, 0]]}),
        ("HEAD", "presentation resolution", "word"),
        ("STAT", "counters", []),
        ("STAT", "notes", [0.5]),
        ("STAT", "trace bytes", None),
        ("DEFS", "processes 1 rank_variable", []),
        ("DEFS", "processes 1 probed_since", [[1, {}]]),
        ("DEFS", "locations 1 allowed_cpus", "0-999999999"),
        ("DEFS", "locations 1 kind", "fibre"),
        ("DEFS", "events 0 attributes", {"peer": [1]}),
        ("DEFS", "modules 0 path", "a\0b"),
        ("DEFS", "modules 0 build_id", "../.."),
        ("DEFS", "modules 0 modified", 10**400),
        ("DEFS", "timers 0 unreturned", None),
        ("DEFS", "contexts parent", 11),
        ("DEFS", "stacks id", (1 << 32) - 1),
        ("NAME", "scopes kind", 2),
        ("NAME", "problems", [[1, 2]]),
        ("SLCE", "end", 1 << 64),
        ("SLCE", "samples count", -(10**9)),
        ("SLCE", "events count", 0),
        ("SLCE", "events sum", math.nan),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_no_collector_writes_counts_as_damage(kind, place, value):
    with_value(kind, place, value)
    assert "is damaged" in run("info") and "is damaged" in run("report")


def test_a_bad_record_or_row_costs_only_itself():
    with_value("DEFS", "locations 1 start", "soon")
    (file,) = reader.read("in")
    assert list(file.threads) == [1, 3, 4] and len(file.stacks) == 9 and len(file.timers) == 6
    with_value("SLCE", "events sum", math.inf)
    (file,) = reader.read("in")
    assert file.whole("events")["event"].tolist() == [*range(1, 10)] * 2


def test_slices_with_other_counters_count_as_damage():
    empty = (schema.table_of(columns, []) for columns in (schema.SAMPLES, schema.TIMER_TOTALS))
    named = dict(zip(("samples", "timers"), empty, strict=True))
    with_chunks(chunks.encode(chunks.SLICE, {"start": 0, "end": 1}, **named))
    assert "is damaged" in run("report")


@pytest.mark.parametrize(
    "kind, place, value, command, words",
    [
        ("STAT", "trace", {}, "info", "0 events"),
        ("STAT", "estimated_counters", [7, 0], "info", "page-faults: scaled"),
        ("DEFS", "locations 1 allowed_cpus", "3-1", "info", "4 threads"),
        ("DEFS", "locations 1 name", "a\udcff\ud800", "report", "mean of 2 ranks"),
        ("DEFS", "events 0 id", (1 << 32) - 1, "info", "in 4 allocations"),
        ("DEFS", "processes 2 rank", 999_999_999, "report --view kernel", "999999999"),
    ],
    ids=ascii,
)
def test_odd_values_that_may_be_true_are_used(kind, place, value, command, words):
    with_value(kind, place, value)
    assert words in (shown := run(command)) and "damaged" not in shown
    assert peak_memory_of(lambda: run(command)) < 10 << 20


def test_a_setting_that_is_not_utf_8_is_shown_and_a_path_still_opens():
    with_value("HEAD", "metadata", {"path": "caf\udce9"})
    assert "caf\\xe9" in library.load("in").metadata["value"].tolist()
    with_value("DEFS", "modules 0 path", "caf\udce9")
    assert reader.read("in")[0].modules[1].path == "caf\udce9"


def test_a_recording_with_no_thread_yet_is_refused_only_in_taus_formats():
    (_, header), *_ = chunks.intact(seed_recording.recording(), 0)
    lay_out({"node.tsr": chunks.PREAMBLE + header.raw})
    assert "wrote" in run("export --format csv -o out/csv")
    with pytest.raises(TausampleError, match="no thread to export"):
        run("export --format tau -o out/tau")


def test_messages_keep_their_arrows_where_no_call_is_timed():
    def rename(document, named):
        for timer in document.get("timers", ()):
            timer["group"] = "manual"

    trace = changed(
        seed_recording.trace(), b"EVNT", lambda d, _: d.update(start=d["start"] + d["thread"])
    )
    lay_out({"node.tsr": changed(seed_recording.recording(), b"DEFS", rename), "node.tst": trace})
    run("export --format chrome -o out/trace.json")
    assert Path("out/trace.json").read_text().count('"bind_id":"0x1"') == 2


@pytest.mark.parametrize(
    "kind, place, value",
    [("EVNT", "messages kind", 4), ("EVNT", "gauges gauge", -3), ("CALL", "start", 1 << 70)],
)
def test_a_trace_with_such_a_value_says_what_it_lost(kind, place, value):
    def change(document, named):
        if document["thread"] == 2:
            setting(place, value)(document, named)

    trace = changed(seed_recording.trace(), kind.encode(), change)
    lay_out({"node.tsr": seed_recording.recording(), "node.tst": trace})
    assert "bytes are unreadable" in run(OF_TRACES[0])


def test_deeply_nested_json_counts_as_damage():
    with_chunks(mutations.with_text(chunks.STATUS, "[" * 100_000))
    assert "is damaged" in run("info")


def test_false_markers_cost_linear_time(monkeypatch):
    data, checked = struct.pack("<4s4sII", b"\x89TSC", b"SLCE", 30_000, 0) * 4000, []
    monkeypatch.setattr(chunks.zlib, "crc32", lambda part, start=0: checked.append(len(part)))
    assert not list(chunks.intact(data, 0)) and 0 < sum(checked) < 40 * len(data)


@pytest.mark.parametrize("suffix", [".tsr", ".tst"])
def test_a_decompression_bomb_is_refused_before_it_is_unpacked(suffix, monkeypatch):
    monkeypatch.setattr(chunks, "_FREE_BYTES", 32 << 20)  # a gigabyte takes long to pack
    files = {"node.tsr": seed_recording.recording(), "node.tst": seed_recording.trace()}
    zeros = {"time": np.zeros(6 << 20, np.int64)}
    files["node" + suffix] += chunks.encode(b"EVNT", {"thread": 2, "start": 0}, edges=zeros)
    lay_out(files)

    def export():
        with pytest.raises(TausampleError, match=f"{suffix} would unpack to over 256 times"):
            run(OF_TRACES[2])

    export()  # it imports what it needs
    assert peak_memory_of(export) < 10 << 20


@pytest.mark.parametrize(
    "table, most", [("stacks", checks.MOST_FRAMES), ("contexts", checks.MOST_TIMERS)]
)
def test_call_paths_are_read_up_to_their_limit(table, most):
    def with_chain(length):
        rows = [(100 + level, level and 99 + level, 1) for level in range(length)]
        named = {table: schema.table_of(schema.DEFINED_TABLES[table], rows)}
        with_chunks(chunks.encode(chunks.DEFINITIONS, {}, **named))

    with_chain(most)
    assert "damaged" not in run("info")
    with_chain(most + 1)
    with pytest.raises(TausampleError, match=f"the limit is {most:,}"):
        run("info")


def test_inlined_calls_count_towards_a_limit_too():
    rows = [(2, int(level > 0), 0, 0, 0, -1) for level in range(checks.MOST_LEVELS)]
    scopes = schema.table_of(schema.SCOPES, rows)
    with_chunks(chunks.encode(chunks.NAMES, {"strings": [None], "problems": []}, scopes=scopes))
    with pytest.raises(TausampleError, match="functions and loops; the limit is 20,000"):
        run("info")


def tau_rows(*names):
    return write_profile("tau", [(name, 1, 1, 1, 1) for name in names])


def test_taus_profiles_are_refused_past_their_limits():
    with pytest.raises(TausampleError, match="over 5,000 timers"):
        library.load(tau_rows(" => ".join("a" * 5001)))
    path = tau_rows("a")
    path.write_text(path.read_text().replace("1 templated", "2000001 templated"))
    with pytest.raises(TausampleError, match="line 1: there are over 2,000,000 rows"):
        library.load(path)


@pytest.mark.timeout(60)
def test_taus_profiles_take_no_quadratic_time():
    names = [name for n in range(5000) for name in (f"f{n} => hub", f"hub => g{n}")]
    paths = paths_of(library.load(tau_rows(*names)))
    assert (".TAU application", "any hub", "g7") in paths.values()
    assert len(library.load(tau_rows("f [{" + "} {1" * 60_000)).nodes) == 2


@pytest.mark.parametrize(
    "function, make, most, words",
    [
        (
            texts.select,
            lambda n: f"BEGIN_INCLUDE_LIST\na{' ' * (n - 2)}b\nEND_INCLUDE_LIST",
            8192,
            "8,192 characters",
        ),
        (texts.select, lambda n: "BEGIN_X\n" + "a\n" * (n - 2) + "END_X", 100_000, "100,000 lines"),
        (texts.tau_conf, lambda n: "TAU_METADATA=a=".ljust(n, "b"), 8192, "8,192 characters"),
        (texts.tau_conf, lambda n: "TAU_TRACE=0\n" * n, 1000, "1,000 lines"),
        (texts.expression, "TIME".rjust, 500, "500 characters"),
        (texts.layout, lambda n: "BEGIN_VIZ\nx=1\ny=1\nz=1\nEND_VIZ\n" * n, 100, "100 layouts"),
        (texts.site_policy, lambda n: f"groups = [{n}]", (1 << 32) - 1, r"groups\[0]"),
    ],
)
def test_users_files_are_read_up_to_their_limits(function, make, most, words):
    function(make(most).encode())
    with pytest.raises(TausampleError, match=words):
        function(make(most + 1).encode())
