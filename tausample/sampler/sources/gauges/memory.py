"""The gauge `memory`: each process's resident memory, and its peak."""

from collections.abc import Iterator

from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.gauges.gauge import Gauge, Reading
from tausample.sampler.system import procfs

# TAU's names, by the field of /proc/PID/status.
_NAMES = {
    "VmRSS": "Memory Footprint (VmRSS) (KB)",
    "VmHWM": "Peak Memory Usage Resident Set Size (VmHWM) (KB)",
}


class ResidentMemory(Gauge):
    """The memory that the kernel counts as resident."""

    def of_process(self, tid: int) -> Iterator[Reading]:
        status = procfs.fields(f"/proc/{tid}/status")
        for key, name in _NAMES.items():
            if key in status:
                yield Reading(name, float(status[key].split()[0]), unit="KB")

    def at_exit(self, process: Process) -> Iterator[Reading]:
        if process.peak_memory:
            yield Reading(_NAMES["VmHWM"], float(process.peak_memory), unit="KB")


GAUGE = ResidentMemory
