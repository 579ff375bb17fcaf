"""Validates a request to record against the policy, and against what the daemon never serves."""

import errno
from pathlib import Path

from tausample.backend import records
from tausample.backend.errors import UnavailableError
from tausample.backend.request import Counter, Request
from tausample.bpf import feature_list
from tausample.daemon.policy import Policy
from tausample.errors import TausampleError
from tausample.linux import cpusets, perf_events, x86_64
from tausample.linux.perf_events import Flag

_MOST_PATTERNS, _LONGEST_PATTERN = 256, 256
_MODES = Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HYPERVISOR
_PMUS = Path("/sys/bus/event_source/devices")
NO_BCC = (
    "The daemon never serves --bcc, which is code for the kernel.",
    "Run it as root, or use --tracepoint or --kprobe.",
)


class ProbeRefusedError(OSError):
    """The daemon's refusal of a probe.

    It is an OSError, like the kernel's refusals, so that the recording goes on without the probe.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(errno.ECANCELED, reason)


def _only_counts(kind: int, config: int) -> bool:
    """Returns whether a perf event is a plain counter of one thread.

    Other PMUs set breakpoints and probes, trace, or watch a whole socket.
    """
    if kind == perf_events.TYPE_SOFTWARE:
        return 0 <= config <= perf_events.MAJOR_FAULTS
    if kind in (perf_events.TYPE_HARDWARE, perf_events.TYPE_CACHE):
        return True
    of_cores = {int(each.read_text()) for each in _PMUS.glob("cpu*/type")}
    return kind in {perf_events.TYPE_RAW, *of_cores} and not config & x86_64.ANY_THREAD


def _check_counter(counter: Counter) -> None:
    forms = [(counter.type, counter.config), *(form[1:] for form in counter.by_cpu)]
    if counter.excluded & ~_MODES.value or not all(_only_counts(*form) for form in forms):
        raise TausampleError(
            f"The daemon does not serve {counter.name}, which may count more than one thread.",
            "Use the processor's or the kernel's own counters, or run as root.",
        )


def rate_of(request: Request) -> int:
    """Returns the samples a second; 0 if sampling is off, or is on a counter."""
    return round(1e9 / request.period) if request.period and not request.source else 0


def check(request: Request, policy: Policy) -> None:
    """Raises TausampleError for a request that may not be served.

    A request that no real client would send raises ValueError.
    """
    patterns = (*request.tracepoints, *request.kernel_functions)
    if len(request.counters) > records.MAX_COUNTERS or not 0 <= (request.period or 0) < 1 << 62:
        raise ValueError("too many counters, or a bad period")
    if len(patterns) > _MOST_PATTERNS or any(len(each) > _LONGEST_PATTERN for each in patterns):
        raise UnavailableError(
            f"The daemon takes up to {_MOST_PATTERNS} patterns of {_LONGEST_PATTERN} characters.",
            "Use wildcards.",
        )
    served = {each.feature.name for each in feature_list.FEATURES if each.daemon_serves}
    if refused := request.features - served:
        raise TausampleError(
            f"The daemon does not serve the BPF feature '{min(refused)[:_LONGEST_PATTERN]}'.",
            "Run tausample as root.",
        )
    if request.has_bcc_probe:
        raise UnavailableError(*NO_BCC)
    for asked, allowed, option in (
        (request.tracepoints, policy.tracepoints, "tracepoint"),
        (request.kernel_functions, policy.kprobes, "kprobe"),
    ):
        if asked and not allowed:
            raise UnavailableError(
                f"The daemon's policy allows no --{option}.",
                "Ask the administrator; --kernel needs no permission.",
            )
    if rate_of(request) > policy.max_rate:
        raise TausampleError(
            f"The daemon's policy allows up to {policy.max_rate:,} samples a second.",
            f"Use -F {policy.max_rate} or less.",
        )
    for counter in filter(None, (*request.counters, request.source)):
        _check_counter(counter)


def cpus_for(asked: list[int], pids: list[int]) -> list[int]:
    """Returns those of the `asked` CPUs that lie in the cpuset of one of the processes.

    A sampling clock interrupts whatever runs on its CPU, so none is set on other users' CPUs.
    """
    if cpus := sorted(set(asked) & {cpu for pid in pids for cpu in cpusets.usable_cpus(pid)}):
        return cpus
    raise TausampleError("None of those CPUs is the caller's.")
