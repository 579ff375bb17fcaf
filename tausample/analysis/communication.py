"""What ranks did in MPI and OpenSHMEM: their time by call, their messages, and their waiting."""

from typing import NamedTuple

import numpy as np

from tausample.analysis import rank_means
from tausample.analysis.code_kinds import is_mpi_call
from tausample.catalog import messages
from tausample.catalog.events import EventKind
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import events, parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import TIMER, Site

# A message makes several events, but just one of these kinds.
_SIZES = (messages.SENT, messages.RECEIVED, messages.COLLECTIVE, messages.FILE_BYTES)


class Call(NamedTuple):
    """The calls of one library function, or those from one line, with arrays by rank."""

    site: Site
    caller: Site | None
    calls: Array
    time: Array
    bytes: Array | None = None


def by_peer(data: Measurements, kind: EventKind) -> Table:
    """Returns the rows of one kind of event that has a peer, with the columns rank and peer."""
    found = (event.type.attributes.get("peer") for event in data.event_names)
    peers = np.array([peer if isinstance(peer, int) else -1 for peer in found], np.int64)
    rows = events.of_kind(data, kind)
    rows |= {"rank": data.owners()[rows["thread"]], "peer": peers[rows["event"]]}
    return tables.take(rows, rows["peer"] >= 0)


def _pairs(data: Measurements, kind: EventKind) -> Table:
    rows = by_peer(data, kind)
    return {name: rows[name] for name in ("rank", "peer", "count", "sum")}


def matrix(data: Measurements) -> Table:
    """Returns the messages and bytes between ranks, in the columns source, target, count and sum.

    What a rank gets flows from its peer to it.
    """
    sent, fetched = _pairs(data, messages.SENT_TO), _pairs(data, messages.FETCHED_FROM)
    flows = tables.concatenate([sent, fetched | {"rank": fetched["peer"], "peer": fetched["rank"]}])
    flows["source"], flows["target"] = flows.pop("rank"), flows.pop("peer")
    return tables.sum_by(flows, ["source", "target"])


def outside_matrix(data: Measurements) -> Table:
    """Returns the messages and bytes that each rank sent to no rank that the matrix has.

    Their receiver is in another MPI world, or was not recorded. The columns are rank, count and
    sum, and only the ranks that sent such messages have a row.
    """
    sent, known = events.of_kind(data, messages.SENT), by_peer(data, messages.SENT_TO)
    parts = [
        {"rank": data.owners()[sent["thread"]], "count": sent["count"], "sum": sent["sum"]},
        {"rank": known["rank"], "count": -known["count"], "sum": -known["sum"]},
    ]
    rest = tables.sum_by(tables.concatenate(parts), ["rank"])
    return tables.take(rest, rest["count"] > 0)


def waiting(data: Measurements) -> Table:
    """Returns the nanoseconds that ranks waited for peers in blocking point-to-point calls.

    The columns are rank, peer, count and sum.
    """
    rows = _pairs(data, messages.WAITED_FOR)
    return tables.sum_by(rows | {"sum": rows["sum"] * 1e3}, ["rank", "peer"])


def _call_totals(part: Measurements, owners: Array, merge: rank_means.Merging) -> Table:
    """Returns each rank's calls and inclusive time of the timers, merged by `merge`.

    Any other node only shows that its timer has a row, so its values are dropped.
    """
    own, timers = part.by_thread(), part.tree.timers()
    is_timer = timers[own["node"]] == own["node"]
    keys = {"owner": owners[own["owner"]], "node": timers[own["node"]]}
    totals = part.tree.totals({name: column * is_timer for name, column in own.items()} | keys)
    return merge({name: totals[name] for name in ("owner", "node", "calls", "inclusive")})


def _callers_times(part: Measurements, owners: Array, calls: Array) -> Table:
    rows = part.by_thread()
    is_caller = np.isin(rows["owner"], rows["owner"][calls[rows["node"]]])
    rows = tables.take(rows, is_caller & part.tree.is_kind(TIMER)[rows["node"]])
    return tables.sum_by({"rank": owners[rows["owner"]], "time": rows["exclusive"]}, ["rank"])


class Calls:
    """The calls of MPI and OpenSHMEM in a profile. Its arrays have an element for each of
    `ranks`.
    """

    def __init__(self, data: Measurements) -> None:
        self._data, self._owners = data, data.owners()
        self.ranks = np.unique(self._owners[data.threads.ids])

    def _by_rank(self, rows: Table, key: int, column: str) -> Array:
        chosen = np.arange(*rows["node"].searchsorted([key, key + 1]))
        indices = self.ranks.searchsorted(rows["owner"][chosen])
        return np.bincount(indices, rows[column][chosen], len(self.ranks))

    def _each(self, keys: list[tuple[Site, Site | None]], totals: Table) -> list[Call]:
        totals = tables.sum_by(totals, ["node", "owner"])
        found = [
            Call(*keys[key], *(self._by_rank(totals, key, name) for name in ("calls", "inclusive")))
            for key in np.unique(totals["node"]).tolist()
            if is_mpi_call(keys[key][0])
        ]
        return sorted(found, key=lambda call: -call.time.sum())

    def by_function(self) -> list[Call]:
        """Returns the calls of each function, with their bytes; the longest first."""
        data = self._data
        sites, merge = rank_means.merging(
            data.tree, list(map(rank_means.as_in_flat_view, data.tree.sites))
        )
        totals = tables.concatenate(list(parts.each(data, _call_totals, self._owners, merge)))
        keys = {site: key for key, site in enumerate(sites)}
        sizes = events.of_kind(data, *_SIZES)
        key_of = np.array([keys.get(site, -1) for site in data.tree.sites])
        owners = self._owners[sizes["thread"]]
        sizes = {"node": key_of[sizes["node"]], "owner": owners, "sum": sizes["sum"]}
        sizes = tables.sum_by(sizes, ["node", "owner"])
        return [
            call._replace(bytes=self._by_rank(sizes, keys[call.site], "sum"))
            for call in self._each([(site, None) for site in sites], totals)
        ]

    def by_call_site(self) -> list[Call]:
        """Returns the calls of each function from each line; the longest first."""
        pairs, totals = rank_means.call_site_totals(self._data, self._owners, always=True)
        return self._each(list(pairs), totals)

    def wall_times(self) -> Array:
        """Returns each rank's wall time, summed over its threads that make such calls."""
        calls = np.array(list(map(is_mpi_call, self._data.tree.sites)))
        rows = tables.concatenate(list(parts.each(self._data, _callers_times, self._owners, calls)))
        return np.bincount(self.ranks.searchsorted(rows["rank"]), rows["time"], len(self.ranks))
