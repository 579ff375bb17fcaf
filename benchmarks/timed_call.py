"""The cost of one timed call, with whole call paths and no throttling."""

import shlex
import shutil
import statistics

from benchmarks import common

_CALLS, _CALLS_BY_UPROBE, _BATCHES = 100_000, 2_000, 15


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
    commands = {
        "uftrace, compiler's hooks": ["uftrace", "record", "--no-libcall", "-d", "out", *compiled],
        "tausample, compiler's hooks": [*ours, "bpf", *compiled],
        "tausample, compiler's hooks, perf backend": [*ours, "perf", *compiled],
        "tausample, TAU_PROFILE_START": [*ours, "bpf", *by_hand],
        "tausample, TAU_START": [*ours, "bpf", *by_name],
        "tausample, uprobes": [*ours, "bpf", *probes, _build("plain"), str(_CALLS_BY_UPROBE)],
        "no profiler, compiler's hooks": compiled,
    }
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
    uftrace = costs["uftrace, compiler's hooks"]
    return [
        ["Timer", "Nanoseconds a call", "Times uftrace's, medians", "fastest turns"],
        *(
            [name, common.spread(each, 0)]
            + [f"{of(each) / of(uftrace):.2f}" for of in (statistics.median, min)]
            for name, each in costs.items()
        ),
    ]
