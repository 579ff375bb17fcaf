"""The settings of one recording."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tausample.catalog.notes import Note
from tausample.sampler.settings.select_file import SelectFile

DEFAULT_FREQUENCY = 293
DEFAULT_TRACE_SIZE = 1 << 30
WALL_CLOCKS = {"TIME", "GET_TIME_OF_DAY", "CLOCK_GET_TIME", "LINUX_TIMERS", "P_WALL_CLOCK_TIME"}
_CPU_CLOCKS = {"ITIMER", "CPU-CLOCK", "TASK-CLOCK", "CPU_TIME", "P_VIRTUAL_TIME"}


def counter_or_none(source: str | None) -> str | None:
    """Returns the counter that a sample source names; None for a clock, which means CPU time."""
    return source if source and source.upper() not in WALL_CLOCKS | _CPU_CLOCKS else None


@dataclass(frozen=True, kw_only=True)
class Throttle:
    """When a timer costs too much, and is switched off."""

    is_on: bool = True
    # TAU's rule: a thread has more calls than `calls`, which average less than `microseconds`.
    calls: int = 100_000
    microseconds: float = 10
    budget: float = 0.05  # the share of a thread's time that uprobes may take


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What sources ask of the backend and of the runtime in each process."""

    bpf_features: tuple[str, ...] = ()  # names for `Request.features`
    bpf_only_flags: tuple[str, ...] = ()  # those given that the perf backend must refuse
    runtime_features: str = ""  # letters for `runtime.Requests.features`
    runtime_features_without_bpf: str = ""  # more letters, for work that is otherwise BPF's

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(
            bpf_features=self.bpf_features + other.bpf_features,
            bpf_only_flags=self.bpf_only_flags + other.bpf_only_flags,
            runtime_features=self.runtime_features + other.runtime_features,
            runtime_features_without_bpf=(
                self.runtime_features_without_bpf + other.runtime_features_without_bpf
            ),
        )


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user has asked of one recording, by flags and by TAU's settings.

    It travels to other nodes through msgspec, so every field needs a type that msgspec knows.
    """

    output: Path | None = None
    is_sampling: bool = True
    sample_period: int = round(1e9 / DEFAULT_FREQUENCY)  # nanoseconds
    sample_source: str | None = None  # a counter; None for CPU time
    events_in_period: int | None = None  # of that counter
    measures_waits: bool = True
    traces: bool = False
    trace_ranks: str | None = None  # as in 0-3,7
    max_trace_size: int = DEFAULT_TRACE_SIZE  # bytes, for each collector
    metrics: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    select_file: SelectFile | None = None
    may_slow_the_node: bool = False  # by many uprobes in a file that every process maps
    throttle: Throttle = field(default_factory=Throttle)
    by_call_site: bool = False
    delay: float = 0
    starts_paused: bool = False
    waits_for_all: bool = False  # also for the processes that outlive the command
    preloads: bool = True
    probes_libraries: bool = True  # uprobes time MPI and OpenMP where the runtime cannot
    wrappers: tuple[Path, ...] = ()  # libraries that `tausample wrap` has made
    backend: str = "auto"
    rank_variable: str | None = None
    collector_cpus: str | None = None  # as in 0-3,7
    spool: Path | None = None
    presentation: dict[str, int | str | bool] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    profile_directory: Path | None = None
    warnings: tuple[Note, ...] = ()  # about the settings themselves
    # The fields of each SourceSettings, by its name, and the sum of their needs.
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    needs: Needs = field(default_factory=Needs)

    @property
    def period(self) -> int | None:
        """The nanoseconds between samples; None if sampling is off."""
        return self.sample_period if self.is_sampling else None

    @property
    def needs_uprobes(self) -> bool:
        """Whether an option does nothing at all without uprobes."""
        return bool(self.probes or self.markers)

    @property
    def wants_uprobes(self) -> bool:
        """Whether uprobes are of use. Under BPF, the runtime's timers hit one to read counters."""
        has_counters = bool(self.metrics or self.sample_source)
        return self.needs_uprobes or self.select_file is not None or has_counters

    @property
    def needs_bpf(self) -> str | None:
        """The first flag given that cannot do without the BPF backend; None if there is none."""
        return next(iter(self.needs.bpf_only_flags), None)


class Messages(Protocol):
    """How the collector speaks to the user."""

    def say(self, text: str) -> None: ...

    def progress(self, step: str, seconds: float) -> None: ...

    def failure(self, error: BaseException) -> None: ...

    def write_profiles(self, recording: Path, profile_directory: Path) -> None: ...

    def prepare_to_conclude(self) -> None: ...

    def analysing(self, run_seconds: float) -> AbstractContextManager[None]: ...

    def conclude(self, recording: Path, profile_directory: Path | None) -> None: ...
