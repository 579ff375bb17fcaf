"""The whole time that profiling `true` takes, and that of --help."""

import compileall
import shutil

from benchmarks import common


def measure() -> common.Rows:
    # As pip does. Under PYTHONDONTWRITEBYTECODE a checkout would be compiled anew by each run.
    compileall.compile_dir(common.HERE.parent / "tausample", quiet=1)
    commands = {name: [*prefix, "true"] for name, prefix in common.profilers(293).items()}
    if shutil.which("tau_exec"):
        commands["TAU"] = [*common.tau(3413), "true"]
    commands["tausample --help"] = [*common.TAUSAMPLE, "--help"]
    times = common.interleaved(commands, lambda each: common.seconds(common.record, each, []), 9)
    rows = [["Command", "Seconds", "Times perf -g's"]]
    for name, each in times.items():
        ratio = "" if "--help" in name else common.ratios(each, times["perf -g"])
        rows.append([name, common.spread(each, 2), ratio])
    return rows
