"""Python frames that BPF walks, against the stacks that the interpreter itself gives."""

import json
import re
import signal
import sys
from collections import Counter

import pytest
from support import PROGRAMS, TAUSAMPLE, Recording, read_until, wait_until

from tausample.sampler.system import procfs

EXACT, REUSED = (PROGRAMS / "python" / name for name in ("exact_stacks.py", "compiled_code.py"))
MOST_FRAMES = 512
RATE = 2000


def attach(start, pid, prefix=()):
    """Returns once the collector has seen the process, and so has told BPF of its interpreter."""
    options = ("--pid", pid, "--ebs", "-F", RATE, "--backend", "bpf", "-o", "out")
    recorder = start(*prefix, *TAUSAMPLE, "record", *options)
    read_until(recorder.stderr, "Ctrl-C stops")
    return recorder


def paths_of(recording, kind):
    """Yields the nodes from the root down of each row of a kind, with its count."""
    rows = recording.table[(recording.table["kind"] == kind) & (recording.table["calls"] > 0)]
    for node, calls in zip(rows["node"], rows["calls"], strict=True):
        yield recording.ancestry(node), calls


def python_frames(path):
    return [(each.function, each.line) for each in path if each.group == "python"]


def above_visit(recording, kind):
    """Counts the Python stacks that have called `visit`."""
    stacks = Counter()
    for path, calls in paths_of(recording, kind):
        frames = python_frames(path)
        names = [name for name, _ in frames]
        if "visit" in names and len(frames) <= MOST_FRAMES // 2:
            stacks[tuple(frames[: names.index("visit")])] += calls
    return stacks


@pytest.fixture(params=["root", "daemon"])
def prefixes(request, bpf):
    """Those of the program's command, and of the recorder's."""
    return ([], []) if request.param == "root" else [request.getfixturevalue("daemon").user()] * 2


def test_stacks_are_those_of_the_interpreter(prefixes, start):
    program = start(*prefixes[0], sys.executable, EXACT, "attached")
    lines = [read_until(program.stdout, "sleeper")]
    wait_until(lambda: procfs.is_blocked(program.pid), "it waits for input")
    recorder = attach(start, program.pid, prefixes[1])
    lines += program.communicate("\n")[0].splitlines()
    assert program.returncode == 0 and recorder.wait() == 0
    recording = Recording("out")
    truth = {each["way"]: tuple(map(tuple, each["stack"])) for each in map(json.loads, lines)}
    sleeper, recursion, _ = map(truth.pop, ("sleeper", "recursion", "entering"))
    assert len(truth) == 9

    assert set(above_visit(recording, "sample")) == set(truth.values())
    assert set(above_visit(recording, "blocked")) == set(truth.values())
    waits = [path for path, _ in paths_of(recording, "blocked")]
    assert sleeper in {tuple(python_frames(path)) for path in waits}

    # A callback has the C library's frames between its Python ones, and none of the interpreter's.
    names = next(
        n for p in waits if "visit" in (n := [e.function for e in p]) and "by_callback" in n
    )
    between = names[names.index("by_callback") + 1 : names.index("by_callback.<locals>.compare")]
    assert any("sort" in str(name) for name in between), names
    assert not any(str(name).startswith("_PyEval") for name in names)

    deep = max(waits, key=len)
    assert python_frames(deep)[:-1] == list(recursion[1 - MOST_FRAMES :])
    assert any(str(each.function).startswith("[stack cut") for each in deep)


def test_a_freed_code_object_lends_its_name_to_no_other(bpf, start):
    program = start(sys.executable, REUSED, 0.5)
    read_until(program.stdout, "ready")
    recorder = attach(start, program.pid)
    print(file=program.stdin, flush=True)
    assert int(read_until(program.stdout, "reused").split()[-1]) > 100
    program.send_signal(signal.SIGKILL)
    assert recorder.wait() == 0

    seen = set()
    for path, _ in paths_of(Recording("out"), "sample"):
        made = [each for each in path if re.match(r"calle[er]_", str(each.function))]
        if not made:
            continue
        number = int(made[0].function[-6:])
        first = number % 97 + 1
        expected = [(f"caller_{number}", first + 1), (f"callee_{number}", first)]
        assert python_frames(path)[2:] == expected[: len(made)]
        assert {each.file for each in made} == {f"made_{number}.py"}
        seen.add(number)
    assert len(seen) > 100


def test_a_crash_has_its_python_lines(bpf, start, folder):
    script = (
        "import ctypes\ndef peek():\n    ctypes.string_at(8)\nprint('ready')\ninput()\npeek()\n"
    )
    (folder / "crash.py").write_text(script)
    program = start("prlimit", "--core=0", sys.executable, "-u", "crash.py")
    read_until(program.stdout, "ready")
    recorder = attach(start, program.pid)
    program.communicate("\n")
    recorder.wait()
    (death,) = Recording("out").info["deaths"]
    lines = [(frame["function"], frame["line"]) for frame in death["stack"]]
    assert lines[-2:] == [("peek", 3), ("<module>", 6)] and lines[-3][0] == "string_at"
