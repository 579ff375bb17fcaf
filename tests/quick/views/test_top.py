"""`top`'s frames of a recording that the test writes, slice by slice."""

import contextlib
import re
import time
from pathlib import Path

import pytest
from support import RECORDINGS, tausample
from support.scripted_recording import MS, ScriptedRecording
from support.tau_support import APPLICATION, write_profile

from tausample.exporters.text.fitting import width_of
from tausample.loaders.live import growing, naming
from tausample.loaders.live.tail import Tail
from tausample.recording import schema
from tausample.views.top import LINES, RANKS, Frame, Layout

pytestmark = pytest.mark.usefixtures("folder")
SPINNING = "libmpi.so.40!PMPI_Allreduce mca_btl_vader.so!poll"


@pytest.fixture
def follow():
    with contextlib.ExitStack() as cleanup:

        def follow(seconds=1):
            recording = growing.GrowingRecording(Path("run"), seconds, naming.FromBinaries())
            return cleanup.enter_context(contextlib.closing(recording))

        yield follow


def frame(recording, **layout):
    recording.read_on()
    lines = Frame(recording.load(lambda: None)).lines(Layout(**layout))
    return lines if layout.get("width") else [" ".join(line.split()) for line in lines]


def compute(run, function, length=1000, rank=0):
    run.sample(f"main:1 {function}:7", length, rank=rank)
    return run.end_slice(length)


def test_a_frame_has_the_last_seconds_by_function_and_by_rank(follow):
    run = ScriptedRecording("run", ranks=(0, 1), host="n1")
    compute(run, "setup")
    run.sample("main:1 relax:7", 400)
    run.sample(f"main:2 norm:9 {SPINNING}", 500)
    run.wait("main:3 libc.so.6!usleep libc.so.6!nanosleep", 100)
    run.sample("main:1 relax:7", 300, rank=1)
    run.sample("main:1 relax:8", 700, rank=1)
    run.end_slice(1000)
    recording = follow()
    assert [line for line in frame(recording) if line.strip("-")] == [
        "app: 2 ranks, 1.0 s up to 0:00:02, 1,900 samples",
        "Wall time: 70.0% compute, 25.0% MPI, 5.0% blocked",
        "%Time %Running %Blocked %Preempted %Max Rank Function, and its hottest line",
        "70.0 70.0 0.0 0.0 100.0 1 relax a.c:7",
        "25.0 25.0 0.0 0.0 50.0 0 MPI_Allreduce() from norm a.c:9",
        "5.0 0.0 5.0 0.0 10.0 0 usleep [libc.so.6] from main a.c:3",
        "Rank Host %Compute %MPI %Kernel %Blocked %Preempted Mostly in",
        "0 n1 40.0 50.0 0.0 10.0 0.0 MPI_Allreduce() from norm a.c:9",
        "1 n1 100.0 0.0 0.0 0.0 0.0 relax a.c:8",
    ]
    assert "35.0 35.0 0.0 0.0 70.0 1 relax a.c:8" in frame(recording, tables=(LINES,))
    assert not recording.has_news and recording.ending is None
    run.end()
    recording.read_on()
    assert recording.ending == "the program ended"


def test_frames_stay_short_while_the_file_merges_its_slices(follow):
    run = ScriptedRecording("run")
    compute(run, "setup")
    recording, inodes = follow(seconds=2), set()
    for step in range(300):
        compute(run, f"phase{step // 2}")
        inodes.add(run.writer.path.stat().st_ino)
        recording.read_on()
        if step % 50 == 29:
            data = recording.load(lambda: None)
            assert (data.slices / MS).tolist() == [
                [run.now - n, run.now - n + 1000] for n in (2000, 1000)
            ]
            assert len(data.tree) < 10  # so that a frame costs no more after hours
    assert len(inodes) > 1 and "100.0 100.0 0.0 0.0 phase149 a.c:7" in frame(recording)


def test_a_long_merged_slice_is_shown_only_until_there_is_a_fresh_one(follow):
    run = ScriptedRecording("run")
    compute(run, "past", 600_000)
    recording = follow(seconds=2)
    assert "600.0 s up to 0:10:00" in frame(recording)[0]
    compute(run, "present")
    assert "1.0 s up to 0:10:01" in frame(recording)[0]


def test_half_written_and_provisional_chunks_are_read_again():
    run = ScriptedRecording("run")
    last = compute(run, "first")
    events = schema.table_of(schema.EVENTS, [(1, 0, n, 1, n, n, n, n) for n in range(500)])
    run.writer.set_provisional_events(last, [events])
    run.writer.catch_up()
    tail = Tail(run.writer.path, span=1)
    assert tail.read_on() and tail.end == 1000 * MS
    run.writer.set_provisional_events(last, [])
    compute(run, "second")
    whole = run.writer.path.read_bytes()
    for contents, end in ((whole[:-5], 1000), (whole, 2000)):
        run.writer.path.write_bytes(contents)
        tail.read_on()
        assert tail.end == end * MS
    assert tail.file.names[max(tail.file.names)][0].function == "second"
    tail.close()


def test_ended_threads_are_forgotten():
    run = ScriptedRecording("run")
    for number in range(2, 50):
        run.writer.define(schema.Process(number, number, 1, 0, rank=0))
        run.writer.define(schema.Location(number, number, number, "child", 0, end=MS))
    compute(run, "first")
    compute(run, "second")
    tail = Tail(run.writer.path, span=1)
    tail.read_on()
    tail.forget_ended()
    tail.close()
    assert list(tail.file.threads) == list(tail.file.processes) == [1]


def test_nodes_come_and_go_and_ranks_keep_their_numbers(follow):
    first = ScriptedRecording("run", ranks=(0,), host="n1")
    compute(first, "early")
    recording = follow()
    second = ScriptedRecording("run", ranks=(1,), host="n2")
    compute(second, "late", rank=1)
    assert [line[:4] for line in frame(recording, tables=(RANKS,))[-2:]] == ["0 n1", "1 n2"]
    first.end()
    lines = frame(recording)
    assert lines[-1].startswith("1 n2") and "early" not in "".join(lines) and not recording.ending


def test_one_node_of_a_job_gets_no_warning_about_the_others(follow):
    compute(ScriptedRecording("run", ranks=(5,)), "work", rank=5)
    recording = follow()
    assert recording.load(lambda: None).warnings
    assert not any("Warning" in line for line in frame(recording))


def test_a_killed_collector_is_told_from_a_silent_one(follow, monkeypatch):
    run = ScriptedRecording("run")
    compute(run, "work")
    recording, later = follow(), time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert len(recording.silent_hosts) == 1 and recording.ending is None
    run.writer.close()
    assert recording.ending == "its collector was killed"


@pytest.mark.parametrize(("width", "height"), [(80, 24), (40, 12), (200, 60), (5, 3), (3, 1)])
def test_a_frame_fits_any_screen_and_names_stay_text(follow, width, height):
    run = ScriptedRecording("run", ranks=range(100), host="\x1b[2Jnode")
    for rank in range(100):
        run.sample(f"main:1 \x1b]0;計算\x07{rank}:7", 1000 - 9 * abs(rank - 57), rank=rank)
        run.sample(f"main:2 {SPINNING}", 9 * abs(rank - 57), rank=rank)
    run.end_slice(1000)
    lines = frame(follow(), width=width, height=height)
    assert len(lines) <= height and max(map(width_of, lines)) <= width
    assert not re.search(r"[\x00-\x1f]", "".join(lines))
    if height >= 24:  # the rank that the others wait for comes first
        heading = next(at for at, line in enumerate(lines) if "Mostly in" in line)
        assert lines[heading + 2].split()[0] == "57" and lines[-1].endswith("more")


@pytest.mark.parametrize("name", ["mpi", "crash"])
def test_a_finished_recording_gets_one_plain_frame(name):
    result = tausample("top", RECORDINGS / "version1" / name, "-d", 60)
    assert result.stdout.count("Wall time: ") == 1 and "\x1b" not in result.stdout
    assert "the recording has ended" in result.stderr
    wall = tausample("report", RECORDINGS / "version1" / name, "--view", "flat").stdout
    assert re.search(r"[\d.]+% preempted", wall)[0] in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give a RECORDING, or one of --pid"),
        ("tau --pid 1", "Give a RECORDING, or one of --pid"),
        ("12345", "write --pid 12345"),
        ("missing", "missing does not exist"),
        ("tau", "is a TAU profile"),
        ("--pid 99999999", "no running process 99999999"),
    ],
)
def test_mistakes_get_a_cause_and_a_cure(arguments, message):
    write_profile("tau", [(APPLICATION, 1, 0, 1, 1)])
    assert message in tausample("top", *arguments.split(), status=2).stderr
