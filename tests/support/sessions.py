"""Helpers for tests that watch, signal or tune a recording while it runs."""

import contextlib
import os
import sys

from support import (
    Recording,
    read_until,
    wait_until,
)
from tausample.sampler.system import procfs


def tuned(*constants):
    """tausample with other limits, so that a short run is like a long one."""
    script = "".join(
        f"import tausample.{module} as it; assert it.{name}; it.{name} = {value}; "
        for module, name, value in constants
    )
    script += "from tausample.cli.main import main; main()"
    return ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", script]


def collector_of(run):
    def found():
        return [pid for pid in children_of(run.pid) if session_of(pid) == pid]

    return wait_until(found, "there is a collector")[0]


def wait_for_ready(process, count=1):
    """Returns the programs' pids."""
    return [int(read_until(process.stdout, "ready").split()[-1]) for _ in range(count)]


def ranks_in(function):
    samples = Recording("out").samples
    return set(samples[samples["function"] == function]["rank"])


def children_of(pid):
    return [each for each in procfs.pids() if procfs.parent(each) == pid]


def session_of(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.getsid(pid)
