"""Finds out what this machine allows by trying it, on this process alone."""

import contextlib
import os
import resource
from typing import NamedTuple

from tausample import cpusets
from tausample.bpf import tracefs
from tausample.bpf.core import Core
from tausample.bpf.kernel_symbols import KernelSymbols
from tausample.bpf.request import Request
from tausample.errors import TausampleError
from tausample.printable import counted
from tausample.sampler import backend, site_probe
from tausample.sampler.metrics.survey import available
from tausample.sampler.perf_backend import PerfBackend
from tausample.sampler.probes import MAX_SINGLE_SITES

_ONE_SECOND = 1_000_000_000
_KERNEL = "system calls, faults and interrupts (--kernel)"
_TRACEPOINTS, _KPROBES = "tracepoints (--tracepoint)", "kernel functions (--kprobe)"
_SITE_PROBES = "a site's own probes (--bcc)"
_HIDDEN_NAMES = "They need root or CAP_SYSLOG, and kernel.kptr_restrict below 2."


class Finding(NamedTuple):
    feature: str
    works: bool
    detail: str = ""


def _try_uprobe(core: backend.Backend) -> str | None:
    """Returns what went wrong."""
    try:
        if core.uprobes:
            core.uprobes.hit_costs()
    except OSError as error:
        return f"{error.strerror}. They need root and a kernel with CONFIG_UPROBE_EVENTS."
    return None


def _with_bpf(core: backend.Backend, no_names: str) -> list[Finding]:
    problem = _try_uprobe(core)
    has_multi = bool(core.uprobes and core.uprobes.has_multi)
    slow = f"Up to {MAX_SINGLE_SITES} entries and exits in a file; Linux 6.10 has uprobe_multi."
    return [
        Finding("bpf backend: whole stacks with kernel frames", True),
        Finding("kernel function names", not no_names, no_names),
        Finding("timers (--probe)", not problem, problem or ""),
        Finding("thousands of timers at once", has_multi, "" if has_multi else slow),
    ]


def _problem_with(cpus: list[int], request: Request) -> str:
    try:
        backend.open_bpf(cpus, request, os.getpid()).close()
    except TausampleError as error:
        return str(error)
    return ""


def _kernel_events(cpus: list[int]) -> list[Finding]:
    problem = _problem_with(cpus, Request(None, times_kernel=True))
    refusal = _problem_with(cpus, Request(None, times_kernel=True, kernel_functions=("vfs_write",)))
    try:
        with tracefs.opened():
            no_tracefs = ""
    except OSError as error:
        no_tracefs = f"tracefs cannot be read: {error.strerror}."
    no_bcc = "Install python3-bpfcc, and the kernel's headers." * (not site_probe.is_available())
    return [
        Finding(feature, not detail, detail)
        for feature, detail in (
            (_KERNEL, problem),
            (_TRACEPOINTS, no_tracefs),
            (_KPROBES, refusal),
            (_SITE_PROBES, no_bcc),
        )
    ]


def _on_our_own(cpus: list[int], request: Request) -> list[Finding]:
    with contextlib.closing(Core(cpus, request)) as core:
        findings = _with_bpf(core, _HIDDEN_NAMES * KernelSymbols().hidden)
    return findings + _kernel_events(cpus)


def _through_daemon(cpus: list[int], request: Request) -> list[Finding]:
    from tausample.daemon.connection import standing

    policy, ruled_out = standing().policy, "The site's policy rules them out."
    with contextlib.closing(backend.open_bpf(cpus, request, os.getpid())) as core:
        first, *rest = _with_bpf(core, ruled_out * (not policy.kernel_frames))
    limits = (
        f"Through the daemon: {counted(policy.max_recordings, 'recording')} at a time, "
        f"at up to {policy.max_rate:,} Hz."
    )
    problem = _problem_with(cpus, Request(None, times_kernel=True))
    return [
        *(first._replace(detail=limits), *rest, Finding(_KERNEL, not problem, problem)),
        *(
            Finding(feature, bool(globs), f"Allowed: {', '.join(globs)}" if globs else ruled_out)
            for feature, globs in ((_TRACEPOINTS, policy.tracepoints), (_KPROBES, policy.kprobes))
        ),
        Finding(_SITE_PROBES, False, "They need root."),
    ]


def survey() -> list[Finding]:
    """The first finding says whether anything can be recorded."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # as a collector does
    cpus = cpusets.usable_cpus(os.getpid())
    request = Request(_ONE_SECOND, with_probes=True, measures_waits=True)
    try:
        findings = (_through_daemon if backend.uses_daemon() else _on_our_own)(cpus, request)
    except TausampleError as error:
        findings = [Finding("bpf backend: kernel frames and timers (--probe)", False, str(error))]
    try:
        with contextlib.closing(PerfBackend(cpus, request)):
            findings.append(Finding("perf backend: user stacks, with no privilege", True))
    except TausampleError as error:
        findings.append(Finding("perf backend: user stacks, with no privilege", False, str(error)))
    has_counters = any(name == "instructions" for _, name, _ in available(with_native=False))
    only_software = "`tausample events` lists the software ones." * (not has_counters)
    hardware = Finding("hardware counters (--metrics)", has_counters, only_software)
    can_record = findings[0].works or findings[-1].works
    rate = f"at up to {backend.highest_frequency():,} Hz" if can_record else ""
    return [Finding(f"recording {rate}".strip(), can_record), *findings, hardware]
