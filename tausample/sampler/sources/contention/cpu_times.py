"""Reads /proc/stat: what each CPU has spent its time on."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tausample.linux.softirqs import SOFTIRQS
from tausample.sampler.system import procfs

TICK = 1_000_000_000 // os.sysconf("SC_CLK_TCK")  # the unit of the file's times


class CpuTime(NamedTuple):
    """One CPU's nanoseconds."""

    tasks: int
    idle: int
    hard_interrupts: int
    soft_interrupts: int
    stolen: int


class CpuTimes(NamedTuple):
    """Each online CPU's times, and the count of each kind of soft interrupt."""

    by_cpu: dict[int, CpuTime]
    softirqs: dict[str, int]

    def since(self, earlier: "CpuTimes") -> Iterator[tuple[int, CpuTime]]:
        """Yields the growth of each CPU that both readings have."""
        for cpu, now in self.by_cpu.items():
            if then := earlier.by_cpu.get(cpu):
                yield cpu, CpuTime(*(max(a - b, 0) for a, b in zip(now, then, strict=True)))

    def commonest_softirq_since(self, earlier: "CpuTimes") -> str | None:
        counts = {name: n - earlier.softirqs.get(name, 0) for name, n in self.softirqs.items()}
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def parse(text: bytes) -> CpuTimes:
    """Parses the text of /proc/stat."""
    found = CpuTimes({}, {})
    for line in text.splitlines():
        name, _, values = line.partition(b" ")
        if name.startswith(b"cpu") and name[3:].isdigit():
            times = [int(each) * TICK for each in values.split()] + [0] * 8
            user, nice, system, idle, iowait, hard, soft, stolen = times[:8]
            found.by_cpu[int(name[3:])] = CpuTime(
                user + nice + system, idle + iowait, hard, soft, stolen
            )
        elif name == b"softirq":
            found.softirqs.update(zip(SOFTIRQS, map(int, values.split()[1:]), strict=False))
    return found


def read() -> CpuTimes:
    return parse(procfs.read("/proc/stat"))
