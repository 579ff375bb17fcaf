"""--io for an ordinary user: the C library's entry points, and the row of other I/O."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import MPIRUN, TAUSAMPLE, Recording, read_until, tausample, wait_until
from support.io_figures import by_file, sizes, unprofiled_totals


@pytest.fixture(scope="session")
def program(build):
    return build("c_library_io.c")


@pytest.fixture(scope="session")
def static_program(build):
    return build("c_library_io.c", "-static")


def run(profiler, *command, options=(), **more):
    return profiler.run(*command, options=["--io", *options], rate=None, **more)


def files_here(pattern="*"):
    return sizes(*(path for path in Path().glob(pattern) if path.is_file()))


def remove_files():
    for name in files_here():
        os.remove(name)


def all_bytes(recording):
    totals = recording.info["io"]
    return tuple(
        totals[f"bytes_{way}"] + totals[f"other_bytes_{way}"] for way in ("read", "written")
    )


@pytest.mark.parametrize(
    "flags", [(), ("-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64", "-fno-plt")]
)
def test_stdio_and_posix_aio_come_out_to_the_byte(perf, build, flags):
    recording = run(perf, build("c_library_io.c", *flags), "streams")
    assert by_file(recording, "Bytes Written") == files_here() and len(files_here()) == 13
    assert by_file(recording, "Bytes Read") == files_here("both *")
    assert recording.info["io"]["other_bytes_written"] == 0 and not recording.complaints


def test_cxx_streams_have_the_calls_that_strace_sees(perf, build):
    streams = build("file_streams.cpp")
    traced = ["strace", "-y", "-e", "trace=read,write,writev", streams]
    calls = subprocess.run(traced, capture_output=True, text=True, check=True).stderr
    remove_files()
    recording = run(perf, streams)
    events = recording.profile.events.query("node < 0").set_index("name")
    for name, size in files_here().items():
        for event, call in (("Bytes Read", "read"), ("Bytes Written", "writev?")):
            seen = re.findall(rf"^{call}\(\d+<.*/{name}>.* = ([1-9]\d*)$", calls, re.MULTILINE)
            row = events.loc[f"{event} <file={os.getcwd()}/{name}>"]
            assert (row["count"], row["max"]) == (len(seen), max(map(int, seen)))
            assert round(row["count"] * row["mean"]) == size
    assert by_file(recording, "Bytes Written")["stdout"] == len("5000 lines\n")


def test_python_and_its_subprocess(perf):
    script = (
        "import shutil, subprocess, numpy\n"
        "numpy.arange(1000.0).tofile('array')\n"
        "shutil.copyfile('array', 'copy')\n"
        "with open('log', 'w') as log:\n"
        "    print('before', file=log, flush=True)\n"
        "    subprocess.run(['cat', 'copy'], stdout=log)\n"
        "    print('after', file=log)\n"
    )
    recording = run(perf, sys.executable, "-Bc", script)
    assert by_file(recording, "Bytes Written") == sizes("array", "copy", "log")
    assert by_file(recording, "Bytes Read").items() >= sizes("array", "copy").items()


def test_names_follow_descriptors_through_closes_forks_and_execs(perf, program):
    recording = run(perf, program, "descriptors")
    assert by_file(recording, "Bytes Written") == files_here() | {"stdout": len("piped\n")}
    assert len(files_here()) == 13 and by_file(recording, "Bytes Read") == {"pipe": 6}
    assert recording.info["io"]["other_bytes_written"] == 0 and not recording.complaints


def test_signal_handlers_that_interrupt_the_runtime_lose_nothing(perf, program):
    recording = run(perf, program, "signals")
    printed = recording.result.stdout
    expected = {"/dev/null": int(printed), "stdout": len(printed), **sizes("handler")}
    assert by_file(recording, "Bytes Written") == expected


def test_errno_cancellation_and_forks_are_as_ever(perf, program):
    recording = run(perf, program, "behaviour")
    assert by_file(recording, "Bytes Written") == {"errno": 5, "child": 6}


def test_another_tool_is_counted_once_and_a_namesake_not_at_all(perf, build):
    tool = build("io_tool.c", "-shared", "-fPIC")
    recording = run(perf, build("io_tool.c", "-DPROGRAM", "-Wl,--no-as-needed", str(tool)))
    assert recording.result.stdout == "113\n213\n"
    assert by_file(recording, "Bytes Written") == {"through tool": 10, "stdout": 8}


@pytest.mark.parametrize(("ending", "status"), [("exit", 0), ("kill", 137)])
def test_other_io_is_all_the_rest_and_none_of_ours(perf, program, ending, status):
    truth = unprofiled_totals(program, "bypass", ending)
    remove_files()
    recording = run(perf, program, "bypass", ending, status=status)
    assert all_bytes(recording) == truth and not recording.complaints
    assert recording.info["io"]["other_bytes_written"] == 70_000
    shown = tausample("report", recording.path, "--view", "io").stdout
    assert re.search(rf"\nOther I/O.*\n.*\n-+\n +{truth[0]:,} +70,000 not known\n", shown)


def test_a_call_that_the_kernel_has_counted_long_before_us_is_not_other_io(perf, program):
    totals = run(perf, program, "stall").info["io"]
    assert (totals["bytes_written"], totals["other_bytes_written"]) == (4000, 0)


def test_short_static_and_killed_children_are_found_in_their_parent(perf, program, static_program):
    script = f"{static_program} bypass exit; {program} bypass kill; env {program} bypass _exit"
    command = ("env", "LC_ALL=C", "sh", "-c", f"exec 2>&-; {script}")
    truth = unprofiled_totals(*command)
    remove_files()
    recording = run(perf, *command)
    assert all_bytes(recording) == truth
    assert by_file(recording, "Bytes Written") == {"mixed": 2000}


def test_a_static_program_is_one_row_and_a_warning(perf, static_program):
    truth = unprofiled_totals(static_program, "bypass", "exit")
    remove_files()
    recording = run(perf, static_program, "bypass", "exit")
    assert all_bytes(recording) == truth and recording.info["io"]["files"] == 0
    assert recording.warning("The I/O of c_library_io is one total")
    assert f"{truth[0]:,} bytes read and 71,005 written with no file" in recording.result.stderr


def test_ranks_behind_a_launcher_report_their_own_totals(perf, program):
    truth = unprofiled_totals(program, "bypass", "_exit")
    remove_files()
    command = [*TAUSAMPLE, "run", "--io", "-o", "out", "--", program, "bypass", "_exit"]
    subprocess.run(list(map(str, [*perf.prefix, *MPIRUN, *command])), check=True)
    assert all_bytes(Recording("out")) == (2 * truth[0], 2 * truth[1])


def test_mpi_io_agrees_with_bpf(bpf, perf, build):
    checkpoint = build("mpi_checkpoint.c", compiler="mpicc")
    found = []
    for profiler in (perf, bpf):
        recording = run(profiler, "mpirun", "-np", 1, checkpoint)
        found.append(
            [by_file(recording, each)["state"] for each in ("Bytes Read", "Bytes Written")]
        )
        remove_files()
    assert found[0] == found[1] and found[0][1] == 8192


def test_attaching_gives_the_one_row_and_says_why(perf, start):
    script = "echo ready; read line; head -c 50000 /dev/zero >zeros; echo done; read line"
    shell = start(*perf.prefix, "sh", "-c", script)
    read_until(shell.stdout, "ready")
    call = Path(f"/proc/{shell.pid}/syscall")
    wait_until(lambda: call.read_text().startswith("0 "), "it reads")
    recorder = perf.attach(start, shell.pid, "--io", "-o", "out")
    shell.stdin.write("go\n")
    shell.stdin.flush()
    read_until(shell.stdout, "done")
    wait_until(lambda: call.read_text().startswith("0 "), "it reads again")
    recorder.terminate()
    recorder.wait(60)
    recording = Recording("out")
    assert recording.info["io"]["other_bytes_written"] == 50_000 + len("done\n")
    assert recording.warning("a running process cannot get")
