"""The BPF backend's part of --kernel. programs/kernel_events.h has the BPF code."""

import contextlib
from collections.abc import Sequence

from tausample.bpf import libbpf
from tausample.bpf.feature import Feature
from tausample.bpf.kernel.links import KernelLinks
from tausample.linux import perf_events, x86_64
from tausample.linux.perf_events import Attributes

# Each kind of interrupt: its program, and the common prefix of its two tracepoints.
_INTERRUPTS = (
    ("ts_irq", "irq_handler"),
    ("ts_softirq", "softirq"),
    *(("ts_vector", name) for name in x86_64.INTERRUPT_TRACEPOINTS),
)


class KernelFeature(Feature):
    """Times system calls, page faults and interrupts, in the same rows as other timers."""

    name = "kernel"
    makes_timers = True
    programs = (
        "ts_syscall",
        "ts_syscall_end",
        "ts_user_fault",
        "ts_kernel_fault",
        "ts_fault_end",
        "ts_irq",
        "ts_irq_end",
        "ts_softirq",
        "ts_softirq_end",
        "ts_vector",
        "ts_vector_end",
    )

    def __init__(self, loaded: libbpf.Object, cpus: Sequence[int]) -> None:
        super().__init__(loaded, cpus)
        self._links = KernelLinks()

    def attach(self) -> None:
        """Attaches each end before its beginning, so that no timer opens that could not close."""
        links, fd_of = self._links, self._loaded.program_fd
        for program in ("ts_syscall_end", "ts_syscall"):
            self._loaded.attach(program)
        for cpu in self._cpus:
            for handled in (perf_events.MINOR_FAULTS, perf_events.MAJOR_FAULTS):
                links.to_event(fd_of("ts_fault_end"), Attributes(handled, period=1), cpu)
        links.to_raw_tracepoint(fd_of("ts_user_fault"), "page_fault_user")
        links.to_raw_tracepoint(fd_of("ts_kernel_fault"), "page_fault_kernel")
        for program, name in _INTERRUPTS:
            # Which of these tracepoints exist depends on the kernel's configuration.
            with contextlib.suppress(FileNotFoundError):
                links.to_raw_tracepoint(fd_of(f"{program}_end"), f"{name}_exit")
                links.to_raw_tracepoint(fd_of(program), f"{name}_entry")

    def losses(self) -> dict[str, int]:
        return {"kernel_events_skipped": sum(map(self._loaded.recursion_misses, self.programs))}

    def close(self) -> None:
        self._links.close()
