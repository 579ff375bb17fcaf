"""Chooses how events are collected."""

import os
import platform
from typing import Protocol

from tausample import cpusets, daemon
from tausample.bpf import perf_events, x86_64
from tausample.bpf.core import Core
from tausample.bpf.counters import UnavailableError
from tausample.bpf.events import Batch
from tausample.bpf.io_rows import IoRows
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.request import Request
from tausample.bpf.unwind_maps import UnwindMaps
from tausample.bpf.uprobes import Uprobes
from tausample.errors import TausampleError
from tausample.sampler import procfs
from tausample.sampler.options import Options
from tausample.sampler.perf_backend import PerfBackend
from tausample.tables import Array, Table

_CAP_SYS_ADMIN, _CAP_BPF = 21, 39
_KERNEL_ONLY = ("context-switches", "cs", "cpu-migrations", "migrations")


class Backend(Protocol):
    name: str
    is_served: bool  # by the daemon
    slots_fd: int | None
    kernel_choice: KernelChoice

    @property
    def failure(self) -> str | None:
        """Why it has stopped working."""

    @property
    def unwind_maps(self) -> UnwindMaps | None: ...

    @property
    def uprobes(self) -> Uprobes | None: ...

    @property
    def io(self) -> IoRows | None: ...

    @property
    def wake_fds(self) -> list[int]: ...

    @property
    def has_members(self) -> bool: ...

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None: ...

    def adopt(self, pid: int) -> None: ...

    def set_traced(self, thread: int, is_traced: bool) -> None: ...

    def stop_tracing(self) -> None: ...

    def has_news(self) -> bool:
        """False after a wake-up that needs no batch."""

    def drain(self) -> Batch: ...

    def read_totals(self) -> tuple[Table, Table]: ...

    def counts_of(self, thread: int) -> Array: ...

    @property
    def estimated_counters(self) -> list[int]: ...

    def stop(self) -> None: ...

    def counters(self) -> dict[str, int]: ...

    def close(self) -> None: ...


def highest_frequency() -> int:
    cap = perf_events.kernel_setting("perf_event_max_sample_rate")
    return min(cap or 1 << 31, 1_000_000_000 // perf_events.SHORTEST_PERIOD)


def _check(options: Options) -> None:
    if platform.machine() != x86_64.MACHINE:
        raise TausampleError("Recording needs an x86-64 machine.", "Reports work anywhere.")
    # An outer namespace's shows us too, but under another id.
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise TausampleError(
            "/proc is not this PID namespace's.", "Mount one: unshare --mount-proc."
        )
    if procfs.is_clock_shifted():
        raise TausampleError(
            "This time namespace shifts CLOCK_MONOTONIC, which the kernel's records do not follow.",
            "Start tausample outside it.",
        )
    if (
        options.period
        and not options.sample_source
        and options.period < 1e9 // (highest := highest_frequency())
    ):
        raise TausampleError(
            f"{1e9 / options.period:,.0f} samples a second is beyond the kernel's cap of "
            f"{highest:,} (kernel.perf_event_max_sample_rate).",
            f"Use -F {highest} or less, or a longer --ebs-period or TAU_EBS_PERIOD.",
        )


def _open_perf(
    options: Options, request: Request, cpus: list[int], why: TausampleError
) -> tuple[Backend, str]:
    if option := options.needs_bpf:
        raise TausampleError(f"{option} needs the bpf backend. {why.cause}", why.cure)
    if request.source and request.source.name in _KERNEL_ONLY:
        raise TausampleError(
            f"{request.source.name} happen in the kernel, which needs the bpf backend. {why.cause}",
            why.cure,
        )
    if request.source and request.source.excluded & perf_events.Flag.EXCLUDE_USER:
        raise TausampleError(f"Sampling kernel mode needs the bpf backend. {why.cause}", why.cure)
    lacking = ["--probe times nothing"] * bool(options.probes)
    lacking += ["--usdt records nothing"] * bool(options.markers)
    if options.select_file and not lacking:
        lacking = ["the select file only filters the program's own timers"]
    so = f", so {' and '.join(lacking)}" * bool(lacking)
    return PerfBackend(cpus, request), f"No kernel frames and no uprobes{so}. {why}"


def uses_daemon() -> bool:
    capabilities = int(procfs.fields("/proc/self/status").get("CapEff", "0"), 16)
    has_privilege = not os.geteuid() or capabilities & (1 << _CAP_BPF | 1 << _CAP_SYS_ADMIN)
    return not has_privilege and daemon.is_offered()


def open_bpf(cpus: list[int], request: Request, pid: int) -> Backend:
    if not uses_daemon():
        return Core(cpus, request)
    from tausample.daemon.client import RemoteCore

    return RemoteCore(cpus, request, pid)


def open_backend(options: Options, request: Request, pid: int) -> tuple[Backend, str | None]:
    """Also returns what the user should know about the choice."""
    _check(options)
    cpus = cpusets.usable_cpus(pid)
    if options.backend == "perf":
        if options.needs_uprobes or options.needs_bpf:
            what = options.needs_bpf or "uprobes for --probe or --usdt"
            raise TausampleError(f"The perf backend has no {what}.", "Leave out --backend perf.")
        return _open_perf(options, request, cpus, TausampleError("The bpf backend has them."))
    try:
        return open_bpf(cpus, request, pid), None
    except TausampleError as error:
        is_final = isinstance(error, UnavailableError) or options.backend == "bpf"
        if is_final or (options.needs_uprobes and not options.period):
            raise
        return _open_perf(options, request, cpus, error)
