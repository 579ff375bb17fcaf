"""How long it takes to attach to 2,000 functions of a running process, and to let go of them."""

import os
import signal
import subprocess
import time
from pathlib import Path

from benchmarks import common

_FUNCTIONS = 2000


def _build() -> None:
    names = [f"work{index}" for index in range(_FUNCTIONS)]
    bodies = (f'void {name}(int n) {{ if (n) printf("{name}"); sink++; }}\n' for name in names)
    calls = "".join(f"{name}(0);" for name in names)
    Path("many.c").write_text(
        f"#include <stdio.h>\nvolatile int sink;\n{''.join(bodies)}"
        f'int main(void) {{ while (getchar() > 0) {{ {calls} puts(""); fflush(stdout); }} }}'
    )
    common.run(["gcc", "-O2", "-g", "-fno-inline", "many.c", "-o", "many"])


def _attach_and_detach(options: list[str]) -> tuple[float, float]:
    with subprocess.Popen("./many", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdin and target.stdout
        common.record(["true"], [])
        record = [*common.TAUSAMPLE, "record", "-o", "out", "--pid", str(target.pid), *options]
        start = time.perf_counter()
        with subprocess.Popen(record, stderr=subprocess.PIPE) as recorder:
            assert recorder.stderr
            recorder.stderr.readline()
            attached = time.perf_counter()
            os.write(target.stdin.fileno(), b"\n")
            target.stdout.readline()
            stopped = time.perf_counter()
            recorder.send_signal(signal.SIGINT)
            recorder.communicate()
        ended = time.perf_counter()
    if sum(common.our_facts()["timer_calls"].values()) != (_FUNCTIONS if options else 0):
        raise SystemExit("Not every function was counted once.")
    return attached - start, ended - stopped


def measure() -> common.Rows:
    _build()
    cases = {"no probes": [], f"{_FUNCTIONS:,} functions": ["--probe", "many:work*"]}
    turns = [[_attach_and_detach(options) for options in cases.values()] for _ in range(5)]
    return [
        ["record --pid", "Seconds until it records", "Seconds from Ctrl-C to its exit"],
        *(
            [name, *(common.spread([turn[case][step] for turn in turns], 2) for step in (0, 1))]
            for case, name in enumerate(cases)
        ),
    ]
