"""Version 1 reads as version 2. test_compatibility.py holds its figures to what they were."""

import shutil

import pytest
from support import RECORDINGS

import tausample as library
from tausample.catalog import io, messages
from tausample.catalog.synthetic import SYNTHETIC
from tausample.recording import chunks, reader, schema, writer


@pytest.fixture
def path(tmp_path):
    (found,) = shutil.copytree(RECORDINGS / "1", tmp_path / "copy").glob("*.tsr")
    found.chmod(0o600)
    return found


def test_it_has_locations_typed_events_frame_kinds_notes_and_an_architecture(path):
    file = reader.read_file(path)
    assert (file.version, file.damaged_bytes, file.header.architecture) == (1, 0, "x86_64")
    assert {thread.kind for thread in file.threads.values()} == {"thread"}
    types = {event.type for event in file.events.values()}
    assert {io.BYTES(direction="write", file="/dev/null"), messages.SENT_TO(peer=1)} <= types
    kinds = {(file.modules[module].kind, kind) for module, _, _, kind in file.frames.values()}
    assert {("file", schema.FrameKind.NATIVE), ("kernel", schema.FrameKind.KERNEL)} <= kinds
    assert len(kinds) == len(dict(kinds))
    (note,) = file.status.notes
    assert note.code == "version1.sentence" and note.text.startswith("No energy is recorded")


def test_it_reads_whole_when_its_version_number_is_damaged(path):
    before = reader.read_file(path)
    path.write_bytes(bytes(len(chunks.PREAMBLE)) + path.read_bytes()[len(chunks.PREAMBLE) :])
    after = reader.read_file(path)
    assert after.version is None and not after.damaged_bytes
    for name in ("threads", "events", "frames", "status"):
        assert getattr(after, name) == getattr(before, name)


def test_names_that_are_added_to_it_keep_its_form(path):
    note = SYNTHETIC(ranks=2, real_ranks=1)
    writer.add_names(path, {}, {1: [note]})
    *_, added = source = chunks.ChunkFile(path)
    assert source.version == 1 and added.document()["problems"] == [[1, [note.text]]]
    assert list(map(str, reader.read_file(path).problems[1])) == [note.text]


def test_a_device_stream_adds_no_thread_and_no_wall_time(path):
    def wall_time():
        profile = library.load(path.parent)
        return profile.values.query("node == 0 and metric == 'TIME'")["inclusive"].sum()

    before, file = wall_time(), reader.read_file(path)
    stream = schema.Location(
        id=max(file.threads) + 1,
        process=max(file.processes),
        tid=7,
        name="stream 7",
        start=0,
        kind=schema.LocationKind.STREAM,
        device=0,
    )
    with path.open("ab") as end:
        end.write(chunks.encode(chunks.DEFINITIONS, {"locations": [stream]}))
    after = reader.read_file(path)
    assert after.streams == {stream.id: stream} and after.threads == file.threads
    assert wall_time() == before > 0
