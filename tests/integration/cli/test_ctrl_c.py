"""Ctrl-C at any moment gives one line or the run summary, and leaves no process behind."""

import contextlib
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import RECORDINGS, Recording, read_until, wait_until
from support.installed import (
    awkward_command,  # noqa: F401
    command,  # noqa: F401
)
from support.nodes import as_rank
from support.terminal import ON_THE_TERMINAL

from tausample.sampler.system import procfs

# Any of these may fall anywhere on a busy machine, and every outcome is checked for what it is.
MOMENTS = [0, 0.003, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.25, 0.3, 0.4, 0.55, 0.8]
PROGRAM = ["sh", "-c", "echo started; exec sleep 600"]
MARK = "STARTED_BY_THE_TEST_IN"


def processes_left():
    return [pid for pid in procfs.pids() if procfs.environment(pid).get(MARK) == os.getcwd()]


def interrupt(start, words, moment, variables=os.environ):
    """Types Ctrl-C that long after tausample has started. Returns its output and messages."""
    ours, theirs = pty.openpty()
    marked = {**variables, MARK: os.getcwd()}
    process = start(*ON_THE_TERMINAL, *words, stdin=theirs, env=marked)

    def has_begun():
        arguments = procfs.arguments(process.pid)
        return any(each.endswith("/_tausample") for each in arguments) or arguments[:1] == ["sleep"]

    wait_until(has_begun, "the launcher has started Python")
    time.sleep(moment)
    os.write(ours, b"\x03")
    output, messages = process.communicate(timeout=120)
    os.close(ours)
    os.close(theirs)
    assert "Traceback" not in messages and "error" not in messages, messages
    return process.returncode, output, messages


def test_at_any_moment_of_the_start_of_run(profiler, command, start):  # noqa: F811
    lone_lines = 0
    for moment in MOMENTS:
        words = [*profiler.prefix, command, "run", "--no-ebs", "--no-blocked", "-o", moment]
        status, output, messages = interrupt(start, [*words, *PROGRAM], moment)
        assert status == -signal.SIGINT and not processes_left()
        if os.path.exists(str(moment)):  # the program got it
            assert messages.startswith("tausample: recorded")
            assert Recording(str(moment)).info["exit_status"] == 130
        else:
            assert (output, messages) == ("", "tausample: interrupted.\n")
            lone_lines += 1
    assert lone_lines


def test_at_any_moment_of_the_start_of_a_rank(profiler, command, start):  # noqa: F811
    for moment in MOMENTS[::2]:
        words = [*profiler.prefix, command, "run", "--no-ebs", "--no-blocked", "-o", moment]
        variables = as_rank(0, local_size=1, job=moment)
        status, _, messages = interrupt(start, [*words, *PROGRAM], moment, variables)
        assert status == -signal.SIGINT
        wait_until(lambda: not processes_left(), "its collector has ended")
        assert messages in ("", "tausample: interrupted.\n") or "tausample: recorded" in messages
        assert messages or os.path.exists(str(moment))


def test_while_python_is_started_through_sh(perf, awkward_command, start):  # noqa: F811
    words = [*perf.prefix, awkward_command, "record", "--pid"]
    target = start(*perf.prefix, "sh", "-c", "echo ready; read _")
    read_until(target.stdout, "ready")
    for moment in MOMENTS[::2]:
        status, _, messages = interrupt(start, [*words, target.pid, "-o", moment], moment)
        assert not processes_left() and target.poll() is None
        if "Ctrl-C stops" not in messages:
            assert (status, messages) == (-signal.SIGINT, "tausample: interrupted.\n")
            assert not os.path.exists(str(moment))


def test_at_any_moment_of_the_end_of_run(profiler, command, start, build):  # noqa: F811
    for moment in MOMENTS[1::3]:
        ours, theirs = pty.openpty()
        script = f"{build('simple.c')}; sleep 1 & echo over"
        words = [*profiler.prefix, command, "run", "-o", moment, "sh", "-c", script]
        run = start(*ON_THE_TERMINAL, *words, stdin=theirs)
        read_until(run.stdout, "over")
        time.sleep(moment)
        with contextlib.suppress(OSError):
            os.write(ours, b"\x03")
        messages = run.communicate(timeout=120)[1]
        os.close(ours)
        os.close(theirs)
        assert "Traceback" not in messages and "error" not in messages, messages
        assert "tausample report" in messages or f"interrupted; {moment} " in messages
        assert Recording(str(moment)).through("inner")


def test_in_a_command_that_reads(folder, command, start):  # noqa: F811
    """It is stuck on a pipe that nobody reads, so that it cannot end first."""
    recording = RECORDINGS / "1"
    for moment in MOMENTS[::3]:
        full, writable = os.pipe2(os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writable, bytes(4096))
        os.set_blocking(writable, True)

        def start_stuck(*words, fd=writable, **options):
            return start(*words, stdout=fd, stderr=subprocess.PIPE, **options)

        status, _, messages = interrupt(start_stuck, [command, "report", recording], moment)
        os.close(full)
        os.close(writable)
        assert status == -signal.SIGINT and messages.endswith("tausample: interrupted.\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_another_signal_before_the_program_starts(profiler, command, start, number):  # noqa: F811
    not_ignored = "env", "--default-signal=HUP"  # the tests may run under nohup
    run = start(*profiler.prefix, *not_ignored, command, "run", "-o", "out", *PROGRAM)
    wait_until(Path("out").exists, "the program is about to be held")
    run.send_signal(number)
    messages = run.communicate(timeout=120)[1]
    assert run.returncode == 128 + number
    if Path("out").exists():
        assert Recording("out").info["exit_status"] == 128 + number
    else:
        cause = signal.strsignal(number)
        assert messages == f"tausample: the program was ended before it could start ({cause}).\n"
