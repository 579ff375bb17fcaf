"""What a rule is given: the measurements, and the figures that several rules need."""

import functools
from dataclasses import dataclass

import numpy as np

from tausample.analysis import activities, efficiency, idle, unnamed_code, user_code
from tausample.analysis.code import samples
from tausample.analysis.efficiency import Efficiency
from tausample.analysis.rules.thread_times import ThreadTimes
from tausample.analysis.system import states
from tausample.analysis.threads import census, constructs, overhead, regions
from tausample.analysis.threads.examination import Examination, Teams
from tausample.analysis.waiting import lateness
from tausample.analysis.waiting.call_sites import Waiting
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site


def _by_node(part: Measurements) -> Array:
    nodes, size = part.rows["node"], len(part.tree)
    return np.array([np.bincount(nodes, part.rows[name], size) for name in ("calls", "exclusive")])


@dataclass(frozen=True)
class Case:
    """The selected measurements of one run. Each figure is computed when a rule first asks."""

    # With the time of idle threads. Its rows may be streamed, so reach them through `parts`.
    data: Measurements

    @functools.cached_property
    def covered(self) -> tuple[float, float]:
        """The start and end of what is selected, in seconds from the recording's start."""
        start, end = parts.time_covered(self.data) or (0, 0)
        return start / 1e9, end / 1e9

    @property
    def duration(self) -> float:
        """The seconds against which a loss is judged: those of the selected span of time."""
        return self.covered[1] - self.covered[0]

    @functools.cached_property
    def mpi_duration(self) -> float:
        """The seconds against which a loss in MPI is judged.

        A Python job's imports and exit can last as long as its work, and are left out.
        """
        if self.data.tree.has_python and self.efficiency and self.efficiency.mpi:
            return min(self.efficiency.elapsed_seconds, self.duration) or self.duration
        return self.duration

    @functools.cached_property
    def rank_count(self) -> int:
        """How many ranks are selected. A job without ranks counts as one."""
        return max(len(np.unique(self.data.owners()[self.data.threads.ids])), 1)

    @functools.cached_property
    def _without_idle_workers(self) -> tuple[Measurements, int]:
        return idle.without_idle_workers(self.data)

    @property
    def openmp_idle_seconds(self) -> float:
        """What the mean rank's OpenMP workers spin and sleep between regions."""
        return self._without_idle_workers[1] / self.rank_count / 1e9

    @functools.cached_property
    def thread_times(self) -> ThreadTimes:
        """The totals of each of `data.threads`."""
        return idle.thread_times(self._without_idle_workers[0])

    @functools.cached_property
    def _without_waiting(self) -> tuple[Measurements, list[int]]:
        return idle.without_waiting(self._without_idle_workers[0], self.thread_times)

    @property
    def idle_threads(self) -> list[int]:
        """The threads whose waiting `working` leaves out."""
        return self._without_waiting[1]

    @property
    def working(self) -> Measurements:
        """The measurements as reports show them: without the time of idle threads and workers."""
        return self._without_waiting[0]

    @functools.cached_property
    def by_node(self) -> Table:
        """For each node, its "calls" and "exclusive" nanoseconds in all of `working`'s threads."""
        sums = sum(parts.each(self.working, _by_node), np.zeros((2, len(self.data.tree))))
        return {"calls": sums[0], "exclusive": sums[1]}

    @functools.cached_property
    def user_frames(self) -> Array:
        """For each node, the frame of the user's code that it belongs to; see `user_code`."""
        return user_code.frames(self.data)

    @functools.cached_property
    def _named_callers(self) -> dict[unnamed_code.Code, str]:
        return unnamed_code.callers(self.data.tree, self.by_node["exclusive"])

    def named_caller(self, site: Site) -> str | None:
        """Returns the caller by which code with no name can be recognised, if it has one."""
        code = unnamed_code.code_of(site)
        return self._named_callers.get(code) if code else None

    @functools.cached_property
    def activities(self) -> Array:
        """For each node, its `activities.Activity`."""
        return activities.of_nodes(self.data.tree)

    @functools.cached_property
    def efficiency(self) -> Efficiency | None:
        """POP's efficiencies, if the profile tells which time is useful."""
        return efficiency.of_profile(self.working, self.activities, self.covered)

    @functools.cached_property
    def regions(self) -> regions.Regions:
        """The time of each process in each parallel region, and outside them."""
        return regions.of_profile(self.data)

    @functools.cached_property
    def threads(self) -> Examination | None:
        """The teams of threads in each process; None if no process has several that compute."""
        if not (census.may_have_teams(self.data) or constructs.has_regions(self.data.tree)):
            return None
        found = census.Census(self.data, self.regions, self.user_frames)
        return Examination(found, list(map(Teams, found.processes)))

    @functools.cached_property
    def openmp_overhead(self) -> overhead.Overhead | None:
        """Where the time of OpenMP's threads went; None if no team was timed."""
        is_timed = constructs.has_regions(self.data.tree)
        return overhead.of_regions(self.data, self.regions) if is_timed else None

    @functools.cached_property
    def waiting(self) -> Waiting:
        """How long ranks waited in MPI, by call site."""
        return Waiting(self.data)

    @functools.cached_property
    def lateness(self) -> list[lateness.Lateness]:
        """The causes of the waiting in MPI that matter."""
        return lateness.find(self.data, self.waiting, self.user_frames, self.mpi_duration)

    @functools.cached_property
    def thread_states(self) -> states.ThreadStates:
        """Each thread's seconds of work, spinning, page faults, I/O calls and preemption."""
        return states.of_threads(self.data, self.activities)

    @functools.cached_property
    def sampled_places(self) -> Table:
        """Where in loops and in machine code the samples of `working` were taken."""
        return samples.selected_places(self.data, self.by_node["exclusive"])

    @functools.cached_property
    def sampled_pieces(self) -> list[samples.SampledPiece]:
        """The hot pieces of machine code, the hottest first."""
        has_code = self.data.code.pieces
        return samples.sampled_pieces(self.data, self.sampled_places) if has_code else []

    @functools.cached_property
    def busy_cpus(self) -> float:
        """How many CPUs of the mean host ran the job, over the whole run."""
        hosts = max(len(self.data.threads.distinct("host")), 1)
        nanoseconds = max(int(self.data.slices.max(initial=0)), 1)
        return float(self.data.code.places["time"].sum()) / nanoseconds / hosts
