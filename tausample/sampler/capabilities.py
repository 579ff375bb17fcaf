"""Finds out what this machine allows by trying it, on this process alone."""

import contextlib
import os
from typing import NamedTuple

from tausample.bpf import kernel_hooks, tracefs
from tausample.bpf.core import Core
from tausample.bpf.kernel_symbols import KernelSymbols
from tausample.bpf.request import Request
from tausample.errors import TausampleError
from tausample.sampler import backend, procfs, site_probe
from tausample.sampler.metrics.survey import available
from tausample.sampler.perf_backend import PerfBackend
from tausample.sampler.plan import NO_FUNCTION_PROBES
from tausample.sampler.probes import MAX_SINGLE_SITES
from tausample.sampler.throttling import measure_hit_costs

_ONE_SECOND = 1_000_000_000


class Finding(NamedTuple):
    feature: str
    works: bool
    detail: str = ""


def _try_uprobe(core: Core) -> str | None:
    """Returns what went wrong."""
    try:
        if core.uprobes:
            measure_hit_costs(core.uprobes)
    except OSError as error:
        return f"{error.strerror}. They need root and a kernel with CONFIG_UPROBE_EVENTS."
    return None


def _with_bpf(core: Core) -> list[Finding]:
    problem, hidden = _try_uprobe(core), KernelSymbols().hidden
    has_multi = bool(core.uprobes and core.uprobes.has_multi)
    slow = f"Up to {MAX_SINGLE_SITES} entries and exits in a file; Linux 6.10 has uprobe_multi."
    return [
        Finding("bpf backend: whole stacks with kernel frames", True),
        Finding("kernel function names", not hidden, "Set kernel.kptr_restrict to 1." * hidden),
        Finding("timers (--probe)", not problem, problem or ""),
        Finding("thousands of timers at once", has_multi, "" if has_multi else slow),
    ]


def _kernel_events(cpus: list[int]) -> list[Finding]:
    request = Request(None, times_kernel=True, kernel_functions=("vfs_write",))
    try:
        with contextlib.closing(Core(cpus, request)) as core:
            problem, refusal = "", core.refused_functions.get("vfs_write", "")
    except TausampleError as error:
        problem = refusal = str(error)
    if refusal and not kernel_hooks.has_kprobes():
        refusal = " ".join(NO_FUNCTION_PROBES)
    try:
        with tracefs.opened():
            no_tracefs = ""
    except OSError as error:
        no_tracefs = f"tracefs cannot be read: {error.strerror}."
    no_bcc = "Install python3-bpfcc, and the kernel's headers." * (not site_probe.is_available())
    return [
        Finding(feature, not detail, detail)
        for feature, detail in (
            ("system calls, faults and interrupts (--kernel)", problem),
            ("tracepoints (--tracepoint)", no_tracefs),
            ("kernel functions (--kprobe)", refusal),
            ("a site's own probes (--bcc)", no_bcc),
        )
    ]


def survey() -> list[Finding]:
    """The first finding says whether anything can be recorded."""
    cpus = procfs.usable_cpus(os.getpid())
    request = Request(_ONE_SECOND, with_probes=True, measures_waits=True)
    try:
        with contextlib.closing(Core(cpus, request)) as core:
            findings = _with_bpf(core)
        findings += _kernel_events(cpus)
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
