"""Chooses how events are collected."""

import os
import platform
from typing import Protocol

from tausample.bpf import perf_events, x86_64
from tausample.bpf.core import Core
from tausample.bpf.events import Batch
from tausample.bpf.unwind_maps import UnwindMaps
from tausample.bpf.uprobes import Uprobes
from tausample.errors import TausampleError
from tausample.sampler import procfs
from tausample.sampler.options import Options
from tausample.sampler.perf_backend import PerfBackend
from tausample.tables import Table


class Backend(Protocol):
    name: str
    unwind_maps: UnwindMaps | None
    uprobes: Uprobes | None
    slots_fd: int | None

    @property
    def wake_fds(self) -> list[int]: ...

    @property
    def has_members(self) -> bool: ...

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None: ...

    def adopt(self, pid: int) -> None: ...

    def drain(self) -> Batch: ...

    def read_timers(self) -> Table: ...

    def stop(self) -> None: ...

    def counters(self) -> dict[str, int]: ...

    def close(self) -> None: ...


def highest_frequency() -> int:
    cap = perf_events.kernel_setting("perf_event_max_sample_rate")
    return min(cap or 1 << 31, 1_000_000_000 // perf_events.SHORTEST_PERIOD)


def _check(options: Options) -> None:
    if platform.machine() != x86_64.MACHINE:
        raise TausampleError("Recording needs an x86-64 machine.", "Reports work anywhere.")
    if not os.path.exists("/proc/self/maps"):
        raise TausampleError(
            "/proc is not this PID namespace's.", "Mount one: unshare --mount-proc."
        )
    if options.period and options.period < 1e9 // (highest := highest_frequency()):
        raise TausampleError(
            f"{1e9 / options.period:,.0f} samples a second is beyond the kernel's cap of "
            f"{highest:,} (kernel.perf_event_max_sample_rate).",
            f"Use -F {highest} or less.",
        )


def open_backend(options: Options, pid: int) -> tuple[Backend, str | None]:
    """Also returns what the user should know about the choice."""
    _check(options)
    cpus = procfs.usable_cpus(pid)
    if options.backend == "perf":
        why = TausampleError("The bpf backend has them.")
        if options.needs_uprobes:
            raise TausampleError(
                "The perf backend has no uprobes for --probe or --usdt.",
                "Leave out --backend perf.",
            )
    else:
        try:
            return Core(cpus, options.period, options.wants_uprobes), None
        except TausampleError as error:
            if options.backend == "bpf" or (options.needs_uprobes and not options.period):
                raise
            why = error
    missing = "uprobes, so --probe times nothing" if options.needs_uprobes else "uprobes"
    if options.select_file and not options.needs_uprobes:
        missing += ", so the select file only filters the program's own timers"
    backend = PerfBackend(cpus, options.period or 0)
    return backend, f"No kernel frames and no {missing}. {why}"
