"""How long each rank waited at each call site of MPI and OpenSHMEM.

Waiting is a call's time beyond its transfer. Where wrappers have measured single calls, the
transfer comes with `Measurements.blocking_calls`. Otherwise it is estimated here from mean times.
"""

from typing import NamedTuple

import numpy as np

from tausample.analysis import code_kinds
from tausample.analysis.rules import transfers
from tausample.analysis.rules.transfers import Pattern
from tausample.catalog import messages
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import events, parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site

NO_CALLER = -1
# The wrappers keep no record of a send, receive or wait that is shorter than this, in nanoseconds.
_LONGEST_UNRECORDED = 4096
# An estimate is within the jitter of transfers unless it exceeds them, and this for each call.
_JITTER = 5000
_KEYS = ["thread", "node", "caller"]
_AMOUNTS = ("collectives", "point_to_point", "estimated", "clear")


class MeanWaiting(NamedTuple):
    """The seconds that the mean rank waited."""

    collectives: float
    point_to_point: float
    estimated: float  # the part of both that was not measured in matched calls

    @property
    def total(self) -> float:
        return self.collectives + self.point_to_point


class SiteWaiting(NamedTuple):
    """The waiting in one function's calls from one line. The arrays are of the ranks that call."""

    site: Site
    caller: Site | None
    ranks: Array
    time: Array  # in nanoseconds, as the next
    waiting: Array
    is_collective: bool
    is_estimate: bool


def _timer_rows(part: Measurements, is_wanted: Array) -> Table:
    rows = part.rows
    timers = part.tree.timers(with_kernel=False)[rows["node"]]
    is_chosen = is_wanted[timers] & (part.tree.timers()[rows["node"]] == rows["node"])
    totals = {"thread": rows["thread"], "node": timers, "time": rows["exclusive"]}
    totals["calls"] = rows["calls"] * (timers == rows["node"])
    return tables.sum_by(tables.take(totals, is_chosen), ["thread", "node"])


def call_totals(data: Measurements, is_wanted: Array) -> Table:
    """Returns the calls and time of the marked timers by thread, node and caller.

    In a profile without call sites, the caller is NO_CALLER.
    """
    rows = data.call_sites
    if len(chosen := np.flatnonzero(is_wanted[rows["node"]])):
        totals = {name: rows[name][chosen] for name in (*_KEYS, "calls")}
        return tables.sum_by(totals | {"time": rows["inclusive"][chosen]}, _KEYS)
    totals = tables.concatenate(list(parts.each(data, _timer_rows, is_wanted)))
    return totals | {"caller": np.full(tables.length(totals), NO_CALLER)}


def _sizes(data: Measurements, totals: Table) -> Array:
    """Returns the mean bytes of a call for each row, or else the most that they can be."""
    sizes = events.of_kind(data, messages.SENT, messages.RECEIVED, messages.COLLECTIVE)
    moved = np.bincount(sizes["node"], sizes["sum"], len(data.tree))
    calls = np.bincount(totals["node"], totals["calls"], len(data.tree))
    largest = sizes["max"].max() if tables.length(sizes) else np.inf
    by_node = np.where(moved > 0, moved / np.maximum(calls, 1), largest)
    for node in np.flatnonzero(calls).tolist():
        function = data.tree.sites[node].function or ""
        if "barrier" in function.lower():
            by_node[node] = 0
        elif transfers.makes_communicator(function):
            by_node[node] = np.inf
    return np.asarray(by_node[totals["node"]])


def _from_means(data: Measurements, totals: Table, patterns: Array, rank_count: int) -> Table:
    """Returns the _AMOUNTS for each row, as far as mean times tell them."""
    calls = np.maximum(totals["calls"], 1)
    site, examples = tables.groups(totals, ["node", "caller"])
    least, step_count = np.full(len(examples), np.inf), np.ones(len(examples))
    np.minimum.at(least, site, np.where(totals["calls"] > 0, totals["time"] / calls, np.inf))
    for index, node in enumerate(totals["node"][examples].tolist()):
        step_count[index] = transfers.steps(data.tree.sites[node].function or "", rank_count)
    pattern = patterns[totals["node"]]
    own = np.where(pattern == Pattern.ALL, least[site], totals["time"] / calls)
    transfer = calls * transfers.estimate(
        own=own, others=least[site], size=_sizes(data, totals), step_count=step_count[site]
    )
    waiting = np.rint(np.maximum(totals["time"] - transfer, 0))
    return {
        "collectives": waiting * (pattern != Pattern.PEER),
        "point_to_point": waiting * (pattern == Pattern.PEER),
        "estimated": waiting,
        "clear": waiting * (waiting > _JITTER * calls),
    }


def _from_single_calls(data: Measurements, totals: Table, patterns: Array) -> tuple[Array, Table]:
    """Returns a mask of the rows whose single calls were measured, and their _AMOUNTS."""
    single = data.blocking_calls
    summed = tables.sums_for(totals, single, _KEYS)
    waits, is_matched = single["time"] - single["transfer"], single["is_matched"] != 0
    is_clear = is_matched | (waits > np.maximum(single["transfer"], _JITTER * single["calls"]))
    recorded, calls = np.maximum(summed(waits), 0), summed(single["calls"])
    # A call is recorded as it ends, but its time counts from its start, even if it never ends.
    unrecorded = np.maximum(totals["calls"] - calls, 0) * _LONGEST_UNRECORDED
    unfinished = np.maximum(totals["time"] - summed(single["time"]) - unrecorded, 0)
    waiting = np.minimum(recorded + unfinished, np.maximum(totals["time"], 0))

    def share(is_meant: Array, otherwise: Array | bool) -> Array:
        part = np.clip(summed(waits * is_meant) / np.maximum(recorded, 1), 0, 1)
        return np.where(recorded > 0, part, otherwise)

    of_peers = share(single["is_collective"] == 0, patterns[totals["node"]] == Pattern.PEER)
    return calls > 0, {
        "collectives": waiting * (1 - of_peers),
        "point_to_point": waiting * of_peers,
        "estimated": waiting * share(~is_matched, otherwise=False),
        "clear": np.minimum(recorded * share(is_clear, otherwise=False) + unfinished, waiting),
    }


class Waiting:
    """The waiting in a profile's MPI calls, in nanoseconds.

    `rows` has the columns thread, rank, node, caller, calls and time. The waiting is in
    `collectives` and `point_to_point`. `estimated` is the part of it that is an estimate, and
    `clear` the part that stands out from the jitter of transfers.
    """

    def __init__(self, data: Measurements) -> None:
        self._data, owners = data, data.owners()
        patterns = np.array(
            [
                transfers.pattern_of(site.function or "") if code_kinds.is_mpi_call(site) else 0
                for site in data.tree.sites
            ]
        )
        self.rows: Table = {}
        if not patterns.any():
            return
        totals = call_totals(data, patterns != Pattern.NOBODY)
        if not tables.length(totals):
            return
        rank_count = len(np.unique(owners[data.threads.ids]))
        amounts = _from_means(data, totals, patterns, rank_count)
        if tables.length(data.blocking_calls):
            is_measured, measured = _from_single_calls(data, totals, patterns)
            amounts = {n: np.where(is_measured, measured[n], amounts[n]) for n in _AMOUNTS}
        self.rows = totals | amounts | {"rank": owners[totals["thread"]]}

    def clear_at(self, totals: Table) -> Array:
        """Returns the clear waiting for each row of `call_totals`."""
        if not self.rows:
            return np.zeros(tables.length(totals))
        return tables.sums_for(totals, self.rows, _KEYS)(self.rows["clear"])

    def by_rank(self) -> Table:
        """Returns the sums for each rank that makes a blocking call, with its thread and world.

        A rank stands for its first thread that makes one, so that it waits no longer than it runs.
        """
        if not self.rows:
            return {}
        sums = {name: self.rows[name] for name in ("thread", "rank", *_AMOUNTS)}
        sums = tables.sum_by(sums, ["rank", "thread"])
        threads = self._data.threads
        sums["world"] = threads.of(sums["thread"], "world")
        order = np.lexsort([threads.of(sums["thread"], "number"), sums["rank"]])
        return tables.take(sums, order[np.unique(sums["rank"][order], return_index=True)[1]])

    def of_mean_rank(self) -> MeanWaiting | None:
        """Returns the mean rank's waiting; None if no blocking call was timed."""
        if not (ranks := self.by_rank()):
            return None
        return MeanWaiting(*(float(ranks[name].mean()) / 1e9 for name in MeanWaiting._fields))

    def by_call_site(self) -> list[SiteWaiting]:
        """Returns the waiting in each function's calls from each line; the longest first."""
        if not self.rows:
            return []
        data, rows, sites = self._data, self.rows, dict[tuple[Site, int], int]()
        group, examples = tables.groups(rows, ["node", "caller"])
        pairs = zip(rows["node"][examples].tolist(), rows["caller"][examples].tolist(), strict=True)
        numbers = [sites.setdefault((data.tree.sites[n], c), len(sites)) for n, c in pairs]
        sums = {name: rows[name] for name in ("rank", "time", *_AMOUNTS)}
        sums = tables.sum_by(sums | {"site": np.array(numbers)[group]}, ["site", "rank"])
        found = []
        for (timer, caller), number in sites.items():
            own = tables.take(sums, np.arange(*sums["site"].searchsorted([number, number + 1])))
            waiting = own["collectives"] + own["point_to_point"]
            is_of_peers = transfers.pattern_of(timer.function or "") == Pattern.PEER
            found.append(
                SiteWaiting(
                    site=timer,
                    caller=None if caller == NO_CALLER else data.callers[caller],
                    ranks=own["rank"],
                    time=own["time"],
                    waiting=waiting,
                    is_collective=not is_of_peers or 2 * own["collectives"].sum() > waiting.sum(),
                    is_estimate=bool(100 * own["estimated"].sum() > waiting.sum()),
                )
            )
        return sorted(found, key=lambda each: -each.waiting.sum())
