"""The cost of one timed call, with whole call paths and no throttling."""

import shlex
import shutil
import statistics

from benchmarks import common

_CALLS, _CALLS_BY_UPROBE, _BATCHES = 100_000, 2_000, 15
_FLOOR = "hooks that only read the clock"


def _build(name: str, *flags: str) -> str:
    common.run(["gcc", "-O2", "-g", str(common.HERE / "calls.c"), *flags, "-o", name])
    return f"./{name}"


def _commands() -> dict[str, list[str]]:
    header = shlex.split(common.run([*common.TAUSAMPLE, "config", "--cflags"]))
    compiled = [_build("compiled", "-finstrument-functions"), str(_CALLS)]
    by_hand = [_build("by_hand", "-DBY_HAND", *header), str(_CALLS)]
    by_name = [_build("by_name", "-DBY_NAME", *header), str(_CALLS)]
    ours = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--no-throttle", "--backend"]
    probes = [f"--probe=plain:{name}" for name in ("outer", "middle", "inner", "empty")]
    hooks = ["gcc", "-O2", "-shared", "-fPIC", str(common.HERE / "clock_hooks.c"), "-o", "hooks.so"]
    common.run(hooks)
    commands = {
        "uftrace, compiler's hooks": ["uftrace", "record", "--no-libcall", "-d", "out", *compiled],
        "tausample, compiler's hooks": [*ours, "bpf", *compiled],
        "tausample, compiler's hooks, perf backend": [*ours, "perf", *compiled],
        "tausample, TAU_PROFILE_START": [*ours, "bpf", *by_hand],
        "tausample, TAU_PROFILE_START, perf backend": [*ours, "perf", *by_hand],
        "tausample, TAU_START": [*ours, "bpf", *by_name],
        "tausample, uprobes": [*ours, "bpf", *probes, _build("plain"), str(_CALLS_BY_UPROBE)],
        "no profiler, compiler's hooks": compiled,
        _FLOOR: ["env", "LD_PRELOAD=./hooks.so", *compiled],
    }
    for backend, calls in (("perf", _CALLS), ("bpf", _CALLS_BY_UPROBE)):
        counted = [*ours, backend, "--metrics=page-faults", compiled[0], str(calls)]
        commands[f"tausample, compiler's hooks, page faults, {backend} backend"] = counted
    if shutil.which("tau_exec"):
        tau = ["tau_exec", "-T", "serial", *by_hand]
        paths = ["TAU_CALLPATH=1", "TAU_CALLPATH_DEPTH=100"]
        commands["TAU, TAU_PROFILE_START, flat"] = ["env", "TAU_THROTTLE=0", *tau]
        commands["TAU, TAU_PROFILE_START"] = ["env", "TAU_THROTTLE=0", *paths, *tau]
    return commands


def _one_call(command: list[str]) -> float:
    cost = float(common.record(command, []))
    is_ours = command[: len(common.TAUSAMPLE)] == common.TAUSAMPLE
    if is_ours and common.our_facts()["timer_calls"]["empty"] != _BATCHES * int(command[-1]):
        raise SystemExit(f"{shlex.join(command)} did not count every call.")
    return cost


def measure() -> common.Rows:
    costs = common.interleaved(_commands(), _one_call, 15)
    peers = costs[_FLOOR], costs["uftrace, compiler's hooks"]
    return [
        [
            "Timer",
            "Nanoseconds a call",
            "Times the bare hooks', medians",
            "fastest turns",
            "Times uftrace's, medians",
            "fastest turns",
        ],
        *(
            [name, common.spread(each, 0)]
            + [f"{of(each) / of(peer):.2f}" for peer in peers for of in (statistics.median, min)]
            for name, each in costs.items()
        ),
    ]
