"""POP's efficiencies of a parallel run, over the time between MPI_Init and MPI_Finalize.

With T the elapsed time and u a rank's or thread's useful time, load balance is mean u / max u,
communication efficiency is max u / T, and parallel efficiency is their product.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tausample.analysis.activities import OF_MPI, Activity
from tausample.catalog.groups import Group
from tausample.catalog.openmp import IMPLICIT_TASK
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, TIMER, Tree


@dataclass(frozen=True, kw_only=True)
class Factors:
    """An efficiency's two factors, which are fractions."""

    load_balance: float
    communication: float

    @property
    def parallel(self) -> float:
        """The share of the time that the mean rank or thread spends on useful work."""
        return self.load_balance * self.communication

    def over(self, other: "Factors") -> Self:
        """Returns what is left of these factors once `other`'s are taken out."""
        return type(self)(
            load_balance=self.load_balance / other.load_balance,
            communication=self.communication / other.communication,
        )


@dataclass(frozen=True, kw_only=True)
class Efficiency:
    """The efficiencies of a run. `whole` is the product of `mpi` and `openmp`."""

    whole: Factors  # with threads, POP's hybrid values: useful time is outside both runtimes
    mpi: Factors | None  # None without MPI's or OpenSHMEM's calls
    openmp: Factors | None  # None without OpenMP's timers on several threads
    elapsed_seconds: float  # T
    useful_seconds: float  # the sum of u
    ranks: int
    threads: int  # those that share the work, in all ranks
    # The time before MPI_Init and after MPI_Finalize is not known, and so counts as useful.
    includes_start_and_end: bool
    is_estimate: bool  # MPI's calls were not timed, so samples stand in


def _in_regions(tree: Tree) -> Array:
    """Marks the timers of OpenMP's implicit tasks, and all that lies beneath them."""
    marks = [False]
    for _, parent, site in tree.below_root():
        is_task = site.group == Group.OPENMP and (site.function or "").startswith(IMPLICIT_TASK)
        marks.append(marks[parent] or is_task)
    return np.array(marks)


def _weights(tree: Tree, activities: Array) -> Table:
    """Returns masks of the nodes whose own time adds up to each of a thread's totals."""
    is_timer, of_timer = tree.is_kind(TIMER), activities[tree.timers()]
    in_mpi, is_timed = np.isin(activities, OF_MPI), np.isin(of_timer, OF_MPI)
    # A timer has all of its time. Where MPI was not timed, its samples and waits stand in.
    of_mpi = in_mpi & (is_timer | ~is_timed)
    return {
        "life": is_timer,
        "blocked": tree.is_kind(BLOCKED) & ~in_mpi,
        "mpi": of_mpi,
        "timed": in_mpi & is_timer,
        "init": of_mpi & (activities == Activity.MPI_INIT),
        "finalize": of_mpi & (activities == Activity.MPI_FINALIZE),
        "openmp": is_timer & (activities == Activity.OPENMP),
        "regions": is_timer & _in_regions(tree),
        "useful_in_regions": is_timer
        & _in_regions(tree)
        & ~in_mpi
        & (activities != Activity.OPENMP),
    }


def _sums(part: Measurements, kinds: Array) -> Table:
    rows = part.rows
    keys = {"thread": rows["thread"], "kind": kinds[rows["node"]]}
    return tables.sum_by(keys | {"time": rows["exclusive"]}, list(keys))


def _thread_totals(data: Measurements, activities: Array) -> Table:
    """Returns some columns of the threads' table, and one of seconds for each of `_weights`."""
    weights = _weights(data.tree, activities)
    kinds, examples = tables.groups(weights, list(weights))
    sums = tables.concatenate(list(parts.each(data, _sums, kinds)))
    size, threads = len(data.owners()), data.threads

    def seconds(marks: Array) -> Array:
        times = sums["time"] * marks[examples][sums["kind"]]
        return np.maximum(np.bincount(sums["thread"], times, size)[threads.ids], 0) / 1e9

    totals = {name: threads[name] for name in ("world", "start", "end", "mpi_init", "mpi_finalize")}
    totals |= {name: seconds(marks) for name, marks in weights.items()}
    totals |= {"thread": threads.ids, "rank": data.owners()[threads.ids]}
    return tables.take(totals, totals["life"] > 0)


def _leaders(totals: Table) -> Table:
    """Returns the thread that stands for each rank, in order: the busiest that calls MPI."""
    if totals["mpi"].any():
        # MPI's helper threads are sampled in it too, but have no timers.
        callers = tables.take(totals, totals["timed" if totals["timed"].any() else "mpi"] > 0)
        work = callers["life"] - callers["mpi"] - callers["blocked"]
    else:
        callers = tables.take(totals, totals["regions"] > 0) if totals["regions"].any() else totals
        work = callers["life"]
    order = np.argsort(-work, kind="stable")
    return tables.take(callers, order[np.unique(callers["rank"][order], return_index=True)[1]])


def _elapsed(leaders: Table, covered: tuple[float, float]) -> Array:
    """Returns each rank's selected seconds from the end of MPI_Init to the call of MPI_Finalize."""
    of_life = leaders["life"] - leaders["init"] - leaders["finalize"]
    begin = leaders["mpi_init"].clip(min=covered[0])
    end = np.where(np.isnan(leaders["mpi_finalize"]), leaders["end"], leaders["mpi_finalize"])
    between = end.clip(max=covered[1]) - begin - leaders["init"]  # NaN without a time of MPI_Init
    # The first is the less if only a part of the call tree is selected, or the run was paused.
    elapsed: Array = np.fmin(of_life, between).clip(min=0)
    return elapsed


def _most_at_once(threads: Table) -> Array:
    """Returns each rank's greatest number of these threads alive together, in order of rank."""
    ranks, times = np.tile(threads["rank"], 2), np.append(threads["start"], threads["end"])
    steps = np.repeat([1, -1], tables.length(threads))
    order = np.lexsort([steps, times, ranks])
    alive = {"rank": ranks[order], "count": np.cumsum(steps[order])}
    return tables.sum_by(alive, ["rank"], most=["count"])["count"]


def _by_world(ranks: Table) -> Table:
    """`ranks` has the columns world, elapsed, and the count, sum and most of the useful times."""
    return tables.sum_by(ranks, ["world"], most=("most", "elapsed"))


def _factors(ranks: Table) -> Factors | None:
    """MPI worlds may run one after another, so each is judged against its own slowest member."""
    worlds = _by_world(ranks)
    most, elapsed = ((worlds["count"] * worlds[name]).sum() for name in ("most", "elapsed"))
    if most <= 0:
        return None
    return Factors(
        load_balance=min(float(worlds["sum"].sum() / most), 1),
        communication=min(float(most / elapsed), 1),
    )


def _with_threads(ranks: Table, leaders: Table, totals: Table) -> Table:
    """Returns `ranks` with OpenMP's workers counted in, and its overhead taken out."""
    is_worker = (totals["regions"] > 0) & ~np.isin(totals["thread"], leaders["thread"])
    workers = tables.take(totals, is_worker & np.isin(totals["rank"], leaders["rank"]))
    rank, useful = leaders["rank"].searchsorted(workers["rank"]), workers["useful_in_regions"]
    of_leader = (ranks["sum"] - leaders["openmp"]).clip(min=0)
    count, most = ranks["count"].copy(), of_leader.copy()
    count[np.unique(rank)] += _most_at_once(workers)
    np.maximum.at(most, rank, useful)
    total = of_leader + np.bincount(rank, useful, len(count))
    return ranks | {"count": count, "sum": total, "most": most}


def of_profile(
    data: Measurements, activities: Array, covered: tuple[float, float]
) -> Efficiency | None:
    """Returns the efficiencies, or None if the profile does not tell which time is useful.

    `data` must be without idle time. `covered` is the start and end of its rows, in seconds.
    """
    totals = _thread_totals(data, activities)
    has_mpi, has_regions = bool(totals["mpi"].any()), bool(totals["regions"].any())
    if not (has_mpi or has_regions or tables.length(totals) == 1):
        return None
    leaders = _leaders(totals)
    elapsed = _elapsed(leaders, covered)
    useful = (elapsed - leaders["mpi"] + leaders["init"] + leaders["finalize"]).clip(min=0)
    ranks = {"world": leaders["world"], "elapsed": elapsed, "sum": useful, "most": useful}
    ranks["count"] = np.ones(len(elapsed), np.int64)
    threads = _with_threads(ranks, leaders, totals) if has_regions else ranks
    has_workers = threads["count"].sum() > tables.length(ranks)
    of_ranks = _factors(ranks)
    whole = _factors(threads) if has_workers else of_ranks
    if not (of_ranks and whole):
        return None
    return Efficiency(
        whole=whole,
        mpi=of_ranks if has_mpi else None,
        openmp=whole.over(of_ranks) if has_workers else None,
        elapsed_seconds=float(_by_world(ranks)["elapsed"].sum()),
        useful_seconds=float((threads if has_workers else ranks)["sum"].sum()),
        ranks=tables.length(ranks),
        threads=int(threads["count"].sum()),
        includes_start_and_end=bool(leaders["init"].any() and np.isnan(leaders["mpi_init"]).any()),
        is_estimate=has_mpi and not totals["timed"].any(),
    )
