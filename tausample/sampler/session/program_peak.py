"""Decides whether the peak of resident memory that wait4 gives is the launched program's own."""

from tausample.sampler.processes.tracker import Process
from tausample.sampler.system import procfs

# More KB than a held process touches between its release and its exec.
_GROWTH_BEFORE_EXEC = 8192


class ProgramPeak:
    """The peak of the process that `run` starts. Make it while that is still held.

    wait4's figure is the largest of the program's own, that of our Python before the exec, and
    those of the children that the program has waited for.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        held = procfs.fields(f"/proc/{process.record.pid}/status").get("VmHWM", "0")
        self._most_before_exec = int(held.split()[0]) + _GROWTH_BEFORE_EXEC

    def learn(self, kilobytes: int) -> None:
        """Takes wait4's figure, and keeps it if it can only be the program's."""
        process = self._process
        if kilobytes > self._most_before_exec and not process.has_forked:
            process.peak_memory = process.peak_memory or kilobytes
