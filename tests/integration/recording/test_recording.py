"""The file format: damage, versions and merging."""

import random
import shutil
import struct
from pathlib import Path

import pytest
from support import Recording, tausample

import tausample as library
from tausample.loaders.summary.summary import summarize
from tausample.recording import chunks, reader, schema, writer


@pytest.fixture
def copy(hybrid, folder):
    (file,) = Path(shutil.copytree(hybrid, "copy")).iterdir()
    return file


def boundaries(file):
    ends = [len(chunks.PREAMBLE)]
    for chunk in chunks.ChunkFile(file):
        ends.append(ends[-1] + len(chunk.raw))
    return ends


def test_a_file_cut_anywhere_gives_all_that_came_before(copy):
    data, ends = copy.read_bytes(), boundaries(copy)
    kinds = [chunk.kind for chunk in chunks.ChunkFile(copy)]
    for size in [*range(ends[2]), *random.Random(1).sample(range(len(data)), 200)]:
        copy.write_bytes(data[:size])
        if size < ends[1]:
            with pytest.raises(library.TausampleError, match="empty, damaged"):
                reader.read(copy.parent)
            continue
        (file,) = reader.read(copy.parent)
        whole = sum(end <= size for end in ends[1:])
        assert len(file.slices) == kinds[:whole].count(chunks.SLICE)
        assert file.damaged_bytes == size - ends[whole]


def test_a_recording_without_its_end_is_named_when_opened(copy):
    data, ends = copy.read_bytes(), boundaries(copy)
    kinds = [chunk.kind for chunk in chunks.ChunkFile(copy)]
    last_slice = len(kinds) - 1 - kinds[::-1].index(chunks.SLICE)
    # The same samples, with the names that were stored for them.
    copy.write_bytes(data[: ends[last_slice]] + data[ends[last_slice + 1] :])
    named = Recording(copy.parent).through("step")
    copy.write_bytes(data[: ends[last_slice] + 5])
    assert named and Recording(copy.parent).through("step") == named
    assert "damaged or cut short" in tausample("report", copy.parent).stderr


def test_a_flipped_bit_costs_one_chunk(copy):
    data, ends, chance = copy.read_bytes(), boundaries(copy), random.Random(2)
    kinds = [chunk.kind for chunk in chunks.ChunkFile(copy)]
    chosen = {kinds.index(kind) for kind in kinds} | {
        len(kinds) - 1,
        *chance.sample(range(len(kinds)), 8),
    }
    for index in chosen:
        damaged = bytearray(data)
        damaged[chance.randrange(ends[index], ends[index + 1])] ^= 1 << chance.randrange(8)
        copy.write_bytes(damaged)
        assert [chunk.kind for chunk in chunks.ChunkFile(copy)] == kinds[:index] + kinds[
            index + 1 :
        ]
        profile = library.load(copy.parent)
        assert "damaged" in profile.warnings[0] and len(profile.values) and len(profile.nodes)
        assert summarize(copy.parent).samples.taken > 0


def test_a_newer_format_is_refused(copy):
    version = struct.pack("<II", schema.VERSION + 1, ~(schema.VERSION + 1) & 0xFFFFFFFF)
    copy.write_bytes(chunks.MAGIC + version + copy.read_bytes()[16:])
    assert "Upgrade tausample" in tausample("report", copy.parent, status=2).stderr


def test_unknown_chunks_and_stray_files_are_skipped(copy, hybrid):
    copy.write_bytes(copy.read_bytes() + chunks.encode(b"NEXT", {"a": 1}))
    copy.with_name("._" + copy.name).write_text("from a Mac")
    copy.with_name("notes.txt").write_text("mine")
    assert tausample("report", copy.parent).stdout == tausample("report", hybrid).stdout
    assert not library.load(copy.parent).warnings


def test_twelve_hours_stay_small_and_keep_a_time_axis(folder):
    header = schema.Header("host", 0, "0", "bpf", ["app"], None, 1000, [], [], {})
    file, second, length = writer.Writer(folder / "host.tsr", header), 10**9, 12 * 3600
    file.define(schema.Process(1, 10, None, 0))
    file.define(schema.Location(1, 1, 10, "app", 0))
    largest, step = 0, 8
    for start in range(0, length, step):
        phase = start * 4 // length
        rows = [(1, 0, 100 * phase + stack, 0, 0, 3, 3000) for stack in range(50)]
        totals = schema.table_of(schema.TIMER_TOTALS, [(1, 6, 2, second)])
        samples = schema.table_of(schema.SAMPLES, rows)
        file.write_slice(schema.Slice(start * second, (start + step) * second, samples, totals))
        largest = max(largest, file.path.stat().st_size)
    file.close()
    (read,) = reader.read(folder)
    assert largest < 100_000 and [path.name for path in folder.iterdir()] == ["host.tsr"]
    assert writer.KEPT_SLICES // 2 <= len(read.slices) <= writer.KEPT_SLICES
    assert [piece.start for piece in read.slices[1:]] == [piece.end for piece in read.slices[:-1]]
    assert read.whole("samples")["count"].sum() == 150 * length // step
    assert read.whole("timers")["calls"].sum() == 2 * length // step
    assert (
        read.slices[0].samples["stack"].max() < 100 <= 300 <= read.slices[-1].samples["stack"].min()
    )
