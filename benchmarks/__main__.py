"""python -m benchmarks [NAME...] prints Markdown tables. Run it as root on an idle machine.

`findings:CASE,CASE` picks some of that benchmark's cases.
"""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable

from benchmarks import (
    collector_cost,
    common,
    compiler_gains,
    daemon,
    first_report,
    io_cost,
    kernel_cost,
    long_run,
    many_probes,
    many_ranks,
    memory_cost,
    messages,
    openmp_cost,
    page_load,
    perf_replay,
    python_call_sites,
    python_cost,
    replay,
    sample_cost,
    short_job,
    size_and_report,
    slowdown,
    soak,
    start_up,
    timed_call,
    trace_exports,
    traced_call,
    unwind_tables,
    whole_stacks,
)
from benchmarks.planted import gains

BENCHMARKS: dict[str, Callable[[], common.Rows]] = {
    "sample-cost": sample_cost.measure,
    "python-sample-cost": sample_cost.of_python,
    "slowdown": slowdown.measure,
    "python": python_cost.measure,
    "python-call-sites": python_call_sites.measure,
    "short-job": short_job.measure,
    "long-run": long_run.measure,
    "replay": replay.measure,
    "perf-replay": perf_replay.measure,
    "collector-cost": collector_cost.measure,
    "first-report": first_report.measure,
    "timed-call": timed_call.measure,
    "traced-call": traced_call.measure,
    "trace-exports": trace_exports.measure,
    "many-probes": many_probes.measure,
    "kernel-cost": kernel_cost.measure,
    "io-cost": io_cost.measure,
    "messages": messages.measure,
    "memory-cost": memory_cost.measure,
    "openmp-cost": openmp_cost.measure,
    "start-up": start_up.measure,
    "many-ranks": many_ranks.measure,
    "page-load": page_load.measure,
    "daemon": daemon.measure,
    "size-and-report": size_and_report.measure,
    "unwind-tables": unwind_tables.measure,
    "whole-stacks": whole_stacks.measure,
    "findings": gains.measure,
    "compiler-gains": compiler_gains.measure,
    "soak": functools.partial(soak.measure, "bpf"),
    "soak-perf": functools.partial(soak.measure, "perf"),
}

for name in sys.argv[1:]:
    if name.startswith("findings:"):
        picked = name.removeprefix("findings:").split(",")
        BENCHMARKS[name] = functools.partial(gains.measure, *picked)
if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"No benchmark is called {unknown.pop()}. There are: {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        heading, *rows = BENCHMARKS[name]()
    print(f"\n{name}\n")
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(row), "|", flush=True)
