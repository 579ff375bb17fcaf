"""The settings of one recording."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tausample.sampler.select_file import SelectFile

DEFAULT_FREQUENCY = 293
DEFAULT_TRACE_SIZE = 1 << 30
GAUGES = {
    "memory": "TAU_TRACK_MEMORY_FOOTPRINT",
    "load": "TAU_TRACK_LOAD",
    "energy": "TAU_TRACK_POWER",
}
WALL_CLOCKS = {"TIME", "GET_TIME_OF_DAY", "CLOCK_GET_TIME", "LINUX_TIMERS", "P_WALL_CLOCK_TIME"}
_CPU_CLOCKS = {"ITIMER", "CPU-CLOCK", "TASK-CLOCK", "CPU_TIME", "P_VIRTUAL_TIME"}


def counter_or_none(source: str | None) -> str | None:
    """Sampling on any clock is sampling on CPU time."""
    return source if source and source.upper() not in WALL_CLOCKS | _CPU_CLOCKS else None


@dataclass(frozen=True)
class Throttle:
    is_on: bool = True
    # TAU's rule: a timer goes once a thread has more calls than this, shorter than this on average.
    calls: int = 100_000
    microseconds: float = 10
    budget: float = 0.05  # the share of a thread's time that uprobes may take


@dataclass(frozen=True)
class Options:
    output: Path | None = None
    is_sampling: bool = True
    sample_period: int = round(1e9 / DEFAULT_FREQUENCY)  # nanoseconds
    sample_source: str | None = None  # a counter; None for CPU time
    events_in_period: int | None = None  # of that counter
    measures_waits: bool = True
    times_kernel: bool = False
    tracks_io: bool = False
    tracks_memory: bool = False
    traces: bool = False
    trace_ranks: str | None = None  # as in 0-3,7
    max_trace_size: int = DEFAULT_TRACE_SIZE  # bytes, for each collector
    memory_classes: frozenset[str] | None = None  # None for all
    classes_have_context: bool = False
    tracepoints: tuple[str, ...] = ()
    kprobes: tuple[str, ...] = ()
    site_probe: Path | None = None
    metrics: tuple[str, ...] = ()
    gauges: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    select_file: SelectFile | None = None
    throttle: Throttle = field(default_factory=Throttle)
    by_call_site: bool = False
    delay: float = 0
    starts_paused: bool = False
    preloads: bool = True
    wrappers: tuple[Path, ...] = ()  # libraries that `tausample wrap` has made
    backend: str = "auto"
    rank_variable: str | None = None
    collector_cpus: str | None = None  # as in 0-3,7
    spool: Path | None = None
    presentation: dict[str, int | str | bool] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    profile_directory: Path | None = None
    warnings: tuple[str, ...] = ()

    @property
    def period(self) -> int | None:
        return self.sample_period if self.is_sampling else None

    @property
    def needs_uprobes(self) -> bool:
        return bool(self.probes or self.markers)

    @property
    def wants_uprobes(self) -> bool:
        """The runtime's timers read counters by way of one."""
        has_counters = bool(self.metrics or self.sample_source)
        return self.needs_uprobes or self.select_file is not None or has_counters

    @property
    def needs_bpf(self) -> str | None:
        """An option that cannot do without it."""
        options = {
            "--kernel": self.times_kernel,
            "--io": self.tracks_io,
            "--tracepoint": self.tracepoints,
            "--kprobe": self.kprobes,
            "--bcc": self.site_probe,
            "--metrics": set(self.metrics) - {self.sample_source},
        }
        return next((option for option, is_given in options.items() if is_given), None)


class Messages(Protocol):
    """How the collector speaks to the user."""

    def say(self, text: str) -> None: ...

    def progress(self, step: str, seconds: float) -> None: ...

    def failure(self, error: BaseException) -> None: ...

    def conclude(self, recording: Path, profile_directory: Path | None) -> None: ...
