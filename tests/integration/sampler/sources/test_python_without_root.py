"""Python frames under the perf backend, which reads them from outside."""

import itertools
import json
import signal
import sys
from collections import Counter

import pytest
from support import python_shares
from support.commands import TAUSAMPLE
from support.paths import PROGRAMS
from support.recording import Recording
from support.sessions import tuned
from support.waiting import wait_until

from tausample.catalog.python import UNKNOWN_FRAMES

SYSTEM_PYTHON = "/usr/bin/python3"
SCRIPTS = PROGRAMS / "python"
# The collector needs some CPU time to recognise an interpreter, and so gets as much as this takes.
AFTER_A_WARM_UP = (
    "import runpy, sys, time\n"
    "while time.thread_time() < 0.3: sum(range(1000))\n"
    "del sys.argv[0]\n"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
# As at Yama's scope 1, which this kernel may lack: the collector is refused, and its parent is not.
_REFUSED = (
    "type('Refused', (), {'read': lambda *_: b'', 'allows_direct_reads': lambda _: False, "
    "'system_call_line': lambda _: None, 'open_memory': lambda _: None})"
)
ONLY_THROUGH_PARENT = tuned(
    ("sampler.system.yama", "allows_only_ancestors", "lambda: True"),
    ("sampler.system.inspector", "stack_memory", _REFUSED),
)


def marked(script, mark):
    """The number of the line that has `mark` in it."""
    lines = (SCRIPTS / script).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if mark in line)
    return number


def stacks(recording, kind="sample"):
    """Seconds by stack. A Python frame is (function, line), and any other its name."""
    rows, seconds = recording.table.query(f"kind == '{kind}' and exclusive > 0"), Counter()
    for node, time in zip(rows["node"], rows["exclusive"], strict=True):
        path = (each for each in recording.ancestry(node) if each.kind in ("unwind", kind))
        names = ((e.function, e.line) if e.group == "python" else str(e.function) for e in path)
        seconds[tuple(names)] += time
    return seconds


def total(seconds, *frames):
    """The seconds of the stacks that have all these frames, in this order."""

    def has_all(stack):
        rest = iter(stack)
        return all(frame in rest for frame in frames)

    return sum(time for stack, time in seconds.items() if has_all(stack))


def test_known_shares_are_within_5_points(perf):
    recording = perf.run(SYSTEM_PYTHON, "-c", AFTER_A_WARM_UP, python_shares.SCRIPT, 1.2)
    python_shares.check(recording, recording.result.stdout, points=5)
    assert recording.through("_PyEval_EvalFrameDefault").total() < 0.01 * recording.stacks.total()


def test_calls_of_under_a_microsecond_have_their_true_callers_and_share(perf):
    script = SCRIPTS / "short_calls.py"
    recording = perf.run(SYSTEM_PYTHON, "-c", AFTER_A_WARM_UP, script, 1.2, rate=4000)
    ledger, seconds = json.loads(recording.result.stdout), stacks(recording)
    source = ["", *script.read_text().splitlines()]
    natives = {"crc32_z": "crc32(", "adler32_z": "adler32(", "cos": "cos("}
    checked = Counter()
    for stack, time in seconds.items():
        for caller, callee in itertools.pairwise(stack):
            if isinstance(caller, str) or not caller[0].startswith("calls"):
                continue
            if not isinstance(callee, str):
                assert f"{callee[0]}(" in source[caller[1]], stack
                checked[callee[0]] += time
            elif name := next((each for each in natives if each in callee), None):
                assert natives[name] in source[caller[1]], stack
                checked[name] += time
    assert len(checked) == 6 + len(natives)

    def share(task):
        frames = (time for stack, time in seconds.items() if any(task in each[0] for each in stack))
        return sum(frames)

    found = share("calls") / (share("calls") + share("loop"))
    assert found == pytest.approx(ledger["calls"] / sum(ledger.values()), abs=0.05)


@pytest.mark.parametrize(
    "command", [TAUSAMPLE, ONLY_THROUGH_PARENT], ids=["directly", "through_parent"]
)
def test_threads_and_a_forked_process_have_their_lines(perf, command):
    recording = perf.run(sys.executable, SCRIPTS / "workers.py", 0.4, profiler=command)
    seconds, run = stacks(recording), ("repeat", marked("workers.py", "  task()"))
    sorts = "order", marked("workers.py", "# sorts")
    assert total(seconds, run, sorts, "PyArray_Sort") > 0.15
    assert total(seconds, run, ("count", marked("workers.py", "# counts"))) > 0.15
    in_sort = [stack for stack in seconds if "PyArray_Sort" in stack]
    assert all(sorts in stack or UNKNOWN_FRAMES in stack for stack in in_sort)
    assert total(stacks(recording, "blocked"), ("follow", marked("workers.py", "# waits")), "wait4")


def test_kernel_time_has_its_line_even_where_process_vm_readv_is_forbidden(perf, build):
    container = [*perf.prefix, build("forbid.c", "-DONLY_BPF", "-DALSO_READING")]
    program = SYSTEM_PYTHON, "-c", AFTER_A_WARM_UP, SCRIPTS / "in_kernel.py", 0.6
    seconds = stacks(perf.run(*program, prefix=container))
    copies = total(seconds, ("copy", marked("in_kernel.py", "# copies")), "[kernel]")
    assert copies > 0.2
    assert total(seconds, ("copy", marked("in_kernel.py", "# sleeps")), "[kernel]") < copies / 4


def test_reused_code_never_lends_its_name_and_a_kill_is_no_error(perf):
    recording = perf.run(
        SYSTEM_PYTHON, SCRIPTS / "reused_code.py", 0.9, status=128 + signal.SIGKILL
    )
    nodes = recording.profile.nodes
    made = nodes[nodes["function"].str.startswith("made_", na=False)]
    assert len(made) > 20
    for node in made.itertuples():
        number = int(node.function.removeprefix("made_"))
        assert node.file == f"<made {number}>" and node.line - number % 100 in (1, 2)
        caller = nodes.loc[node.parent, "function"]
        assert caller in (("even", "odd")[number % 2], UNKNOWN_FRAMES)
    assert not [note for note in recording.info["notes"] if "python_code" in note["code"]]


def test_attaching_finds_running_and_sleeping_threads(perf, start):
    script = (
        "import sys, threading\n"
        "def spin():\n"
        "    while True: sum(range(100))\n"
        "threading.Thread(target=spin, daemon=True).start()\n"
        "print('ready', flush=True)\n"
        "sys.stdin.read()"
    )
    program = start(*perf.prefix, SYSTEM_PYTHON, "-c", script)
    program.stdout.readline()
    recorder = perf.attach(start, program.pid, "-o", "out", "-F", 2000)

    def ticks():
        with open(f"/proc/{program.pid}/stat") as stat:
            return int(stat.read().split()[13])

    enough = ticks() + 50
    wait_until(lambda: ticks() > enough, "the program has run")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    recording = Recording("out")
    assert total(stacks(recording), ("spin", 3)) > 0.2
    assert total(stacks(recording, "blocked"), ("<module>", 6), "read")


def test_a_closed_process_keeps_its_native_frames_and_gets_one_note(perf):
    command = tuned(("sampler.system.inspector", "stack_memory", _REFUSED))
    script = "import time\nwhile time.thread_time() < 0.2: sum(range(1000))"
    recording = perf.run(SYSTEM_PYTHON, "-c", script, profiler=command)
    assert recording.through("_PyEval_EvalFrameDefault")
    assert "python" not in set(recording.profile.nodes["group"])
    (code,) = (note["code"] for note in recording.info["notes"] if "python" in note["code"])
    assert code in ("python.closed", "python.closed_by_yama")
