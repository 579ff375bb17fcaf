"""A job script with a serial step, launches of two binaries, and a singleton, on two cores."""

import re

import pytest
from support import Recording, tausample
from support.headers import header_of

import tausample as library
from tausample.recording import schema, writer
from tausample.scopes import Scope

SECOND = 10**9
CONTEXT, CALLS = 3, 10
MODULES = {"/bin/one": 1, "/bin/two": 2}
FIRST, LAST = ({"rank_variable": "PMI_RANK", "world": key} for key in "ab")
# Each process's parent, executable, start and end in seconds, whether it computes, and the rest.
SCRIPT = [
    (None, "/bin/sh", 0, 5, False, {}),
    (1, "/bin/prepare", 0, 1, True, {}),
    (1, "/bin/mpiexec", 1, 2, False, {}),
    *((3, "/bin/one", 1, 2, True, FIRST | {"rank": rank}) for rank in range(3)),
    (1, "/bin/two", 2, 3, True, {"mpi_since": 2 * SECOND}),
    (7, "/bin/orted", 2, 3, False, {}),
    (7, "/bin/helper", 2, 3, False, {}),
    (1, "/bin/mpiexec", 3, 5, False, {}),
    (10, "/bin/one", 3, 4, True, LAST | {"rank": 0}),
]


def write(path, processes):
    """A process that computes takes one CPU second in `burn`, and calls `step` ten times."""
    header = header_of("sh", architecture="x86_64")
    path.mkdir()
    file = writer.Writer(path / "node.tsr", header)
    for name, id in MODULES.items():
        file.define(schema.Module(id, schema.ModuleKind.GENERATED, name))
        file.add_row("frames", (id, id, 0x1000, 0, schema.FrameKind.GENERATED))
        file.add_row("stacks", (id, 0, id))
    file.define(schema.Timer(1, "step", schema.TimerGroup.MANUAL, 0, schema.Provider.API))
    file.add_row("contexts", (CONTEXT, schema.ROOT_CONTEXT, 1))
    samples, timers = [], []
    for id, (parent, program, first, last, computes, rest) in enumerate(processes, 1):
        start, end, cpu_time = first * SECOND, last * SECOND, SECOND if computes else 0
        file.define(schema.Process(id, id, parent, start, [program], program, **rest))
        file.define(schema.Location(id, id, id, "main", start, end, cpu_time, allowed_cpus="0-1"))
        if computes:
            samples.append((id, CONTEXT, MODULES.get(program, 1), schema.End.ROOT, 0, 100, SECOND))
            timers.append((id, CONTEXT, CALLS, SECOND))
    file.write_slice(
        schema.Slice(
            start=0,
            end=5 * SECOND,
            samples=schema.table_of(schema.SAMPLES, samples),
            timers=schema.table_of(schema.TIMER_TOTALS, timers),
        )
    )
    file.write_names({id: [Scope("function", "burn", "a.c", 8)] for id in MODULES.values()}, {})
    file.write_status(schema.Status(ended="the program ended", exit_status=0))
    file.close()
    return path


@pytest.fixture
def script(tmp_path):
    return write(tmp_path / "script", SCRIPT)


def programs(path):
    """The executable and world of each process that is in a world."""
    threads = library.load(path).select().threads
    return list(zip(threads["executable"].str.removeprefix("/bin/"), threads["world"], strict=True))


def test_a_singleton_and_its_helper_are_a_world_in_starting_order(script):
    assert programs(script) == [*[("one", 0)] * 3, ("two", 1), ("helper", 1), ("one", 2)]


def test_a_shell_that_execs_a_singleton_keeps_its_earlier_steps_out_of_it(tmp_path):
    singleton = (None, "/bin/two", 0, 5, True, {"mpi_since": 2 * SECOND})
    path = write(tmp_path / "exec", [singleton, *SCRIPT[1:6]])
    assert programs(path) == [*[("one", 0)] * 3, ("two", 1)]


def test_the_summary_counts_the_calls_that_the_report_does(script):
    info, text = Recording(script).info, tausample("info", script).stdout
    assert info["timer_calls"] == {"step": 6 * CALLS}
    assert info["without_launchers"]["timer_calls"] == {"step": 5 * CALLS}
    assert "step: 50 calls" in text
    assert "reports leave out the launchers' 10 calls" in text
    report = tausample("report", script, "--view", "flat").stdout
    assert "mean of 5 ranks" in report and re.search(r"(?m) 10 +0 .* step$", report)


def test_a_serial_step_is_not_left_out_in_silence(script, tmp_path):
    expected = {"seconds": 1.0, "share": 1 / 6, "programs": ["prepare"]}
    assert Recording(script).info["launcher_time"] == expected
    for command in ("info", "report"):
        line = r"17% of the run's CPU time \(1.00 s, mostly prepare\).*--launchers"
        assert re.search(line, " ".join(tausample(command, script).stdout.split()))
    assert (
        "run's CPU time" not in tausample("report", script, "--view", "flat", "--launchers").stdout
    )
    idle = write(tmp_path / "idle", [SCRIPT[0], (1, "/bin/prepare", 0, 1, False, {}), *SCRIPT[2:]])
    assert Recording(idle).info["launcher_time"] is None


def test_only_threads_that_overlap_share_cores(script):
    (warning,) = Recording(script).info["binding"]
    assert warning.startswith("3 busy threads of ranks 0-2 share 2 cores")


def test_one_name_in_two_binaries_is_told_apart(script):
    rows = re.findall(
        r"(?m)^ *\S+ +(\S+) .*\[SAMPLE\] (.*)", tausample("report", script, "--view", "flat").stdout
    )
    assert rows == [("800.0", "burn [{a.c} {8}] (one)"), ("200.0", "burn [{a.c} {8}] (two)")]
    assert (
        "burn [{a.c} {8}]\n" in tausample("report", script, "--view", "flat", "--world", 0).stdout
    )


def test_hot_spots_say_what_their_shares_are_of(script):
    text = tausample("info", script).stdout
    assert re.search(r"80.0%  burn \(one\)\s+20.0%  burn \(two\)\s+\(shares of CPU", text)


@pytest.mark.parametrize("format", ["tau", "tau-merged"])
def test_a_recording_without_threads_is_not_exported(tmp_path, format):
    empty, output = write(tmp_path / "empty", []), tmp_path / "out"
    refusal = tausample("export", empty, "--format", format, "-o", output, status=2).stderr
    assert "no thread to export" in refusal and "tausample info" in refusal
    assert list(tmp_path.iterdir()) == [empty]
