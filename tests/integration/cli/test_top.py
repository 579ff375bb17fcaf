"""`top` on real programs, in a real pseudo-terminal and in a pipe."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import struct
import termios
from pathlib import Path

import pytest
from support import MPIRUN, TAUSAMPLE, line_of, tausample
from support.terminal import ON_THE_TERMINAL, read_terminal
from support.waiting import read_until, wait_until

# What ncurses sends to a terminal of the type `screen`.
CLEAR, LEAVE_FULL_SCREEN, SHOW_CURSOR = b"\x1b[H\x1b[J", b"\x1b[?1049l", b"\x1b[?25h"
FAST = ("--interval", 0.2)


def place(function, comment):
    return f"{function}  watched.c:{line_of('watched.c', comment)}"


@pytest.fixture
def scratch(folder):
    """An empty folder for temporary files."""
    (path := folder / "scratch").mkdir()
    path.chmod(0o777)
    return path


@pytest.fixture
def watched(start):
    """Starts programs/watched.c, and returns the process and the pid that takes its signals."""
    pids = []

    def watched(*command):
        process = start(*command)
        pids.append((process, int(process.stdout.readline())))
        return pids[-1]

    yield watched
    for process, pid in pids:
        if process.poll() is None:
            os.kill(pid, signal.SIGUSR2)
            process.wait()


class Terminal:
    """A command in the foreground of a pseudo-terminal."""

    def __init__(self, start, *command):
        self._ours, self._theirs = os.openpty()
        self.resize(24, 100)
        self.settings = termios.tcgetattr(self._theirs)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = start(*ON_THE_TERMINAL, "env", "TERM=screen", *command, **streams)
        self.read_until(b"q quit")

    def resize(self, rows, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys)

    def read_until(self, text):
        return read_terminal(self._ours, text)

    def screen(self):
        """Has all of the screen drawn anew, and returns its words. Otherwise only changes come."""
        self.type(b"\f")
        drawn = self.read_until(CLEAR).rpartition(CLEAR)[2]
        while b"q quit" not in drawn:
            drawn += os.read(self._ours, 4096)
        text = drawn.partition(b"q quit")[0].decode()
        return " ".join(re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\x0f", " ", text).split())

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.screen()), f"it shows {pattern}").string

    def is_restored(self, last_output):
        is_shown = LEAVE_FULL_SCREEN in last_output and SHOW_CURSOR in last_output
        return is_shown and termios.tcgetattr(self._theirs) == self.settings

    def close(self):
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture
def on_terminal(start):
    with contextlib.ExitStack() as cleanup:
        yield lambda *words: cleanup.enter_context(contextlib.closing(Terminal(start, *words)))


def top(profiler, scratch, *arguments):
    return [*profiler.prefix, "env", f"TMPDIR={scratch}", *TAUSAMPLE, "top", *FAST, *arguments]


def words(text):
    return re.escape(" ".join(text.split()))


def test_it_follows_a_program_the_keys_and_the_size_to_the_end(
    profiler, build, watched, on_terminal, scratch
):
    # Its binary is deleted, as by a rebuild.
    shutil.copy(build("watched.c"), "watched")
    program, pid = watched(*profiler.prefix, "./watched")
    terminal = on_terminal(*top(profiler, scratch, "--pid", pid))
    os.unlink("watched")
    screen = terminal.wait_for(words(place("before", "in before")))
    assert "watched: 1 thread" in screen and f"{pid} watched" in screen and "-" * 100 in screen

    os.kill(pid, signal.SIGUSR1)
    terminal.wait_for(rf"^(?!.*before).*{words(place('after', 'in after'))}")
    terminal.resize(12, 60)
    terminal.wait_for(r"(?<!-)-{60}(?!-)")
    terminal.type(b"r")
    terminal.wait_for(r"^(?!.*hottest).*Mostly in")

    os.kill(pid, signal.SIGUSR2)
    last = terminal.read_until(b"the job has ended.")
    assert terminal.process.wait() == 0 and program.wait() == 0 and terminal.is_restored(last)
    assert b"Wall time" in last.partition(LEAVE_FULL_SCREEN)[2] and not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("keys", "status"), [(b"q", 0), (b"\x03", -signal.SIGINT), (b"", -signal.SIGTERM)]
)
def test_leaving_restores_the_terminal_and_leaves_nothing(
    perf, build, watched, on_terminal, scratch, keys, status
):
    program, pid = watched(*perf.prefix, build("watched.c"))
    terminal = on_terminal(*top(perf, scratch, "--pid", pid))
    assert list(scratch.iterdir())
    terminal.type(keys)
    if not keys:
        terminal.process.terminate()
    assert terminal.process.wait() == status
    assert terminal.is_restored(terminal.read_until(LEAVE_FULL_SCREEN))
    assert not list(scratch.iterdir()) and sorted(os.listdir()) == ["scratch"]
    assert program.poll() is None


def test_a_launcher_gives_its_ranks_in_a_pipe(profiler, build, watched, start, scratch):
    program = build("watched.c", "-DWITH_MPI", compiler="mpicc")
    launcher, pid = watched(*profiler.prefix, *MPIRUN, program)
    viewer = start(*top(profiler, scratch, "--pid", launcher.pid, "-n", 0))
    seen = read_until(viewer.stdout, "watched: 2 ranks")
    seen += read_until(viewer.stdout, place("before", "in before"))
    seen += read_until(viewer.stdout, place("MPI_Barrier() from main", "the barrier"))
    assert "\x1b" not in seen
    assert "[uprobes]" not in Path(f"/proc/{pid}/maps").read_text()
    # Even this leaves nothing, since the collector ends with its view.
    viewer.kill()
    wait_until(lambda: not list(scratch.iterdir()), "the collector has removed its folder")
    os.kill(pid, signal.SIGUSR2)
    assert launcher.wait() == 0


@pytest.mark.parametrize("spools", [False, True])
def test_a_growing_recording_has_names_before_its_collector_stores_any(
    perf, build, watched, start, scratch, spools
):
    spool = ("--spool", scratch) if spools else ()
    run, pid = watched(*perf.prefix, *TAUSAMPLE, "run", "-o", "out", *spool, build("watched.c"))
    viewer = start(*top(perf, scratch, "out"))
    read_until(viewer.stdout, place("before", "in before"))
    os.kill(pid, signal.SIGUSR1)
    read_until(viewer.stdout, place("after", "in after"))
    os.kill(pid, signal.SIGUSR2)
    assert "the recording has ended" in viewer.communicate()[1]
    assert viewer.returncode == run.wait() == 0
    assert "after" in tausample("report", "out", "--view", "calls").stdout


def test_another_users_process_is_refused(perf):
    refusal = tausample("top", "--pid", 1, prefix=perf.prefix, status=2).stderr
    assert "You may not observe process 1" in refusal
