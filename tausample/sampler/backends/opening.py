"""Chooses a backend and opens it: BPF in process, BPF through the daemon, or perf."""

import os
import platform

from tausample import daemon
from tausample.backend.errors import NotServedError, ProtocolMismatchError, UnavailableError
from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.catalog import backends
from tausample.catalog.notes import Note
from tausample.errors import TausampleError
from tausample.linux import cpusets, perf_events, privilege, x86_64
from tausample.sampler.backends.metrics import unprivileged
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.settings.options import Options
from tausample.sampler.system import procfs


def highest_frequency() -> int:
    """Returns the most samples a second that the kernel allows on one CPU."""
    cap = perf_events.kernel_setting("perf_event_max_sample_rate")
    return min(cap or 1 << 31, 1_000_000_000 // perf_events.SHORTEST_PERIOD)


def _check(options: Options) -> None:
    """Raises TausampleError if no backend could record here with these options."""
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


def _open_perf(options: Options, request: Request, cpus: list[int], why: TausampleError) -> Backend:
    """Opens the perf backend, unless the options need BPF. `why` says why BPF is not used."""
    if option := options.needs_bpf:
        raise TausampleError(f"{option} needs the bpf backend. {why.cause}", why.cure)
    unprivileged.check(request, why)
    return PerfBackend(cpus, request)


def _needing_uprobes(options: Options) -> list[str]:
    """Returns the given flags that do less, or nothing, without uprobes."""
    flags = [
        flag for flag, given in (("--probe", options.probes), ("--usdt", options.markers)) if given
    ]
    return flags or (["--select-file"] if options.select_file else [])


def _fallback_advice(options: Options, why: TausampleError) -> Note | None:
    """Returns why the perf backend is used, if that is news to the user.

    It is if an option does less there, or if a daemon that would serve this user has failed to.
    """
    affected = _needing_uprobes(options)
    if not affected and (isinstance(why, NotServedError) or not uses_daemon()):
        return None
    if isinstance(why, ProtocolMismatchError):
        return backends.DAEMON_MISMATCH(affected=affected, **why.values)
    return backends.PERF_FALLBACK(affected=affected, message=why.cause, hint=why.cure)


def _has_privilege() -> bool:
    capabilities = (privilege.CAP_BPF, privilege.CAP_SYS_ADMIN)
    return privilege.is_root() or any(map(privilege.has, capabilities))


def uses_daemon() -> bool:
    """Returns whether the BPF backend would go through the daemon."""
    return not _has_privilege() and daemon.is_offered()


def may_use_bpf() -> bool:
    """Returns whether this user has the privilege for the BPF backend, or a daemon that has."""
    return _has_privilege() or daemon.is_offered()


def open_bpf(cpus: list[int], request: Request, pid: int) -> Backend:
    """Opens the BPF backend, in this process or through the daemon."""
    if not uses_daemon():
        from tausample.bpf.backend import BpfBackend

        return BpfBackend(cpus, request)
    from tausample.daemon.client import DaemonBackend

    return DaemonBackend(cpus, request, pid)


def open_backend(options: Options, request: Request, pid: int) -> tuple[Backend, Note | None]:
    """Opens the best backend that works. Returns it, and advice if the user needs any."""
    _check(options)
    cpus = cpusets.usable_cpus(pid)
    if options.backend == "perf":
        if options.needs_uprobes or options.needs_bpf:
            what = options.needs_bpf or "uprobes for --probe or --usdt"
            raise TausampleError(f"The perf backend has no {what}.", "Leave out --backend perf.")
        why = TausampleError("The perf backend was chosen.", "Leave out --backend perf.")
        backend = _open_perf(options, request, cpus, why)
        affected = _needing_uprobes(options)
        return backend, backends.PERF_CHOSEN(affected=affected) if affected else None
    try:
        return open_bpf(cpus, request, pid), None
    except TausampleError as error:
        is_final = isinstance(error, UnavailableError) or options.backend == "bpf"
        if is_final or (options.needs_uprobes and not options.period):
            raise
        return _open_perf(options, request, cpus, error), _fallback_advice(options, error)
