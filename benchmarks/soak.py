"""Whether the collector grows in a long run. SOAK_SECONDS changes the ten minutes."""

import os
import shlex
import shutil
import subprocess
import time

from benchmarks import common
from tausample.sampler.system import procfs

_READINGS = 10
_LIBRARIES, _THREADS = 8, 4  # as in soak.c


def _build() -> None:
    flags = shlex.split(common.run([*common.TAUSAMPLE, "config", "--cflags"]))
    source = ["-O2", "-g", "-pthread", *flags, str(common.HERE / "soak.c")]
    common.run(["mpicc", *source, "-o", "soak"])
    common.run(["gcc", "-DCHILD", *source, "-o", "child"])
    common.run(["gcc", "-DCHILD", "-shared", "-fPIC", *source, "-o", "lib0.so"])
    for number in range(1, _LIBRARIES):
        shutil.copy("lib0.so", f"lib{number}.so")


def _collector_of(supervisor: int) -> int:
    children = (pid for pid in procfs.pids() if procfs.parent(pid) == supervisor)
    return next(pid for pid in children if os.getsid(pid) == pid)


def _reading(collector: int) -> list[str]:
    status = procfs.fields(f"/proc/{collector}/status")
    megabytes = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "RssAnon", "VmHWM"))
    size = sum(path.stat().st_size for path in common.OUTPUT.glob("*.tsr"))
    descriptors = len(os.listdir(f"/proc/{collector}/fd"))
    return [*(f"{each:.1f}" for each in megabytes), str(descriptors), f"{size / 1e3:,.0f}"]


def measure(backend: str) -> common.Rows:
    _build()
    seconds = float(os.environ.get("SOAK_SECONDS", "600"))
    options = ["-o", str(common.OUTPUT), "--backend", backend, "--no-throttle"]
    if backend == "bpf":
        options += "--probe", "soak:probed", "--probe", "child:probed"
    command = [*common.TAUSAMPLE, "run", *options, "--", *common.MPIRUN]
    rows = [["Seconds", "RSS, MB", "Of it private", "Peak", "Descriptors", "Recording, KB"]]
    start = time.monotonic()
    with subprocess.Popen([*command, "./soak", str(seconds)], stdout=subprocess.PIPE) as run:
        for moment in (seconds * step / _READINGS for step in range(1, _READINGS + 1)):
            time.sleep(max(start + moment - time.monotonic(), 0))
            if run.poll() is None:
                rows.append([f"{moment:.0f}", *_reading(_collector_of(run.pid))])
        rounds = sum(map(int, run.communicate()[0].split()))
    if run.returncode:
        raise SystemExit(f"The soak ended with status {run.returncode}.")
    facts, works = common.our_facts(), rounds * (_THREADS + 1)
    expected = {"round": rounds, "MPI_Allreduce": rounds, "work": works}
    if backend == "bpf":
        expected["probed"] = works
    counted = {name: facts["timer_calls"].get(name) for name in expected}
    if counted != expected or facts["samples"]["lost"]:
        raise SystemExit(f"Counted {counted}, not {expected}; lost {facts['samples']['lost']}.")
    end = f"end: {facts['threads']:,} threads, {facts['processes']:,} processes"
    return [*rows, [end, "", "", "", "", f"{facts['bytes'] / 1e3:,.0f}"]]
