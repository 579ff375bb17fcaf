"""What --trace adds to one timed call, and what an event takes on the disk."""

import statistics
from collections import defaultdict

from benchmarks import common

_CALLS, _CALLS_BY_UPROBE, _BATCHES = 100_000, 2_000, 15


def _commands() -> dict[str, list[str]]:
    source = str(common.HERE / "calls.c")
    common.run(["gcc", "-O2", "-g", source, "-finstrument-functions", "-o", "compiled"])
    common.run(["gcc", "-O2", "-g", source, "-o", "plain"])
    compiled = ["./compiled", str(_CALLS)]
    probed = ["--probe=plain:empty", "./plain", str(_CALLS_BY_UPROBE)]
    ours = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--no-throttle"]
    return {
        "uftrace, compiler's hooks": ["uftrace", "record", "--no-libcall", "-d", "out", *compiled],
        "tausample --trace, compiler's hooks": [*ours, "--trace", *compiled],
        "tausample, compiler's hooks": [*ours, *compiled],
        "tausample --trace, uprobes": [*ours, "--trace", *probed],
        "tausample, uprobes": [*ours, *probed],
    }


def _bytes_and_lost(command: list[str]) -> tuple[float, float] | None:
    """For each call that was kept, and as a share of all."""
    if command[0] == "uftrace":
        size = sum(each.stat().st_size for each in common.OUTPUT.glob("[0-9]*.dat"))
        return size / (_BATCHES * _CALLS), 0
    if trace := common.our_facts()["trace"]:
        return trace["bytes"] / trace["events"], trace["lost"] / (trace["lost"] + trace["events"])
    return None


def measure() -> common.Rows:
    commands = _commands()
    found: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)

    def one_call(command: list[str]) -> float:
        cost = float(common.record(command, []))
        found[*command] += filter(None, [_bytes_and_lost(command)])
        return cost

    rows = [["Timer", "Nanoseconds a call", "Bytes a call", "Calls lost, at worst"]]
    for name, costs in common.interleaved(commands, one_call, 7).items():
        rows.append([name, common.spread(costs, 0), "", ""])
        if traces := found[*commands[name]]:
            sizes, lost = zip(*traces, strict=True)
            rows[-1][2:] = f"{statistics.median(sizes):.1f}", f"{max(lost):.1%}"
    return rows
