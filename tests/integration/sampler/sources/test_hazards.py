"""Exceptions, jumps, coroutines and forks: the program is unchanged, and the counts are exact."""

import subprocess
from collections import Counter

import pytest
from support import Recording, probes, read_until

COUNTS = {
    "exception": {"t_passed": 10, "t_thrower": 10, "t_by_hand": 10},
    "longjmp": {"t_jumped_over": 3000, "t_jumper": 3000, "t_large": 1, "t_leaf": 1},
    "deep_jump": {"t_deep_jump": 2100, "t_jumper": 1, "t_recurse": 2},
    "arrays": {"t_array": 6, "t_leaf": 1},
    "tail": {"t_tail": 10, "t_leaf": 10},
    "recursion": {"t_recurse": 1000},
    "lower_stack": {"t_resume": 6, "t_coroutine": 1, "t_yield": 5, "t_leaf": 5},
    "higher_stack": {"t_resume": 6, "t_coroutine": 1, "t_yield": 5, "t_leaf": 5},
    "fork": {"t_fork": 1, "t_leaf": 3},
    "exit": {"t_quit": 1, "t_leaf": -1},
    "signal_stack": {"t_interrupted": 1, "t_handler": 1, "t_leaf": 2},
}
PATHS = {
    "exception": {("t_passed",), ("t_passed", "t_thrower"), ("t_by_hand",)},
    "longjmp": {
        *(("t_jumped_over",), ("t_jumped_over", "t_jumper")),
        *(("t_large",), ("t_large", "t_leaf")),
    },
    "recursion": {("t_recurse",) * depth for depth in range(1, 1001)},
    "signal_stack": {
        *(("t_interrupted",), ("t_interrupted", "t_leaf")),
        *(("t_interrupted", "t_handler"), ("t_interrupted", "t_handler", "t_leaf")),
    },
}
# Who must be named as not having returned; for the rest there must be no warning at all.
FLAGGED = {
    "longjmp": "t_jumper",
    "deep_jump": "t_deep_jump",
    "lower_stack": "t_yield",
    "higher_stack": "t_resume",
    "exit": "t_quit",
}
TIMINGS = {
    "uprobes": ("bpf", "g++", (), probes("hazards:t_*")),
    "gcc": ("perf", "g++", ("-finstrument-functions",), ()),
    "clang": ("bpf", "clang++", ("-finstrument-functions", "-Wno-unknown-attributes"), ()),
    "both": ("bpf", "g++", ("-finstrument-functions",), probes("hazards:t_[a-l]*")),
}


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("hazard", COUNTS)
def test_the_program_is_unchanged_and_counts_are_exact(request, build, hazard, timing):
    backend, compiler, flags, options = TIMINGS[timing]
    program = build("hazards.cpp", *flags, compiler=compiler)
    plain = subprocess.run([program, hazard], capture_output=True, text=True)
    recording = request.getfixturevalue(backend).run(
        program, hazard, options=options, status=plain.returncode, rate=None
    )
    assert recording.result.stdout == plain.stdout

    expected, found = Counter(COUNTS[hazard]), Counter()
    expected["t_leaf"] += 1
    for path, calls in recording.calls().items():
        found[path[-1]] += calls * path[-1].startswith("t_")
    assert +found == +expected
    if hazard in PATHS:
        assert recording.calls().keys() == PATHS[hazard] | {("t_leaf",)}
    if hazard != "exit":
        assert recording.calls()[("t_leaf",)] >= 1  # all was closed by the end
    if hazard in FLAGGED:
        assert FLAGGED[hazard] in recording.warning("not seen to return")
    elif hazard == "exception" and timing in (
        "uprobes",
        "clang",
    ):  # only gcc runs the hook while unwinding
        assert "t_thrower" in recording.warning("not seen to return")
    else:
        assert not recording.complaints


def test_attaching_in_the_middle_of_a_timer(bpf, build, start):
    target = start(build("hazards.cpp"), "attach")
    read_until(target.stdout, "ready")
    recorder = bpf.attach(start, target.pid, "-o", "late", *probes("t_waiting", "t_leaf"))
    assert target.communicate("\n")[0] == "2\n" and target.returncode == 0
    assert recorder.wait() == 0 and Recording("late").calls() == {("t_leaf",): 2}
    assert "t_waiting" in Recording("late").warning("calls that began earlier there may be missing")
