"""Finds how much of each blocking MPI call was transfer, from the calls of all ranks.

In one instance of a collective that all must enter, the last rank to arrive pays only for the
transfer. So the shortest of its ranks' calls is the transfer, and no clocks need agree. The sampled
instances give only the mean transfer; the calls' total time is exact, so no rare wait is missed.
Where no instance is found whole, the transfer is estimated from the shortest calls.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tausample.analysis.rules import transfers
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording.call_sites import CallSites
from tausample.profile.tree import Tree
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import Awaited

_SITE = ["node", "caller", "size"]
_ROW = ["thread", *_SITE]
_INSTANCE = ["group", "number"]
_RAREST = 62


class Calls(NamedTuple):
    """The blocking calls of one file or of several."""

    # Columns slice, those of _ROW, awaited, calls, time and shortest.
    totals: Table
    # What a host has logged of each instance: the columns of _SITE and _INSTANCE, members, ranks
    # (how many have logged it here), time (their least) and rarity (their greatest).
    instances: Table
    # The columns of _ROW, group, and weight, which is about how many calls that group had.
    shares: Table


def _weights(rarity: Array) -> Array:
    return np.asarray(2.0 ** np.minimum(rarity, _RAREST))


def of_file(
    file: CollectorFile, sites: CallSites, totals: Table, logged: Table, locations: list[int]
) -> Calls:
    """Returns a file's calls. The tables' threads are positions in `locations`."""
    totals, logged = sites.placed(totals), sites.placed(logged)
    processes = ((file.threads.get(each) or file.streams[each]).process for each in locations)
    worlds = [zlib.crc32(ascii(file.processes[each].world).encode()) for each in processes]
    logged["group"] ^= np.array(worlds, np.int64)[logged["thread"]]
    instances = {name: logged[name] for name in (*_SITE, *_INSTANCE, "members", "time", "rarity")}
    instances["ranks"] = np.ones(tables.length(logged), np.int64)
    shares = {name: logged[name] for name in (*_ROW, "group")}
    return Calls(
        totals,
        tables.sum_by(instances, [*_SITE, *_INSTANCE], ["time"], ["members", "rarity"]),
        tables.sum_by(shares | {"weight": _weights(logged["rarity"])}, [*_ROW, "group"]),
    )


def over_time(totals: Table) -> Table:
    """Merges rows of `Calls.totals` over the slices."""
    return tables.sum_by(totals, [*_ROW, "awaited"], least=["slice", "shortest"])


def _means_for(
    wanted: Table, known: Table, keys: list[str], values: Array, weights: Array
) -> Array:
    """For each wanted row, the weighted mean value of the known rows with its keys, or NaN."""
    sums, counts = map(tables.sums_for(wanted, known, keys), (values * weights, weights))
    return np.where(counts > 0, sums / np.where(counts > 0, counts, 1), np.nan)


def _matched(calls: Calls) -> Array:
    """Returns the transfer of one call for each row of the totals; NaN if no instance is whole."""
    parts, shares = calls.instances, calls.shares
    instance, examples = tables.groups(parts, _INSTANCE)
    least, rarity = parts["time"][examples], parts["rarity"][examples]
    np.minimum.at(least, instance, parts["time"])
    np.maximum.at(rarity, instance, parts["rarity"])
    is_whole = np.bincount(instance, parts["ranks"], len(examples)) == parts["members"][examples]
    weights = (_weights(rarity) * is_whole)[instance] * parts["ranks"]
    of_groups = _means_for(shares, parts, [*_SITE, "group"], least[instance], weights)
    known_weights = shares["weight"] * ~np.isnan(of_groups)
    return _means_for(calls.totals, shares, _ROW, np.nan_to_num(of_groups), known_weights)


def _least_by(totals: Table, keys: Sequence[str], values: Array) -> Array:
    """For each row, the least of `values` among the rows with its keys."""
    group, examples = tables.groups(totals, keys)
    least = np.full(len(examples), np.inf)
    np.minimum.at(least, group, values)
    return np.asarray(least[group])


def _estimated(totals: Table, tree: Tree, rank_count: int) -> Array:
    """Returns the transfer of one call for each row, going by the shortest calls of its size."""
    node, examples = tables.groups(totals, ["node"])
    names = [tree.sites[each].function or "" for each in totals["node"][examples].tolist()]
    is_whole = np.array(list(map(transfers.holds_whole_transfer, names)))[node]
    all_enter = np.array([transfers.pattern_of(n) == transfers.Pattern.ALL for n in names])[node]
    step_counts = np.array([transfers.steps(name, rank_count) for name in names])[node]
    is_of_peer, shortest = totals["awaited"] == Awaited.PEER, totals["shortest"]
    # A wait for a non-blocking collective may be for any kind.
    step_counts = np.where(is_of_peer, 1, np.maximum(step_counts, np.log2(max(rank_count, 2))))
    at_site = _least_by(totals, [*_SITE, "awaited"], shortest)
    of_messages = _least_by(totals, ["size"], np.where(is_whole, shortest, np.inf))
    return transfers.estimate(
        own=np.where(all_enter, at_site, _least_by(totals, [*_ROW, "awaited"], shortest)),
        others=np.where(is_of_peer, np.minimum(at_site, of_messages), at_site),
        size=totals["size"],
        step_count=step_counts,
    )


def with_transfers(calls: Calls, tree: Tree, rank_count: int) -> Table:
    """Returns `Measurements.blocking_calls` for the calls of a whole recording."""
    totals = calls.totals
    rows = {name: totals[name] for name in ("slice", "thread", "node", "caller", "calls", "time")}
    if not tables.length(totals):
        return rows | dict.fromkeys(("transfer", "is_collective", "is_matched"), rows["time"])
    matched, cannot_wait = _matched(calls), totals["awaited"] == Awaited.NOTHING
    each = np.where(np.isnan(matched), _estimated(totals, tree, rank_count), matched)
    return rows | {
        "transfer": np.where(cannot_wait, totals["time"], np.rint(each * totals["calls"])),
        "is_collective": totals["awaited"] == Awaited.GROUP,
        "is_matched": ~np.isnan(matched) | cannot_wait,
    }
