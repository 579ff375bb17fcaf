"""Atomic and context events, and the messages between ranks, as the page holds them."""

from dataclasses import replace
from typing import Any

import numpy as np

from tausample.analysis import communication
from tausample.catalog import messages
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.exporters.names import event_name
from tausample.profile import events
from tausample.profile.measurements import Measurements

_ALL_THREADS = _ANY_RANK = -1
_MOST_NAMES_BY_PEER = 1000
_FLOWS = (messages.SENT_TO, messages.FETCHED_FROM, messages.WAITED_FOR)


def _listed_by_peer(data: Measurements, is_by_peer: Array, most: int) -> Array:
    """Marks the events that have a peer and a context; or none, if they would crowd out others."""
    marks: Array = is_by_peer & np.array([name.has_context for name in data.event_names], bool)
    row_count = np.count_nonzero(marks[data.events["event"]])
    are_few = np.count_nonzero(marks) <= _MOST_NAMES_BY_PEER and row_count <= most // 4
    return marks if are_few else np.zeros(len(marks), bool)


def described(data: Measurements, numbers: Array, most: int, notes: list[str]) -> dict[str, Any]:
    """Returns the events' names and about `most` rows, and adds to `notes` what was merged.

    `numbers` are the page's numbers of the nodes. A row with no context has the node -1. Events
    with a peer are left to `matrix`, but for a few that have a context.
    """
    data = events.listed(data)
    is_by_peer = np.array(["peer" in each.type.attributes for each in data.event_names], bool)
    is_listed = ~is_by_peer | _listed_by_peer(data, is_by_peer, most)
    rows = tables.take(data.events, is_listed[data.events["event"]] & (data.events["count"] > 0))
    has_context = np.array([name.has_context for name in data.event_names], bool)[rows["event"]]
    rows["node"] = np.where(has_context, numbers[rows["node"]], events.ALL_CONTEXTS)
    used, rows["event"] = np.unique(rows["event"], return_inverse=True)
    rows = moments.merge_by(rows, ["event", "node", "thread", "slice"])
    if tables.length(rows) > most:
        rows = moments.merge_by(rows, ["event", "node", "thread"])
        if len(data.slices) > 1:
            notes.append("Events are totals for the whole run.")
    if tables.length(rows) > most:
        frequent_first = np.argsort(-np.bincount(rows["event"], rows["count"]), kind="stable")
        merged = frequent_first[np.cumsum(np.bincount(rows["event"])[frequent_first]) > most]
        rows["thread"] = np.where(np.isin(rows["event"], merged), _ALL_THREADS, rows["thread"])
        rows = moments.merge_by(rows, ["event", "node", "thread"])
        notes.append(f"The rarest events ({len(merged):,}) are totals for all ranks together.")
    names = [
        event_name(data, event, events.ALL_CONTEXTS, whole_paths=False) for event in used.tolist()
    ]
    return {
        "names": names,
        "addsUp": [data.event_names[event].type.adds_up for event in used.tolist()],
        "isByPeer": is_by_peer[used].tolist(),
        "rows": rows,
    }


def _flows(data: Measurements) -> Table:
    """Returns the messages, bytes and waiting from each source to each target.

    What a rank gets or waits for flows from its peer to it.
    """
    parts = []
    for kind in _FLOWS:
        rows = communication.by_peer(data, kind)
        ranks, is_wait = rows["rank"], kind == messages.WAITED_FOR
        ends = (ranks, rows["peer"]) if kind == messages.SENT_TO else (rows["peer"], ranks)
        parts.append(
            {"source": ends[0], "target": ends[1], "rank": ranks}
            | {"node": rows["node"], "slice": rows["slice"]}
            | {"messages": rows["count"] * (not is_wait), "bytes": rows["sum"] * (not is_wait)}
            | {"waited": rows["sum"] * 1e3 * is_wait}
        )
    return tables.concatenate(parts)


def _received(data: Measurements, block: int, most: int) -> Table:
    """Returns what each block of ranks received in each call, as flows from an unknown source."""
    rows = events.of_kind(data, messages.RECEIVED)
    ranks = data.owners()[rows["thread"]] // block * block
    table = {"node": rows["node"], "rank": ranks, "slice": rows["slice"]}
    table = tables.sum_by(
        table | {"messages": rows["count"], "bytes": rows["sum"]}, ["node", "rank", "slice"]
    )
    if tables.length(table) > most:
        del table["slice"]
        table = tables.sum_by(table, ["node", "rank"])
    zeros = np.zeros(tables.length(table), np.int64)
    return table | {"source": zeros + _ANY_RANK, "target": table["rank"], "waited": zeros}


def matrix(data: Measurements, numbers: Array, most: int, notes: list[str]) -> dict[str, Any]:
    """Returns about `most` rows of messages between ranks, and adds to `notes` what was merged.

    The column `rank` is the one that made the call. If `block` is over 1, each block of that many
    ranks is summed under its first.
    """
    data = replace(data, events=data.events | {"node": numbers[data.events["node"]]})
    flows = _flows(data)
    keys, block = ["node", "source", "target", "rank", "slice"], 1
    flows = tables.sum_by(flows, keys)
    if tables.length(flows) > most:
        del flows[keys.pop()]
        flows = tables.sum_by(flows, keys)
        if len(data.slices) > 1:
            notes.append("Messages are totals for the whole run.")
    size = 1 + max(int(flows[end].max(initial=0)) for end in ("source", "target"))
    while tables.length(flows) > most and block < size:
        block *= 2
        flows |= {end: flows[end] // block * block for end in ("source", "target", "rank")}
        flows = tables.sum_by(flows, keys)
    if block > 1:
        notes.append(f"Messages are summed over blocks of {block} ranks.")
    return {
        "rows": flows,
        "received": _received(data, block, most // 10),
        "block": block,
        "size": size,
    }
