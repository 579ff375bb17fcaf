"""The time that one sample takes from the profiled thread."""

import math
import shutil
import statistics
import sys

from benchmarks import common, watching

# Near 1 kHz, and out of step with a kernel that ticks at that rate.
RATE, _TURNS = 950, 9
_PERIOD = round(1e6 / RATE)


def _gaps(seconds: float) -> list[str]:
    common.run(["gcc", "-O2", "-g", "-fno-omit-frame-pointer", f"{common.HERE}/gaps.c", "-ogaps"])
    return ["./gaps", str(_PERIOD), str(seconds)]


def bare_and_sample(prefix: list[str], command: list[str] | None = None) -> tuple[float, float]:
    """Microseconds."""
    bare, sample = map(float, common.record(prefix, command or _gaps(1)).split()[-2:])
    return bare, sample


def _in_bpf(command: list[str]) -> float:
    with watching.bpf_statistics():
        watched = watching.Watched(common.profilers(RATE)["tausample"], command)
        first = watched.at(0.4)
        costs = watched.at(1.1).since(first)
        watched.finish()
    return 1e6 * costs.sampling_in_bpf / costs.samples


def of_python() -> common.Rows:
    """A sample's time in BPF by its Python frames, in the interpreter that runs the benchmarks."""
    rows = [["Python frames", "Microseconds in BPF"]]
    for frames in ("10", "50"):
        command = [sys.executable, str(common.HERE / "python_depth.py"), frames]
        rows.append([frames, common.spread([_in_bpf(command) for _ in range(3)], 1)])
    return rows


def measure() -> common.Rows:
    prefixes, command = common.profilers(RATE), _gaps(1)
    if shutil.which("tau_exec"):
        prefixes["TAU"] = common.tau(_PERIOD)
        prefixes["TAU, 10 frames"] = common.tau(_PERIOD, "TAU_EBS_UNWIND=1")
    turns = common.interleaved(prefixes, lambda each: bare_and_sample(each, command), _TURNS)
    rows = [["Profiler", "Microseconds a sample", "Bare interrupt", "Ratio"]]
    for name, pairs in turns.items():
        if not (pairs := [pair for pair in pairs if not math.isnan(sum(pair))]):
            raise SystemExit(f"The gaps of {name} were not found.")
        bare, samples = zip(*pairs, strict=True)
        ratios = common.ratios(samples, bare)
        rows.append([name, common.spread(samples, 1), f"{statistics.median(bare):.1f}", ratios])
    in_bpf = [_in_bpf(command) for _ in range(5)]
    return [*rows, ["tausample, in BPF alone", common.spread(in_bpf, 1), "", ""]]
