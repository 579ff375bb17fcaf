"""--io: bytes, time and bandwidth by file and by timer."""

import os
import re
import statistics
import subprocess
from pathlib import Path

import pytest
from support import MPIRUN, Recording, probes, read_until, tausample, wait_until
from support.io_figures import by_file, sizes

from tausample.recording import reader

ROOT_TIMER = ".TAU application"


@pytest.fixture(scope="session")
def files(build, tau_flags):
    return build("files.c", *tau_flags["cflags"])


def run(profiler, *command, options=(), **more):
    return profiler.run(*command, options=["--io", *options], rate=None, **more)


def event(recording, name):
    (row,) = recording.profile.events.query("node < 0 and name == @name").itertuples()
    return row


@pytest.mark.parametrize(
    ("profiler", "options"),
    [("bpf", []), ("bpf", ["--kernel"]), ("perf", [])],
    indirect=["profiler"],
)
def test_every_kind_of_call_counts_under_the_programs_timer(profiler, files, options):
    recording = run(profiler, files, "ways", options=options)
    talked = {"TCP socket to 127.0.0.1": 900, "Unix socket": 102}
    copies = sizes("sent", "copied", "spliced")
    expected = {
        "inner": ({}, {"plain": 1000}),
        "saving": ({}, {"plain": os.path.getsize("plain") - 1000, **sizes("stdio")}),
        "loading": ({"plain": 373, **sizes("stdio")}, {}),
        "copying": ({"plain": sum(copies.values()), "pipe": 600}, {"pipe": 1111, **copies}),
        "talking": (talked, {"eventfd": 8, "memfd:scratch": 64, "stdout": 5, **talked}),
        ROOT_TIMER: ({}, {}),  # nothing of the profiler's own
    }
    for timer, (read, written) in expected.items():
        assert by_file(recording, "Bytes Read", timer) == read
        assert by_file(recording, "Bytes Written", timer) == written
    total = by_file(recording, "Bytes Written").total()
    assert recording.info["io"]["bytes_written"] == total and not recording.complaints
    assert f"{total:,} in " in recording.result.stderr
    assert not recording.profile.events["name"].str.contains("libtausample").any()


def test_names_follow_descriptors_and_stay_text(bpf, files):
    recording = run(bpf, files, "names", options=probes("files:put"))
    written = by_file(recording, "Bytes Written", "put")
    (deep,) = (name for name in written if name.endswith("/deep"))
    assert deep.startswith(".../ddd") and written == {
        **{"first": 5, "same descriptor": 2, "replaced": 8, "draft": 48, "final": 64},
        **{"deleted": 128, "before/file": 256, "after/file": 512, deep: 2048},
        '\x1b[31m\n"<a> => \\xffé': 1024,
    }
    shown = tausample("report", recording.path, "--view", "io").stdout
    assert '/\\x1b[31m\\x0a"<a> => \\xffé\n' in shown and "\x1b" not in shown
    events, name = recording.tau_profile().events, f"Bytes Written <file={os.getcwd()}/draft>"
    assert events[name] == [2, 32, 16, 24, 16**2 + 32**2]
    assert [values for each, values in events.items() if each.startswith(f"{name} : put ")] == [
        events[name]
    ]
    assert events["Bytes Written"][0] == events["Write Bandwidth (MB/s)"][0] == 12


def test_names_without_bpf_are_the_same_but_for_an_overlong_path(perf, files):
    recording = run(perf, files, "names")
    assert by_file(recording, "Bytes Written") == {
        **{"first": 5, "same descriptor": 2, "replaced": 8, "draft": 48, "final": 64},
        **{"deleted": 128, "before/file": 256, "after/file": 512, "other files": 2048},
        '\x1b[31m\n"<a> => \\xffé': 1024,
    }
    assert recording.warning("as 'other files'")


def test_fortran_files_come_out_to_the_byte(profiler, build):
    recording = run(profiler, build("records.f90"))
    assert by_file(recording, "Bytes Read") == sizes("field.bin")
    assert by_file(recording, "Bytes Written") == sizes("field.bin", "log.txt")


def test_totals_agree_with_the_kernels_own(bpf):
    """The kernel adds a child's counts to its parent's."""
    script = (
        "tar cf headers.tar /usr/include/linux 2>&-; gzip -1k headers.tar; exec cat /proc/$$/io"
    )
    recording = run(bpf, "sh", "-c", script, options=["--no-preload"])
    counted = dict(line.split(": ") for line in recording.result.stdout.splitlines())
    written = by_file(recording, "Bytes Written")
    assert written.pop("stdout") and written == sizes("headers.tar", "headers.tar.gz")
    assert written.total() == int(counted["wchar"])


def test_a_storm_of_small_calls_is_exact(profiler, files):
    count = 200_000
    recording = run(profiler, files, "storm", count)
    for name in ("first", "second"):
        row = event(recording, f"Bytes Written <file={os.getcwd()}/{name}>")
        assert (row.count, row.min, row.max, row.mean) == (count, 1, 8, 4.5)
        assert row.deviation == pytest.approx(statistics.pstdev(range(1, 9)))
    assert by_file(recording, "Bytes Written", "storm").total() == 9 * count
    assert not recording.complaints


def test_very_many_files_keep_exact_totals(profiler, files):
    """Threads in turn want more rows than the table has for files."""
    count, rounds = 21_000, 6
    recording = run(profiler, files, "many", count, rounds)
    facts = recording.info["io"]
    assert (facts["writes"], facts["bytes_written"]) == (count * rounds, 3 * count * rounds)
    assert 20_000 <= facts["files"] <= 20_002 and recording.warning("too many files to name")
    names = {each.name for each in reader.read(recording.path)[0].events.values()}
    assert f"Bytes Written <file={os.getcwd()}/many/*>" in names


def test_attaching_finds_earlier_descriptors_and_a_call_under_way(bpf, files, start):
    program = start(files, "attached")
    read_until(program.stdout, "ready")
    call = Path(f"/proc/{program.pid}/syscall")
    wait_until(lambda: call.read_text().startswith("0 "), "it reads")
    recorder = bpf.attach(start, program.pid, "--io", "-o", "out")
    subprocess.run(["cp", files, "outsider"], check=True)
    program.communicate("go\n")
    assert recorder.wait(60) == 0
    recording = Recording("out")
    assert by_file(recording, "Bytes Written") == {"early": 100, "gone": 200}
    assert by_file(recording, "Bytes Read") == {"stdin": 3}
    assert not by_file(recording, "Read Time (us)")


def test_bandwidth_is_bytes_in_a_microsecond(profiler, files):
    recording = run(profiler, files, "slow")
    time = event(recording, "Read Time (us) <file=Unix socket>").mean
    assert 190_000 < time < float(recording.result.stdout)
    rate = event(recording, "Read Bandwidth (MB/s) <file=Unix socket>").mean
    assert rate == pytest.approx(4000 / time, rel=1e-3)


def test_each_rank_has_its_own_and_the_view_selects(profiler):
    script = 'rank=$OMPI_COMM_WORLD_RANK; head -c "$((1000 + rank))" /dev/zero >"part$rank"'
    environment = os.environ | {"TAU_TRACK_IO_PARAMS": "1"}
    recording = profiler.run(*MPIRUN, "sh", "-c", script, env=environment, rate=None)
    assert by_file(recording, "Bytes Written") == sizes("part0", "part1")
    assert recording.info["io"]["bytes_written"] == 2001
    shown = tausample("report", recording.path, "--view", "io", "--ranks", 1).stdout
    assert re.search(r" 1,001 +1 .*/part1\n", shown) and "part0" not in shown


def test_the_view_has_timers(bpf, files):
    recording = run(bpf, files, "ways")
    shown = tausample("report", recording.path, "--view", "io").stdout
    assert re.search(r" 1,000 +1 .* saving => inner\n.* 1,000 +1 .*   /.*/plain\n", shown)


def test_the_view_keeps_mpi_io_apart_from_its_system_calls(bpf, build):
    program = build("mpi_checkpoint.c", compiler="mpicc")
    recording = run(bpf, "mpirun", "-np", 1, program)
    shown = tausample("report", recording.path, "--view", "io").stdout
    of_system_calls, of_mpi = shown.split("\nMPI-IO")
    assert re.search(r" 8,192 +2 .* /.*/state\n", of_system_calls)
    assert re.search(r"\n +8,192 +2 +\S+ all\n", of_mpi)


def test_what_is_not_seen_is_said(profiler, files):
    recording = run(profiler, files, "asynchronous")
    assert recording.warning("io_uring or Linux AIO").endswith(": 1.")
    recording = profiler.run("true")
    assert recording.info["io"] is None
    assert "Record with --io" in tausample("report", recording.path, "--view", "io").stdout


def test_a_paused_program_counts_nothing(profiler, files):
    assert run(profiler, files, "names", options=["--start-paused"]).info["io"] is None
