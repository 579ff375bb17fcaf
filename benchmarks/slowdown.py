"""What the defaults take from LAMMPS on 2 ranks: summed from its parts, and by whole runs."""

import re
import shutil
import statistics

from benchmarks import common, sample_cost, watching
from tausample.loaders.summary.summary import summarize

_RATE, _RANKS, _SECONDS = 293, 2, 20
_TURNS_BY_STEPS = {1000: 9, 10_000: 5}


def _parts() -> dict[str, float]:
    """Shares of the ranks' time. The collector has no core of its own here, so all of it counts."""
    ours = common.profilers(_RATE)["tausample"]
    at_its_rate = common.profilers(sample_cost.RATE)["tausample"]
    bare = statistics.median(sample_cost.bare_and_sample(at_its_rate)[0] for _ in range(5))
    with watching.bpf_statistics():
        watched = watching.Watched(ours, common.lammps_for(_SECONDS))
        first = watched.at(3)
        costs = watched.at(_SECONDS - 1).since(first)
        watched.finish()
    summary, whole = summarize(common.OUTPUT), _RANKS * costs.moment
    return {
        "timer interrupts": costs.samples * bare / 1e6 / whole,
        "samples, in BPF": costs.sampling_in_bpf / whole,
        "waits and the rest of BPF": costs.rest_of_bpf / whole,
        "MPI timers": summary.estimated_probe_seconds / (summary.job.cpu_seconds or 1),
        "the collector": costs.collector / whole,
    }


def _loop_seconds(command: list[str]) -> float:
    return float(re.findall(r"Loop time of (\S+)", common.record(command, []))[-1])


def _whole_runs(steps: int, turns: int) -> common.Rows:
    lammps = common.lammps(steps)
    prefixes = common.profilers(_RATE)
    commands = {"": lammps} | {n: [*prefixes[n], *lammps] for n in ("tausample", "perf dwarf")}
    if shutil.which("tau_exec"):
        tau = common.tau(round(1e6 / _RATE), "TAU_EBS_UNWIND=1")
        commands["TAU"] = [*common.MPIRUN, *tau, *lammps[len(common.MPIRUN) :]]
    times = common.interleaved(commands, _loop_seconds, turns)
    plain = times.pop("")
    return [
        [f"{steps:,} steps under {name}, times the plain run", common.ratios(each, plain, 3)]
        for name, each in times.items()
    ]


def measure() -> common.Rows:
    parts = _parts()
    total, for_others = sum(parts.values()), (_RANKS - 1) * parts["the collector"]
    return [
        ["Cost", "Share of the ranks' time"],
        *([name, f"{share:.2%}"] for name, share in parts.items()),
        ["sum", f"{total:.2%}"],
        ["sum, if all ranks wait while the collector holds up one", f"{total + for_others:.2%}"],
        *(row for each in _TURNS_BY_STEPS.items() for row in _whole_runs(*each)),
    ]
