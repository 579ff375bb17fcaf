"""Checks the reading and decoding of Python frames against what an interpreter says itself."""

import json
import subprocess
from typing import NamedTuple

from support.paths import PROGRAMS
from support.waiting import wait_until
from tausample.sampler.processes import moved_code
from tausample.sampler.processes.files import Files
from tausample.sampler.processes.interpreters import Interpreters
from tausample.sampler.system import procfs
from tausample.sampler.system.inspector import Inspector
from tausample.symbolize.python.descriptions import Codes
from tausample.symbolize.python.layouts import version_number
from tausample.symbolize.python.line_tables import LineTable
from tausample.symbolize.python.stacks import MAX_FRAMES

BLOCKED = PROGRAMS / "python/blocked.py"
CASES = (
    *("callback", "constructor", "finalizer", "generator", "throw", "coroutine", "recursion"),
    *("too deep", "latin-1", "ucs2", "ucs4", "subclass", "surrogates", "long name"),
    *("large table", "traced", "fork", "thread"),
)
MODULES = ("argparse", "asyncio.base_events", "dataclasses", "html.entities", "typing")
_AS_SHOWN = {"a\udce9\ud800": r"a\xe9\ud800"}
_LONGEST_NAME = 1024
_READ = b"0 0x0 "  # how /proc begins the line of read(0, ...)


class Seen(NamedTuple):
    """A stack of programs/python/blocked.py, innermost first, without its function `block`."""

    read: list[tuple[str, str, int]]
    true: list[tuple[str, str, int]]
    is_whole: bool
    entries: list[str]  # the functions with which calls of the evaluation loop begin


def interpreter_of(pid, notes=None):
    """A live process's interpreter. Any notes are added to that list."""
    space = moved_code.present_space(pid, pid, Files())
    found = Interpreters((notes if notes is not None else []).append)
    return found.find(space, procfs.executable(pid))


def _is_reading(tid):
    return procfs.read(f"/proc/{tid}/syscall").startswith(_READ)


def _see(facts, pid, tid):
    wait_until(lambda: _is_reading(tid), "the thread to block")
    reading = interpreter_of(pid).read_stack(Inspector(), pid=pid, tid=tid)
    assert reading.stack, (facts["case"], reading.result)
    codes = Codes()
    codes.learn(reading.descriptions)
    runs = reading.stack.runs(lambda key, at: tuple(codes.get(key).place_of(at)))
    innermost, *frames = (frame for run in runs for frame in run)
    assert innermost[:2] == ("block", str(BLOCKED))
    entries = [run[-1][0] for run in runs if run]
    return Seen(frames, list(map(tuple, facts["stack"])), reading.stack.is_whole, entries)


def see_all(*python, outer_ids=lambda child, facts: (facts["pid"], facts["tid"])):
    """Runs programs/python/blocked.py, and returns what is Seen in each case."""
    seen, pipes = {}, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*python, BLOCKED], **pipes) as child:
        for facts in map(json.loads, child.stdout):
            seen[facts["case"]] = _see(facts, *outer_ids(child, facts))
            child.stdin.write(b"\n")
            child.stdin.flush()
    assert child.returncode == 0 and tuple(seen) == CASES
    return seen


def _as_shown(frame):
    name, file, line = (_AS_SHOWN.get(each, each) for each in frame)
    return name[:_LONGEST_NAME] + "..." if len(name) > _LONGEST_NAME else name, file, line


def check_stack(seen, case, minor):
    read, true = seen.read, list(map(_as_shown, seen.true))
    if minor < 11:  # its own frames have plain names
        read = [(name if "..." in name else name.split(".")[-1], *rest) for name, *rest in read]
    if case == "too deep":
        assert len(read) == MAX_FRAMES - 1 and read == true[: len(read)] and not seen.is_whole
    elif case == "throw" and minor == 9:  # where a traceback, too, ends at `outer`
        assert (read, seen.is_whole) == (true[:1], False)
    else:
        assert (read, seen.is_whole) == (true, True), case
    if case == "throw":  # which runs `inner`, and only links the frame of `outer`
        assert "inner" in seen.entries and "outer" not in seen.entries
    if case == "callback":
        assert any(name.endswith("<lambda>") for name in seen.entries)


def line_tables_of(python, *modules):
    """The lines that programs/python/line_tables.py prints."""
    command = [python, PROGRAMS / "python/line_tables.py", *modules]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def line_table(row, size=None):
    """The LineTable of such a line. With `size`, it is cut there."""
    return LineTable(
        bytes.fromhex(row["table"])[:size],
        version=version_number(row["minor"]),
        first_line=row["first_line"],
        is_cut=size is not None,
    )


def check_line_tables(rows):
    """Requires the first and last instruction of each range to have its line. Returns how many."""
    count = 0
    for row in map(json.loads, rows):
        table = line_table(row)
        for start, end, line in row["ranges"]:
            assert start == end or (table.line_at(start), table.line_at(end - 2)) == (line, line)
            count += 1
    return count
