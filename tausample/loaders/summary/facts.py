"""The facts of a recording, as the run summary, `info` and the page take them."""

from dataclasses import dataclass
from typing import NamedTuple

from tausample.analysis.rules import trust
from tausample.analysis.rules.figures import Figures
from tausample.analysis.rules.launcher_time import LauncherTime
from tausample.analysis.rules.trust import Check
from tausample.catalog.events import EventType
from tausample.catalog.notes import Note
from tausample.loaders.recording.numbering import World
from tausample.loaders.summary.fatal_signals import KilledProcess
from tausample.loaders.summary.sample_totals import SampleTotals
from tausample.loaders.summary.topics import Topic
from tausample.loaders.summary.trace_totals import TraceTotals


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How a recording was made. The fields are keys of `info --json`; None is for not known."""

    command: list[str] | None = None  # empty if it attached
    attached_pid: int | None = None
    backend: str | None = None
    through_daemon: bool = False
    attached_to: str | None = None  # a job or a cgroup
    frequency: float | None = None  # of sampling, in Hz, if the clock drove it
    sample_source: str | None = None  # otherwise the counter that did
    events_in_period: int | None = None  # of that counter
    settings_file: str | None = None
    architecture: str | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """What ran, where, and how it ended. The fields are keys of `info --json`."""

    hosts: list[str]
    started: float | None  # seconds since the epoch
    ended: str | None  # why; None while a collector runs, or if it was killed
    exit_status: int | None
    ranks: list[int]
    job_size: int | None
    missing_ranks: str  # as in 0-3,7
    processes: int
    launcher_processes: int
    threads: int
    cpu_seconds: float | None  # by the kernel's account


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What timers, events and counters have counted. The fields are keys of `info --json`."""

    timer_calls: dict[str, int]  # probed functions first, and then those that took longest
    kernel_calls: dict[str, int]
    event_counts: dict[EventType, int]  # the most frequent first
    metrics: dict[str, int]


class Binary(NamedTuple):
    """An executable or library that the recording refers to."""

    path: str
    build_id: str | None


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """All that is said of a recording as a whole.

    As in reports, `figures`, `counts_in_ranks`, `topics` and `paused_share` leave launchers out.
    The rest has them.
    """

    path: str
    format_version: int
    bytes: int
    setup: Setup
    job: Job
    worlds: list[World]
    figures: Figures
    samples: SampleTotals
    counts: Counts
    counts_in_ranks: Counts
    estimated_metrics: set[str]
    user_mode_metrics: set[str]  # those whose names stand for both modes
    launcher_time: LauncherTime | None  # only if it is large
    throttled: list[str]
    probed_since: dict[str, float]
    # What the timers cost by their calls alone. `figures.overhead` is the figure to show.
    estimated_probe_seconds: float
    held_seconds: float  # for which threads waited for their probes
    paused_share: float
    topics: list[Topic]
    trace: TraceTotals | None
    killed: list[KilledProcess]
    counters: dict[str, int]  # the collectors' own, most of which count losses
    binaries: list[Binary]
    rivals: dict[str, float]  # what took the CPUs, with its share of the preempted time
    binding_notes: list[Note]
    notes: list[Note]

    @property
    def checks(self) -> list[Check]:
        """How far the recording can be trusted. A bad binding has a note, which says more."""
        samples = self.samples
        of_figures = [
            trust.with_rivals(check, self.rivals) if check.code == trust.CROWDED else check
            for check in self.figures.trust
            if not (check.code == trust.CROWDED and self.binding_notes)
        ]
        found = [
            *of_figures,
            trust.of_stacks(taken=samples.taken, whole=samples.whole),
            trust.of_lost_samples(taken=samples.taken, lost=samples.lost),
            trust.of_held_time(self.held_seconds, self.figures.wall_time),
            trust.of_pauses(self.paused_share),
        ]
        return [check for check in found if check]

    @property
    def checks_and_warnings(self) -> list[Check]:
        """The checks, and each note as a failed one."""
        notes = [*self.binding_notes, *self.notes]
        return self.checks + [Check(note.code, is_good=False, text=note.text) for note in notes]
