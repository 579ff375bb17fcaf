"""Finds out what this machine allows by trying it, on this process alone."""

import contextlib
import os
from typing import NamedTuple

from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.bpf.backend import BpfBackend
from tausample.bpf.kernel.symbols import KernelSymbols
from tausample.errors import TausampleError
from tausample.linux import cpusets, distribution, tracefs
from tausample.runtime.reader.arena import LEAST_ADDRESS_SPACE
from tausample.sampler.backends import opening
from tausample.sampler.backends.metrics.survey import available
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.sources.kernel import bcc
from tausample.sampler.sources.uprobes.probes import MAX_SINGLE_SITES
from tausample.sampler.system import descriptors, procfs
from tausample.text.printable import counted

_ONE_SECOND = 1_000_000_000
_PERF = "perf backend: user stacks and waits, with no privilege"
_ONLY_WITH_BPF = "bpf backend: kernel frames, kernel events and --probe"
_KERNEL = "system calls, faults and interrupts (--kernel)"
_TRACEPOINTS, _KPROBES = "tracepoints (--tracepoint)", "kernel functions (--kprobe)"
_BCC_PROBES = "your own BPF programs (--bcc)"
_HIDDEN_NAMES = "They need root or CAP_SYSLOG, and kernel.kptr_restrict below 2."


class Capability(NamedTuple):
    """One line of `tausample check`. `detail` gives a limit, or how to get what is missing."""

    feature: str
    works: bool
    detail: str = ""


def _try_uprobe(backend: Backend) -> str | None:
    """Attaches a uprobe to this process. Returns what went wrong, or None."""
    try:
        if backend.bpf and backend.bpf.uprobes:
            backend.bpf.uprobes.hit_costs()
    except OSError as error:
        return f"{error.strerror}. They need root and a kernel with CONFIG_UPROBE_EVENTS."
    return None


def _with_bpf(backend: Backend, no_names: str) -> list[Capability]:
    """Returns what an open BPF backend can do. `no_names` says why kernel names are missing."""
    problem = _try_uprobe(backend)
    has_multi = bool(backend.bpf and backend.bpf.uprobes and backend.bpf.uprobes.has_multi)
    slow = f"Up to {MAX_SINGLE_SITES} entries and exits in a file; Linux 6.10 has uprobe_multi."
    return [
        Capability("bpf backend: whole stacks with kernel frames", True),
        Capability("kernel function names", not no_names, no_names),
        Capability("timers (--probe)", not problem, problem or ""),
        Capability("thousands of timers at once", has_multi, "" if has_multi else slow),
    ]


def _problem_with(cpus: list[int], request: Request) -> str:
    """Returns why the BPF backend refuses a request; empty if it does not."""
    try:
        opening.open_bpf(cpus, request, os.getpid()).close()
    except TausampleError as error:
        return str(error)
    return ""


def _kernel_events(cpus: list[int]) -> list[Capability]:
    problem = _problem_with(cpus, Request(None, features=frozenset({"kernel"})))
    refusal = _problem_with(
        cpus, Request(None, features=frozenset({"kernel"}), kernel_functions=("vfs_write",))
    )
    try:
        with tracefs.opened():
            no_tracefs = ""
    except OSError as error:
        no_tracefs = f"tracefs cannot be read: {error.strerror}."
    package = distribution.current().package("bcc")
    no_bcc = "" if bcc.is_available() else f"Install {package}, and the kernel's headers."
    return [
        Capability(feature, not detail, detail)
        for feature, detail in (
            (_KERNEL, problem),
            (_TRACEPOINTS, no_tracefs),
            (_KPROBES, refusal),
            (_BCC_PROBES, no_bcc),
        )
    ]


def _in_this_process(cpus: list[int], request: Request) -> list[Capability]:
    with contextlib.closing(BpfBackend(cpus, request)) as backend:
        found = _with_bpf(backend, _HIDDEN_NAMES if KernelSymbols().hidden else "")
    return found + _kernel_events(cpus)


def _through_daemon(cpus: list[int], request: Request) -> list[Capability]:
    from tausample.daemon.connection import status

    policy, ruled_out = status().policy, "The daemon's policy rules them out."
    with contextlib.closing(opening.open_bpf(cpus, request, os.getpid())) as backend:
        first, *rest = _with_bpf(backend, "" if policy.kernel_frames else ruled_out)
    limits = (
        f"Through the daemon: {counted(policy.max_recordings, 'recording')} at a time, "
        f"at up to {policy.max_rate:,} Hz."
    )
    problem = _problem_with(cpus, Request(None, features=frozenset({"kernel"})))
    found = [first._replace(detail=limits), *rest, Capability(_KERNEL, not problem, problem)]
    for feature, globs in ((_TRACEPOINTS, policy.tracepoints), (_KPROBES, policy.kprobes)):
        detail = f"Allowed: {', '.join(globs)}" if globs else ruled_out
        found.append(Capability(feature, bool(globs), detail))
    return [*found, Capability(_BCC_PROBES, False, "They need root.")]


def _counters(has_bpf: bool) -> list[Capability]:
    names = [name for _, name, _ in available(with_native=False, has_bpf=has_bpf)]
    detail = ""
    if "instructions" in names and not has_bpf:
        detail = "In user mode, which is what PAPI's presets count."
    elif names and "instructions" not in names:
        detail = "The kernel offers none here, as in most virtual machines."
    return [
        Capability("software counters, such as page-faults (--metrics)", "page-faults" in names),
        Capability("hardware counters (--metrics)", "instructions" in names, detail),
    ]


def _in_the_program(has_bpf: bool) -> list[Capability]:
    """Returns what the preloaded runtime gives, under either backend."""
    has_room = procfs.address_space_limit(os.getpid()) >= LEAST_ADDRESS_SPACE
    no_room = "" if has_room else "That takes 2 GB of ulimit -v. Raise that limit."
    through_libc = no_room or "Under `run`, for the calls that go through the C library."
    return [
        Capability("in-process timers: MPI, OpenMP, Kokkos, TAU's API, Python", has_room, no_room),
        Capability("the heap (--memory)", has_room, no_room),
        Capability("I/O by file (--io)", has_bpf or has_room, "" if has_bpf else through_libc),
    ]


def survey() -> list[Capability]:
    """Tries each capability. The first in the list says whether anything can be recorded."""
    descriptors.raise_limit()  # as a collector does
    cpus = cpusets.usable_cpus(os.getpid())
    request = Request(_ONE_SECOND, with_probes=True, measures_waits=True)
    try:
        of_bpf = (_through_daemon if opening.uses_daemon() else _in_this_process)(cpus, request)
    except TausampleError as error:
        of_bpf = [Capability(_ONLY_WITH_BPF, False, str(error))]
    try:
        with contextlib.closing(PerfBackend(cpus, request)):
            perf = Capability(_PERF, True)
    except TausampleError as error:
        perf = Capability(_PERF, False, str(error))
    has_bpf = of_bpf[0].works
    if not (has_bpf or perf.works):
        return [Capability("recording", False), perf, *of_bpf]
    recording = Capability(f"recording at up to {opening.highest_frequency():,} Hz", True)
    return [recording, perf, *_in_the_program(has_bpf), *_counters(has_bpf), *of_bpf]
