"""Opens counters, and says why one cannot be opened."""

import errno
from typing import Any

from tausample.bpf import perf_events
from tausample.bpf.request import Counter
from tausample.errors import TausampleError

CLOCK = Counter("cpu-clock", perf_events.TYPE_SOFTWARE, perf_events.CPU_CLOCK)
_CURE = "`tausample events` lists the counters that work here."


def attributes(counter: Counter, cpu: int, flags: int = 0, **more: Any) -> perf_events.Attributes:
    own = ((kind, config) for cpus, kind, config in counter.by_cpu if cpu in cpus)
    kind, config = next(own, (counter.type, counter.config))
    flags |= counter.excluded
    return perf_events.Attributes(
        config, flags, kind, config1=counter.config1, config2=counter.config2, **more
    )


def open_on(counter: Counter, pid: int, cpu: int, flags: int = 0, **more: Any) -> int:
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
        raise UnavailableError(f"Cannot use {counter.name}: {cause}.", _CURE) from error


class UnavailableError(TausampleError):
    """No other backend would do better."""
