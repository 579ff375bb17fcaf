"""POP's efficiencies of a parallel run, over the time between MPI_Init and MPI_Finalize.

With T the elapsed time and u a rank's or thread's useful time, load balance is mean u / max u,
communication efficiency is max u / T, and parallel efficiency is their product.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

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


def _thread_totals(data: Measurements, activities: Array) -> pd.DataFrame:
    """Returns the table of threads, with a column of seconds for each of `_weights`."""
    weights = _weights(data.tree, activities)
    kinds, examples = tables.groups(weights, list(weights))
    sums = tables.concatenate(list(parts.each(data, _sums, kinds)))
    size, threads = len(data.owners()), data.threads

    def seconds(marks: Array) -> Array:
        times = sums["time"] * marks[examples][sums["kind"]]
        return np.maximum(np.bincount(sums["thread"], times, size)[threads.index], 0) / 1e9

    totals = threads.assign(**{name: seconds(marks) for name, marks in weights.items()})
    totals["rank"] = data.owners()[threads.index]
    return totals[totals["life"] > 0]


def _leaders(totals: pd.DataFrame) -> pd.DataFrame:
    """Returns the thread that stands for each rank: of those that call MPI, the busiest."""
    if totals["mpi"].any():
        # MPI's helper threads are sampled in it too, but have no timers.
        callers = totals[totals["timed" if totals["timed"].any() else "mpi"] > 0]
        work = callers["life"] - callers["mpi"] - callers["blocked"]
    else:
        callers = totals[totals["regions"] > 0] if totals["regions"].any() else totals
        work = callers["life"]
    in_order = callers.assign(work=work).sort_values("work", ascending=False, kind="stable")
    return in_order.drop_duplicates("rank").set_index("rank")


def _elapsed(leaders: pd.DataFrame, covered: tuple[float, float]) -> "pd.Series[float]":
    """Returns each rank's selected seconds from the end of MPI_Init to the call of MPI_Finalize."""
    of_life = leaders["life"] - leaders["init"] - leaders["finalize"]
    begin = leaders["mpi_init"].clip(lower=covered[0])
    end = leaders["mpi_finalize"].fillna(leaders["end"]).clip(upper=covered[1])
    # The first is the less if only a part of the call tree is selected, or the run was paused.
    return pd.concat([of_life, end - begin - leaders["init"]], axis=1).min(axis=1).clip(lower=0)


def _most_at_once(threads: pd.DataFrame) -> "pd.Series[int]":
    """Returns each rank's greatest number of these threads alive together."""
    edges = [
        pd.DataFrame({"rank": threads["rank"], "time": threads[column], "step": step})
        for column, step in (("start", 1), ("end", -1))
    ]
    steps = pd.concat(edges, ignore_index=True).sort_values(["rank", "time", "step"])
    return steps["step"].cumsum().groupby(steps["rank"]).max()


def _factors(ranks: pd.DataFrame) -> Factors | None:
    """`ranks` has the columns world, elapsed, and the count, sum and most of the useful times.

    MPI worlds may run one after another, so each is judged against its own slowest member.
    """
    worlds = ranks.groupby("world").agg(
        {"count": "sum", "sum": "sum", "most": "max", "elapsed": "max"}
    )
    most, elapsed = ((worlds["count"] * worlds[name]).sum() for name in ("most", "elapsed"))
    if most <= 0:
        return None
    return Factors(
        load_balance=min(float(worlds["sum"].sum() / most), 1),
        communication=min(float(most / elapsed), 1),
    )


def _with_threads(ranks: pd.DataFrame, leaders: pd.DataFrame, totals: pd.DataFrame) -> pd.DataFrame:
    """Returns `ranks` with OpenMP's workers counted in, and its overhead taken out."""
    workers = totals[(totals["regions"] > 0) & ~totals.index.isin(leaders["thread"])]
    useful = workers.groupby("rank")["useful_in_regions"]
    of_leader = (ranks["sum"] - leaders["openmp"]).clip(lower=0)

    def by_rank(values: "pd.Series[float] | pd.Series[int]") -> "pd.Series[float]":
        return values.reindex(ranks.index, fill_value=0).astype(float)

    return ranks.assign(
        count=1 + by_rank(_most_at_once(workers)),
        sum=of_leader + by_rank(useful.sum()),
        most=np.maximum(of_leader, by_rank(useful.max())),
    )


def of_profile(
    data: Measurements, activities: Array, covered: tuple[float, float]
) -> Efficiency | None:
    """Returns the efficiencies, or None if the profile does not tell which time is useful.

    `data` must be without idle time. `covered` is the start and end of its rows, in seconds.
    """
    totals = _thread_totals(data, activities)
    has_mpi, has_regions = bool(totals["mpi"].any()), bool(totals["regions"].any())
    if totals.empty or not (has_mpi or has_regions or len(totals) == 1):
        return None
    leaders = _leaders(totals.assign(thread=totals.index))
    elapsed = _elapsed(leaders, covered)
    useful = (elapsed - leaders["mpi"] + leaders["init"] + leaders["finalize"]).clip(lower=0)
    ranks = pd.DataFrame(
        {"world": leaders["world"], "elapsed": elapsed, "count": 1, "sum": useful, "most": useful}
    )
    threads = _with_threads(ranks, leaders, totals) if has_regions else ranks
    has_workers = threads["count"].sum() > len(ranks)
    of_ranks = _factors(ranks)
    whole = _factors(threads) if has_workers else of_ranks
    if not (of_ranks and whole):
        return None
    return Efficiency(
        whole=whole,
        mpi=of_ranks if has_mpi else None,
        openmp=whole.over(of_ranks) if has_workers else None,
        elapsed_seconds=float(ranks.groupby("world")["elapsed"].max().sum()),
        useful_seconds=float((threads if has_workers else ranks)["sum"].sum()),
        ranks=len(ranks),
        threads=int(threads["count"].sum()),
        includes_start_and_end=bool(leaders["init"].any() and leaders["mpi_init"].isna().any()),
        is_estimate=has_mpi and not totals["timed"].any(),
    )
