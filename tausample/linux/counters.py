"""Opens the perf event for a counter, and explains why one cannot be opened."""

import errno
from typing import Any

from tausample.backend.errors import UnavailableError
from tausample.backend.request import Counter, Request
from tausample.linux import perf_events

CLOCK = Counter("cpu-clock", perf_events.TYPE_SOFTWARE, perf_events.CPU_CLOCK)
WITH_TIMES = 3  # PERF_FORMAT_TOTAL_TIME_ENABLED and _RUNNING
EVENTS_CURE = "`tausample events` lists the counters that work here."
# Of the software events in linux/perf_event.h.
_CONTEXT_SWITCHES, _CPU_MIGRATIONS, _CGROUP_SWITCHES = 3, 4, 11


def _is_software(counter: Counter, *configs: int) -> bool:
    return counter.type == perf_events.TYPE_SOFTWARE and counter.config in configs


def is_cpu_time(counter: Counter) -> bool:
    return _is_software(counter, perf_events.CPU_CLOCK, perf_events.TASK_CLOCK)


def is_switches(counter: Counter) -> bool:
    return _is_software(counter, _CONTEXT_SWITCHES)


def is_of_kernel(counter: Counter) -> bool:
    """Returns whether a counter's events happen only in kernel mode."""
    is_schedulers = _is_software(counter, _CONTEXT_SWITCHES, _CPU_MIGRATIONS, _CGROUP_SWITCHES)
    return is_schedulers or counter.type == perf_events.TYPE_TRACEPOINT


def needs_own_samples(counter: Counter, request: Request) -> bool:
    """Returns whether the perf backend has to sample on a counter to say where it counts.

    Context switches show in the waits, and CPU time in the samples of the clock.
    """
    samples_time = bool(request.period) and request.source is None
    return not (is_switches(counter) or (is_cpu_time(counter) and samples_time))


def has_own_event(counter: Counter, request: Request) -> bool:
    """Returns whether the perf backend samples on a counter, as the source or as a metric."""
    return counter == request.source or needs_own_samples(counter, request)


def attributes(counter: Counter, cpu: int, flags: int = 0, **more: Any) -> perf_events.Attributes:
    """Returns the attributes of a counter's event on one CPU. `more` are further attributes."""
    own = ((kind, config) for cpus, kind, config in counter.by_cpu if cpu in cpus)
    kind, config = next(own, (counter.type, counter.config))
    flags |= counter.excluded
    return perf_events.Attributes(
        config, flags, kind, config1=counter.config1, config2=counter.config2, **more
    )


def open_on(counter: Counter, pid: int, cpu: int, flags: int = 0, **more: Any) -> int:
    """Opens a counter's event, and returns its descriptor.

    Raises UnavailableError if the counter is at fault, and OSError for a missing process,
    permission or descriptor.
    """
    try:
        return attributes(counter, cpu, flags, **more).open(pid, cpu)
    except (ProcessLookupError, PermissionError):
        raise
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        if error.errno == errno.ENOENT:
            cause = "this machine lacks it (virtual machines often have no hardware counters)"
        elif more.get("period"):
            cause = f"the kernel cannot sample on it ({error.strerror})"
        else:
            cause = f"the kernel cannot count it for a thread ({error.strerror})"
        raise UnavailableError(f"Cannot use {counter.name}: {cause}.", EVENTS_CURE) from error
