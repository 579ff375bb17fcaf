"""What becomes of counters under the perf backend, which sees only a thread's user mode."""

import os

from tausample.backend.errors import UnavailableError
from tausample.backend.request import Counter, Request
from tausample.errors import TausampleError
from tausample.linux import counters, perf_events
from tausample.linux.perf_events import Flag
from tausample.sampler.backends.metrics import Metrics

_USER_MODE = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HYPERVISOR


def needs_kernel_mode(counter: Counter) -> bool:
    """Returns whether a counter would stay at 0. Context switches can be counted in other ways."""
    if counter.excluded & Flag.EXCLUDE_USER:
        return True
    return counters.is_of_kernel(counter) and not counters.is_switches(counter)


def loses_kernel_mode(counter: Counter) -> bool:
    """Returns whether a counter counts less than under the bpf backend."""
    is_whole = counters.is_cpu_time(counter) or counters.is_switches(counter)
    return not (is_whole or counter.excluded & Flag.EXCLUDE_KERNEL)


def user_mode_metrics(metrics: Metrics) -> list[str]:
    """Returns the metrics whose names stand for both modes, but which count only user mode."""
    return [
        name
        for name, terms in metrics.sums.items()
        if any(loses_kernel_mode(metrics.counters[index]) for _, index in terms)
    ]


def try_out(counter: Counter) -> None:
    """Opens a counter for this thread's user mode, and raises TausampleError if that fails."""
    try:
        os.close(counters.open_on(counter, 0, min(os.sched_getaffinity(0)), _USER_MODE))
    except UnavailableError as error:
        if counter.type <= perf_events.TYPE_RAW:
            raise
        # Such as msr, which cannot tell the two modes apart.
        cause = f"Cannot use {counter.name}: the kernel cannot count it for user mode alone."
        raise UnavailableError(cause, error.cure) from error
    except OSError as error:
        raise perf_events.explain(error) from error


def check(request: Request, why: TausampleError) -> None:
    """Raises TausampleError for a counter that would be wrong. `why` says why BPF is not used."""
    for counter in request.counters:
        is_source = counter == request.source
        if needs_kernel_mode(counter) or (is_source and counters.is_of_kernel(counter)):
            action = "Sampling on" if is_source else "Counting"
            raise TausampleError(
                f"{action} {counter.name} in the kernel needs the bpf backend. {why.cause}",
                why.cure,
            )
        if counters.is_switches(counter) and not request.measures_waits:
            raise TausampleError(
                f"The perf backend counts {counter.name} along with blocked time, which is off.",
                "Leave out --no-blocked.",
            )
        try_out(counter)
