"""What ranks did in MPI and OpenSHMEM: their time by call, their messages, and their waiting."""

import re
from typing import NamedTuple

import numpy as np

from tausample import message_names, tables
from tausample.profile import idle, parts, views
from tausample.profile.measurements import Measurements
from tausample.profile.tree import TIMER, Site
from tausample.tables import Array, Table

# No rank leaves one of these before all have entered it.
_SYNCHRONISING = re.compile(
    r"MPI_(Barrier|All(reduce|gatherv?|toall[vw]?)|Reduce_scatter(_block)?|Win_fence)(_c)?"
    r"|shmem_(\w*_)?(barrier|sync|to_all|reduce|f?collect|alltoalls?)(_all|32|64|mem)?"
)


class Call(NamedTuple):
    """A function, or its calls from one line. The arrays have an element for each rank."""

    site: Site
    caller: Site | None
    calls: Array
    time: Array
    bytes: Array | None = None

    @property
    def synchronises(self) -> bool:
        return bool(_SYNCHRONISING.fullmatch(self.site.function or ""))


def is_call(site: Site) -> bool:
    return site.kind == TIMER and site.group in ("mpi", "shmem")


def _event_rows(data: Measurements, values: list[int | None]) -> Table:
    """The rows of the events that have a value, with that value and their thread's rank."""
    value = np.array([-1 if each is None else each for each in values], np.int64)
    ranks = idle.owners(data)[data.events["thread"]]
    rows = data.events | {"value": value[data.events["event"]], "rank": ranks}
    return tables.take(rows, rows["value"] >= 0)


def _pairs(data: Measurements, form: str) -> Table:
    rows = _event_rows(data, [message_names.peer_in(each.text, form) for each in data.event_names])
    return {"rank": rows["rank"], "peer": rows["value"], "count": rows["count"], "sum": rows["sum"]}


def matrix(data: Measurements) -> Table:
    """Columns source, target, count and sum. What a rank gets flows from its peer to it."""
    sent, fetched = _pairs(data, message_names.SENT_TO), _pairs(data, message_names.FETCHED_FROM)
    flows = tables.concatenate([sent, fetched | {"rank": fetched["peer"], "peer": fetched["rank"]}])
    flows["source"], flows["target"] = flows.pop("rank"), flows.pop("peer")
    return tables.sum_by(flows, ["source", "target"])


def waiting(data: Measurements) -> Table:
    """Columns rank, peer, count and sum: nanoseconds in blocking point-to-point calls."""
    rows = _pairs(data, message_names.WAITED_FOR)
    return tables.sum_by(rows | {"sum": rows["sum"] * 1e3}, ["rank", "peer"])


def _call_totals(part: Measurements, owners: Array, merge: views.Merging) -> Table:
    """Of the timers: other nodes only give a timer its row, so one stands for all of them."""
    own, timers = part.by_thread(), part.tree.timers()
    is_timer = timers[own["node"]] == own["node"]
    places = {"owner": owners[own["owner"]], "node": timers[own["node"]]}
    totals = part.tree.totals({name: column * is_timer for name, column in own.items()} | places)
    return merge({name: totals[name] for name in ("owner", "node", "calls", "inclusive")})


def _callers_times(part: Measurements, owners: Array, calls: Array) -> Table:
    rows = part.by_thread()
    is_caller = np.isin(rows["owner"], rows["owner"][calls[rows["node"]]])
    rows = tables.take(rows, is_caller & part.tree.is_kind(TIMER)[rows["node"]])
    return tables.sum_by({"rank": owners[rows["owner"]], "time": rows["exclusive"]}, ["rank"])


class Calls:
    def __init__(self, data: Measurements) -> None:
        self._data, self._owners = data, idle.owners(data)
        self.ranks = np.unique(self._owners[data.threads.index])

    def _by_rank(self, rows: Table, key: int, column: str) -> Array:
        chosen = np.arange(*rows["node"].searchsorted([key, key + 1]))
        places = self.ranks.searchsorted(rows["owner"][chosen])
        return np.bincount(places, rows[column][chosen], len(self.ranks))

    def _each(self, keys: list[tuple[Site, Site | None]], totals: Table) -> list[Call]:
        totals = tables.sum_by(totals, ["node", "owner"])
        found = [
            Call(*keys[key], *(self._by_rank(totals, key, name) for name in ("calls", "inclusive")))
            for key in np.unique(totals["node"]).tolist()
            if is_call(keys[key][0])
        ]
        return sorted(found, key=lambda call: -call.time.sum())

    def by_function(self) -> list[Call]:
        data = self._data
        sites, merge = views.merging(data.tree, list(map(views.as_in_flat_view, data.tree.sites)))
        totals = tables.concatenate(list(parts.each(data, _call_totals, self._owners, merge)))
        keys = {site: key for key, site in enumerate(sites)}
        sizes = _event_rows(
            data, [0 if message_names.is_size(n.text) else None for n in data.event_names]
        )
        key_of = np.array([keys.get(site, -1) for site in data.tree.sites])
        sizes = {"node": key_of[sizes["node"]], "owner": sizes["rank"], "sum": sizes["sum"]}
        sizes = tables.sum_by(sizes, ["node", "owner"])
        return [
            call._replace(bytes=self._by_rank(sizes, keys[call.site], "sum"))
            for call in self._each([(site, None) for site in sites], totals)
        ]

    def by_call_site(self) -> list[Call]:
        pairs, totals = views.call_site_totals(self._data, self._owners, always=True)
        return self._each(list(pairs), totals)

    def wall_times(self) -> Array:
        """Of each rank's threads that make such calls."""
        calls = np.array(list(map(is_call, self._data.tree.sites)))
        rows = tables.concatenate(list(parts.each(self._data, _callers_times, self._owners, calls)))
        return np.bincount(self.ranks.searchsorted(rows["rank"]), rows["time"], len(self.ranks))
