"""The seeds of `make fuzz`, and properties that hold for any input."""

import random
from pathlib import Path

import numpy as np
import pytest
from fuzz import mutations, profiles, seed_recording, unwind_data

from tausample.exporters.viewer import layouts
from tausample.profile import derived
from tausample.recording import chunks, reader, schema, trace_file

pytestmark = pytest.mark.usefixtures("folder")


def test_the_seeds_reach_what_they_are_meant_to():
    profiles.lay_out({"node.tsr": seed_recording.recording(), "node.tst": seed_recording.trace()})
    assert "damaged" not in profiles.run("info") + profiles.run(profiles.OF_TRACES[0])
    for seed in unwind_data.seeds():
        assert len(unwind_data.table_of(seed).entry_starts) >= 2


def test_a_chunk_gives_back_what_was_put_in():
    chance = np.random.default_rng(1)
    for rows in (0, 1, 7, 999, 1000, 3000):
        table = {
            kind: np.frombuffer(chance.bytes(rows * int(kind[1])), kind)
            for kind in ("u1", "u2", "u4", "u8", "i8", "f8")
        }
        table["small"] = table["u1"].astype(np.int64)
        document = {"texts": ["é\0\n", "\U0001f600", "\\ud800"], "numbers": [-(1 << 63), 0.1, None]}
        ((_, chunk),) = chunks.intact(chunks.encode(b"TEST", document, one=table, none={}), 0)
        found, named = chunk.decode()
        assert found == chunk.document() == document and named["none"] == {}
        assert {name: (each.dtype, each.tobytes()) for name, each in named["one"].items()} == {
            name: (each.dtype, each.tobytes()) for name, each in table.items()
        }


def test_damage_anywhere_spares_the_chunks_that_it_does_not_touch():
    data, chance = seed_recording.recording(), random.Random(2)
    whole = [chunk for _, chunk in chunks.intact(data, 0)]
    for _ in range(500):
        damaged = mutations.of_bytes(data, chance)
        found = [chunk for _, chunk in chunks.intact(damaged, 0)]
        assert found == [chunk for chunk in whole if chunk.raw in damaged]


def test_a_cut_trace_gives_what_was_committed_before():
    data, path = trace_file.PREAMBLE, Path("cut.tst")
    places, ends = {name: np.zeros(0, kind) for name, kind in trace_file.PLACES.items()}, []
    for step in range(3):
        edges = {"time": np.array([10 * step, 10 * step + 5]), "edge": np.array([2, 3])}
        data += trace_file.encode(1, {"edges": edges})
        data += trace_file.encode_commit(10 * step + 10, places, [])
        ends.append(len(data))
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        trace, commits = trace_file.TraceFile(path), sum(end <= size for end in ends)
        assert trace.until == 10 * commits
        assert trace.edges(1, 0, 99)["time"].tolist() == list(range(0, 10 * commits, 5))


def arithmetic(chance, depth=4):
    if not depth or chance.random() < 0.2:
        return chance.choice(["rank", "2", "0.5", "7e1"])
    form = chance.choice(
        ["{} + {}", "{} - {}", "{} * {}", "{} / 4 * {}", "-({}) - {}", "({}) * ({})"]
    )
    return form.format(arithmetic(chance, depth - 1), arithmetic(chance, depth - 1))


def value_of_steps(steps, rank):
    stack = []
    for kind, what, *_ in steps:
        if kind != "call":
            stack.append(rank if kind == "variable" else what)
        elif what == "negate":
            stack[-1] *= -1
        else:
            left, right = stack[-2:]
            stack[-2:] = [eval(f"({left!r}) {what} ({right!r})")]
    return stack


def test_layouts_and_derived_columns_calculate_as_python_does():
    chance = random.Random(3)
    for text in (arithmetic(chance) for _ in range(200)):
        expected = pytest.approx([eval(text, {"rank": 3.0})])
        (layout,) = layouts.parse(["BEGIN_VIZ", f"x={text}", "y=0", "z=0", "END_VIZ"], "file")
        assert value_of_steps(layout.assignments[0][1], 3.0) == expected
        values = {"TIME": np.ones(1), "rank": np.array([3])}
        assert derived.parse(text, ["rank"]).of(values).tolist() == expected


@pytest.mark.parametrize("extreme", [0, 255, 256, 65536, 1 << 32, (1 << 63) - 1, -1])
def test_a_slices_long_columns_are_read_as_they_were_written(extreme):
    rows = {name: schema.table_of(columns, []) for name, columns in schema.SLICE_TABLES.items()}
    rows["timers"] = schema.table_of(
        schema.TIMER_TOTALS, [(1, 2, 3, 0)] * 1500 + [(1, 2, 3, extreme)]
    )
    ((_, chunk),) = chunks.intact(chunks.encode(chunks.SLICE, {"start": 0, "end": 1}, **rows), 0)
    assert chunk.decode()[1]["timers"]["context"].itemsize == 1
    found = reader.decode_slice(*chunk.decode()).timers
    assert {name: (each.dtype, each.tolist()) for name, each in found.items()} == {
        name: (each.dtype, each.tolist()) for name, each in rows["timers"].items()
    }
