"""The kinds of perf event that the backend opens on a thread."""

import enum
from dataclasses import dataclass

from tausample.backend.request import Counter, Request
from tausample.linux import counters, perf_events, x86_64
from tausample.linux.perf_events import Attributes, Flag
from tausample.sampler.backends.perf.reader import RingKind

USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HYPERVISOR | perf_events.TIMED
FROM_EXEC = Flag.DISABLED | Flag.ENABLE_ON_EXEC
# How many periods a sample stands for while the rate is lowered.
LOWERED_PERIODS = 8
# Periods are primes, so that samples do not fall in step with a loop.
FAULTS_FOR_A_SAMPLE = 509
_SOFTWARE_EVENTS_FOR_A_SAMPLE = 251
_COUNTER_FREQUENCY = 293
# Samples of faults and counters can come in bursts, which must leave room for the clock's.
_LARGEST_BURST_COPY = 16 << 10
# At higher rates a ring soon reaches its watermark, so no sample needs to wake the reader.
_SHORTEST_WAKING_PERIOD = 900_000

_TASK_CLOCK = Counter("task-clock", perf_events.TYPE_SOFTWARE, perf_events.TASK_CLOCK)
_DUMMY = Counter("dummy", perf_events.TYPE_SOFTWARE, perf_events.DUMMY)
# This one is counted when a fault has been handled, and so knows the size of the new page.
_FAULTS = Counter("minor-faults", perf_events.TYPE_SOFTWARE, perf_events.MINOR_FAULTS)


class Purpose(enum.IntEnum):
    """What an event is for."""

    TASKS = 0  # forks, exits, execs and mappings; it also counts CPU time
    SWITCHES = 1
    SAMPLES = 2  # on the clock, or on the request's source
    FAULTS = 3
    COUNTER = 4


@dataclass(frozen=True, kw_only=True)
class Role:
    """One kind of event."""

    purpose: Purpose
    counter: Counter
    period: int = 0  # 0 for an event that samples at a frequency, or not at all
    copy_bytes: int = 0
    # Of several roles for SAMPLES, only one is enabled at a time. At first that is the largest.
    is_largest: bool = True
    periods: int = 1  # how many of the request's periods `period` is
    column: int = 0  # a counter's index in the request

    @property
    def ring_kind(self) -> RingKind:
        kinds = {Purpose.TASKS: RingKind.TASK, Purpose.SWITCHES: RingKind.SWITCH}
        return kinds.get(self.purpose, RingKind.SAMPLE)

    @property
    def is_on_clock(self) -> bool:
        return self.purpose == Purpose.SAMPLES and self.counter == counters.CLOCK

    @property
    def is_multiplexed(self) -> bool:
        """Whether the event may have to take turns with others on the processor's counters."""
        return self.purpose == Purpose.COUNTER and self.counter.type != perf_events.TYPE_SOFTWARE

    def settings(self, is_inherited: bool) -> dict[str, int]:
        """Returns the event's attributes, but for those that name its counter."""
        flags = USER_ONLY | (Flag.INHERIT if is_inherited else 0)
        settings = {"read_format": counters.WITH_TIMES | perf_events.with_losses()}
        if self.purpose == Purpose.TASKS:
            flags |= Flag.TASK | perf_events.REPORT_MAPPINGS
            return settings | {"flags": flags, "wake_after_bytes": 1}
        if self.purpose == Purpose.SWITCHES:
            return settings | {"flags": flags | Flag.CONTEXT_SWITCH}

        sample_type = perf_events.SAMPLE_WITH_STACK
        if self.purpose == Purpose.FAULTS:
            sample_type |= perf_events.with_page_size()
        if not self.period:
            flags, sample_type = flags | Flag.FREQUENCY, sample_type | perf_events.SAMPLE_PERIOD
        if not self.is_largest or self.periods > 1:
            flags |= Flag.DISABLED
        # A stack that not even the largest copy holds is completed from the thread's present one,
        # which must happen at once.
        wakes = self.is_on_clock and self.is_largest and self.period >= _SHORTEST_WAKING_PERIOD
        return settings | {
            "flags": flags,
            "period": self.period or _COUNTER_FREQUENCY,
            "sample_type": sample_type,
            "user_registers": sum(1 << bit for bit in x86_64.PERF_REGISTER_BITS),
            "user_stack_bytes": self.copy_bytes,
            "wake_after_samples": int(wakes),
        }

    def for_a_thread(self, cpu: int) -> Attributes:
        """Returns the attributes of a thread's own event, for cores like that of `cpu`."""
        return counters.attributes(self.counter, cpu, **self.settings(is_inherited=False))


def _period_of(counter: Counter) -> int:
    """Returns the period for a counter of --metrics; 0 to have the kernel hold a frequency.

    Software events come in bursts, which the kernel's choice of a period would lag behind.
    """
    if counter.type != perf_events.TYPE_SOFTWARE:
        return 0
    if counter.config in (perf_events.CPU_CLOCK, perf_events.TASK_CLOCK):
        return 1_000_000_000 // _COUNTER_FREQUENCY
    return 1 if counter.config == perf_events.MAJOR_FAULTS else _SOFTWARE_EVENTS_FOR_A_SAMPLE


def needed_roles(request: Request, largest_copy: int) -> list[Role]:
    """Returns the events without which the request cannot be met."""
    roles = [Role(purpose=Purpose.TASKS, counter=_TASK_CLOCK)]
    if request.measures_waits:
        roles.append(Role(purpose=Purpose.SWITCHES, counter=_DUMMY))
    if request.period:
        roles.append(_sampling(request, largest_copy))
    for column, counter in enumerate(request.counters):
        if counter == request.source or not counters.needs_own_samples(counter, request):
            continue
        roles.append(
            Role(
                purpose=Purpose.COUNTER,
                counter=counter,
                period=_period_of(counter),
                copy_bytes=min(largest_copy, _LARGEST_BURST_COPY),
                column=column,
            )
        )
    return roles


def optional_roles(request: Request, largest_copy: int, smaller_copies: list[int]) -> list[Role]:
    """Returns the events that are opened where descriptors allow, the most useful first."""
    if not request.period:
        return []
    smaller = [_sampling(request, size, is_largest=False) for size in smaller_copies]
    faults = Role(
        purpose=Purpose.FAULTS,
        counter=_FAULTS,
        period=FAULTS_FOR_A_SAMPLE,
        copy_bytes=min(largest_copy, _LARGEST_BURST_COPY),
    )
    lowered = _sampling(request, largest_copy, periods=LOWERED_PERIODS)
    # Samples of faults explain kernel time, which only the clock's samples reveal.
    return [*smaller[:1], *([] if request.source else [faults]), lowered, *smaller[1:]]


def _sampling(
    request: Request, copy_bytes: int, *, is_largest: bool = True, periods: int = 1
) -> Role:
    return Role(
        purpose=Purpose.SAMPLES,
        counter=request.source or counters.CLOCK,
        period=(request.period or 0) * periods,
        copy_bytes=copy_bytes,
        is_largest=is_largest,
        periods=periods,
    )
