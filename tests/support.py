"""Runs tausample as a user does, and reads what it made."""

import functools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pandas  # noqa: F401
import pytest

import tausample as library
from tausample.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests/programs"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
TAUSAMPLE = [sys.executable, "-m", "tausample"]
MPIRUN = ["mpirun", "--oversubscribe", "-np", "2"]
NOBODY = 65534


def cannot_run_here(reason):
    (pytest.fail if os.environ.get("TAUSAMPLE_REQUIRE_BPF") else pytest.skip)(reason)


def cache_of(uid):
    """So that a user without a home need not convert the C library's DWARF in each test."""
    return f"/tmp/tausample-tests-cache-{uid}"


@functools.cache
def as_ordinary_user():
    """A prefix for commands."""
    if os.geteuid():
        return []
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if subprocess.run([*prefix, *TAUSAMPLE, "--version"], capture_output=True, cwd="/").returncode:
        # The checkout lies in a private folder. This opens it, and gives nothing for profiling.
        prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [*prefix, "env", "HOME=/nonexistent", f"XDG_CACHE_HOME={cache_of(NOBODY)}"]


def _in_a_fork(arguments):
    """Importing pandas anew would be most of what such a command takes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        if not (pid := os.fork()):
            status = 1
            try:
                for fd, file in ((1, out), (2, errors)):
                    os.dup2(file.fileno(), fd)
                sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, closefd=False) for fd in (1, 2))
                sys.argv = ["tausample", *arguments]
                main()
            except SystemExit as end:
                status = end.code
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), errors.read())


def tausample(*arguments, status=0, prefix=(), **options):
    is_plain_reading = arguments[:1] in [("info",), ("report",), ("export",), ("view",)] and not (
        prefix or options
    )
    command = list(map(str, [*prefix, *TAUSAMPLE, *arguments]))
    options = {"stdin": subprocess.DEVNULL, **options} if "input" not in options else options
    if is_plain_reading:
        result = _in_a_fork(list(map(str, arguments)))
    else:
        result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr and "internal error" not in result.stderr, result.stderr
    assert status is None or result.returncode == status, result.stderr
    return result


def wait_until(condition, what):
    """For states that the kernel gives no event for."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"no {text!r} in {seen!r}"
        seen += line
    return seen


class Recording:
    def __init__(self, path, result=None, stolen=0):
        self.path, self.result, self.stolen = Path(path), result, stolen

    @functools.cached_property
    def info(self):
        return json.loads(tausample("info", self.path, "--json").stdout)

    @functools.cached_property
    def profile(self):
        return library.load(self.path).select()

    @functools.cached_property
    def table(self):
        profile = self.profile
        return profile.values.join(profile.nodes, on="node").join(profile.threads, on="thread")

    @functools.cached_property
    def samples(self):
        return self.table[self.table["kind"] == "sample"]

    @functools.cached_property
    def _nodes(self):
        return {node.Index: node for node in self.profile.nodes.itertuples()}

    def ancestry(self, node):
        """The nodes from the root down to this one."""
        path = []
        while node >= 0:
            path.append(self._nodes[node])
            node = path[-1].parent
        return path[::-1]

    def frames(self, node):
        return [each for each in self.ancestry(node) if each.kind in ("unwind", "sample")]

    @functools.cached_property
    def stacks(self):
        """Counts by tuples of function names, with "?" for a function that has none."""
        counts = Counter()
        for node, calls in zip(self.samples["node"], self.samples["calls"], strict=True):
            counts[tuple(name_of(frame) for frame in self.frames(node))] += calls
        return counts

    def through(self, function):
        return Counter({stack: n for stack, n in self.stacks.items() if function in stack})

    def calls(self, **where):
        """Counts by tuples of timer names, without the root."""
        timers = self.table[(self.table["kind"] == "timer") & (self.table["node"] > 0)]
        for column, value in where.items():
            timers = timers[timers[column] == value]
        counts = Counter()
        for node, calls in zip(timers["node"], timers["calls"], strict=True):
            counts[tuple(each.function for each in self.ancestry(node)[1:])] += calls
        return counts

    def times(self, column="inclusive"):
        """Seconds by timer name, over all paths and threads."""
        return self.table[self.table["kind"] == "timer"].groupby("function")[column].sum()

    def contexts_of(self, function):
        """Samples in a function, by the innermost timer."""
        samples, counts = self.samples[self.samples["function"] == function], Counter()
        for node, calls in zip(samples["node"], samples["calls"], strict=True):
            counts[next(e.function for e in self.ancestry(node) if e.kind == "context")] += calls
        return counts

    @property
    def complaints(self):
        """An ordinary user's rings hold few stack copies, so a busy machine may cost some."""
        is_perf = self.info["backend"] == "perf"
        usual = ("No kernel frames", "Samples lost to full buffers") if is_perf else ()
        warnings = (each for each in self.info["warnings"] if not each.startswith(usual))
        return [each for each in warnings if not (is_perf and self._tells_of_stolen_time(each))]

    def _tells_of_stolen_time(self, warning):
        """While the hypervisor stalls a CPU, perf's task clock runs on and no sample is taken."""
        shortfall = re.match(r"([\d.]+) of .* are in no sample", warning)
        return shortfall and float(shortfall[1]) <= self.stolen

    def warning(self, text):
        (found,) = (each for each in self.info["warnings"] if text in each)
        return found

    def tau_profile(self, *options):
        folder = Path(f"{self.path.name}-tau")
        tausample("export", self.path, "--format", "tau", "-o", folder, *options)
        return TauProfile(folder / "profile.0.0.0")


class TauProfile:
    """One profile.N.C.T file, read by the rules that pprof has."""

    def __init__(self, path):
        first, heading, *lines = Path(path).read_text().splitlines()
        count = int(first.split()[0])
        self.metadata = {
            each.findtext("name"): each.findtext("value")
            for each in ElementTree.fromstring(heading.rpartition(" # ")[2])
        }
        rows = [re.fullmatch(r'"(.*)" (.*) 0 GROUP="(.*)" ', line) for line in lines[:count]]
        self.values = {row[1]: list(map(int, row[2].split())) for row in rows}
        self.groups = {row[1]: row[3] for row in rows}
        assert len(self.values) == count and lines[count] == "0 aggregates"
        events = [re.fullmatch(r'"(.*)" (.*)', line) for line in lines[count + 3 :]]
        self.events = {event[1]: list(map(float, event[2].split())) for event in events}
        assert lines[count + 1 : count + 2] == [f"{len(self.events)} userevents"] * bool(events)


def probes(*patterns):
    return [word for pattern in patterns for word in ("--probe", pattern)]


def name_of(frame):
    return frame.function if isinstance(frame.function, str) else "?"


def is_whole(stack):
    return not stack[0].startswith("[stack cut")


def has_run(stack, *names):
    return any(stack[at : at + len(names)] == names for at in range(len(stack)))


def line_of(source, mark):
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if mark in line)
    return number


class Profiler:
    def __init__(self, backend):
        self.backend = backend
        self.prefix = as_ordinary_user() if backend == "perf" else []
        self._count = 0

    def run(self, *command, options=(), rate=2000, **more):
        self._count += 1
        path = Path(f"{self.backend}{self._count}").resolve()
        arguments = ("-o", path, *(("-F", rate) if rate else ()), *options, "--", *command)
        stolen_before = stolen_seconds()
        result = tausample("run", *arguments, **{"prefix": self.prefix, **more})
        assert f"backend    {self.backend}" in result.stderr
        return Recording(path, result, stolen_seconds() - stolen_before)

    def attach(self, start, pid, *options):
        """Returns once recording has begun."""
        recorder = start(*self.prefix, *TAUSAMPLE, "record", "--ebs", "--pid", pid, *options)
        read_until(recorder.stderr, "Ctrl-C stops")
        return recorder


def stolen_seconds():
    """What the hypervisor has taken from this machine's CPUs."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def undisturbed(record, most_stolen=math.inf):
    """A run shows nothing about sums if the machine held up its collector or its program.

    The perf backend's rings then overflow. Stolen time is on the sampling clock, not a CPU clock.
    A host can steal for minutes on end, so the least disturbed run may have to do.
    """
    whole = []
    for _ in range(10):
        recording = record()
        if recording.info["backend"] == "perf" and recording.info["samples"]["lost"]:
            continue
        whole.append(recording)
        if recording.stolen <= most_stolen:
            break
    return min(whole, key=lambda each: each.stolen, default=recording)
