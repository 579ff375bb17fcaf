"""The perf backend's threads, and the time they spend in the kernel, where it cannot sample."""

import os
from dataclasses import dataclass, field

from tausample.sampler import procfs


@dataclass
class PerfThread:
    id: int
    pid: int
    tid: int
    name: bytes
    clock_fd: int | None = None  # only those there at attach have one; it outlasts the thread
    cpu_time: int = 0
    periods_accounted: int = 0  # sampled, lost or put down to the kernel
    cpus: set[int] = field(default_factory=set)

    def read_cpu_time(self, is_alive: bool) -> None:
        if self.clock_fd is not None:
            self.cpu_time = int.from_bytes(os.read(self.clock_fd, 8), "little")
        elif is_alive:
            self.cpu_time = max(self.cpu_time, procfs.cpu_time(self.pid, self.tid))

    def take_kernel_periods(self, period: int) -> int:
        """The clock ticks in the kernel too, but those ticks give no sample.

        Each CPU's clock may hold the start of a period, which is no evidence of anything.
        """
        missing = self.cpu_time // period - max(len(self.cpus), 1) - self.periods_accounted
        self.periods_accounted += max(missing, 0)
        return max(missing, 0)
