"""Reads what a running recording has cost so far, from the kernel's own accounts."""

import contextlib
import os
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import common
from tausample.linux import syscalls
from tausample.sampler.system import procfs

_ENABLE_STATS, _PERF_EVENT_PROGRAM = 32, "7"


class Costs(NamedTuple):
    """In seconds."""

    moment: float
    collector: float
    sampling_in_bpf: float
    rest_of_bpf: float
    samples: int

    def since(self, earlier: "Costs") -> "Costs":
        return Costs._make(now - then for now, then in zip(self, earlier, strict=True))


@contextlib.contextmanager
def bpf_statistics() -> Iterator[None]:
    """The kernel times each run of a BPF program for as long as this descriptor is open."""
    fd = syscalls.bpf(_ENABLE_STATS, struct.pack("I", 0))
    try:
        yield
    finally:
        os.close(fd)


def _programs(pid: int) -> list[dict[str, str]]:
    found = (procfs.fields(str(each)) for each in Path(f"/proc/{pid}/fdinfo").iterdir())
    return [each for each in found if "run_time_ns" in each]


class Watched:
    """`tausample run` with the bpf backend, under way."""

    def __init__(self, prefix: Sequence[str], command: Sequence[str]) -> None:
        common.remove_output()
        self.process = subprocess.Popen(
            [*prefix, *command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        while not list(common.OUTPUT.glob("*.tsr")):
            if self.process.poll() is not None:
                raise SystemExit(f"{' '.join(prefix)} failed.")
            time.sleep(0.01)
        self._began, pid = time.monotonic(), self.process.pid
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        self._collector = next(child for child in children if os.getsid(child) == child)

    def at(self, seconds: float) -> Costs:
        time.sleep(max(self._began + seconds - time.monotonic(), 0))
        tasks = Path(f"/proc/{self._collector}/task").glob("*/schedstat")
        programs = _programs(self._collector)
        status = Path(f"/proc/{self._collector}/stat").read_text().rpartition(")")[2].split()
        of_children = sum(map(int, status[13:15])) / os.sysconf("SC_CLK_TCK")
        (sampling,) = (each for each in programs if each["prog_type"] == _PERF_EVENT_PROGRAM)
        return Costs(
            time.monotonic(),
            sum(int(each.read_text().split()[0]) for each in tasks) / 1e9 + of_children,
            int(sampling["run_time_ns"]) / 1e9,
            sum(int(each["run_time_ns"]) for each in programs if each is not sampling) / 1e9,
            int(sampling["run_cnt"]),
        )

    def megabytes(self, field: str) -> float:
        return int(procfs.fields(f"/proc/{self._collector}/status")[field].split()[0]) / 1024

    def finish(self) -> str:
        output = self.process.communicate()[0]
        if self.process.returncode:
            raise SystemExit(f"The recording ended with status {self.process.returncode}.")
        return output
