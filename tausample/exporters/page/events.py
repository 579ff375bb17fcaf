"""Atomic and context events, and the messages between ranks, as the page holds them."""

from dataclasses import replace
from typing import Any

import numpy as np

from tausample import message_names, moments, tables
from tausample.exporters.names import event_name
from tausample.profile import events, idle
from tausample.profile.measurements import Measurements
from tausample.tables import Array, Table

_ALL_THREADS = -1
_FLOWS = (message_names.SENT_TO, message_names.FETCHED_FROM, message_names.WAITED_FOR)


def _peers(data: Measurements, form: str) -> Array:
    """For each row, the rank that its event names, or -1."""
    peers = (message_names.peer_in(name.text, form) for name in data.event_names)
    return np.array([-1 if each is None else each for each in peers], int)[data.events["event"]]


def described(data: Measurements, numbers: Array, most: int, notes: list[str]) -> dict[str, Any]:
    """Without the events by peer, which are the matrix. A row with no context has the node -1."""
    is_by_peer = np.array([message_names.is_by_peer(n.text) for n in data.event_names], bool)
    rows = tables.take(data.events, ~is_by_peer[data.events["event"]] & (data.events["count"] > 0))
    has_context = np.array([name.has_context for name in data.event_names], bool)[rows["event"]]
    rows["node"] = np.where(has_context, numbers[rows["node"]], events.ALL_CONTEXTS)
    used, rows["event"] = np.unique(events.first_alike(data)[rows["event"]], return_inverse=True)
    rows = moments.merge_by(rows, ["event", "node", "thread", "slice"])
    if tables.length(rows) > most:
        rows = moments.merge_by(rows, ["event", "node", "thread"])
        notes += ["Events are totals for the whole run."] * (len(data.slices) > 1)
    if tables.length(rows) > most:
        frequent_first = np.argsort(-np.bincount(rows["event"], rows["count"]), kind="stable")
        merged = frequent_first[np.cumsum(np.bincount(rows["event"])[frequent_first]) > most]
        rows["thread"] = np.where(np.isin(rows["event"], merged), _ALL_THREADS, rows["thread"])
        rows = moments.merge_by(rows, ["event", "node", "thread"])
        notes.append(f"The rarest events ({len(merged):,}) are totals for all ranks together.")
    names = [event_name(data, event, events.ALL_CONTEXTS, False) for event in used.tolist()]
    return {"names": names, "rows": rows}


def _flows(data: Measurements) -> Table:
    """What a rank gets or waits for flows from its peer to it."""
    parts = []
    for form in _FLOWS:
        rows = data.events | {"peer": _peers(data, form)}
        rows = tables.take(rows, rows["peer"] >= 0)
        ranks, is_wait = idle.owners(data)[rows["thread"]], form == message_names.WAITED_FOR
        ends = (ranks, rows["peer"]) if form == message_names.SENT_TO else (rows["peer"], ranks)
        parts.append(
            {"source": ends[0], "target": ends[1], "rank": ranks}
            | {"node": rows["node"], "slice": rows["slice"]}
            | {"messages": rows["count"] * (not is_wait), "bytes": rows["sum"] * (not is_wait)}
            | {"waited": rows["sum"] * 1e3 * is_wait}
        )
    return tables.concatenate(parts)


def matrix(data: Measurements, numbers: Array, most: int, notes: list[str]) -> dict[str, Any]:
    """`rank` is the one that made the call. With a `block`, so many ranks go by the first."""
    flows = _flows(replace(data, events=data.events | {"node": numbers[data.events["node"]]}))
    keys, block = ["node", "source", "target", "rank", "slice"], 1
    flows = tables.sum_by(flows, keys)
    if tables.length(flows) > most:
        del flows[keys.pop()]
        flows = tables.sum_by(flows, keys)
        notes += ["Messages are totals for the whole run."] * (len(data.slices) > 1)
    size = 1 + max(int(flows[end].max(initial=0)) for end in ("source", "target"))
    while tables.length(flows) > most and block < size:
        block *= 2
        flows |= {end: flows[end] // block * block for end in ("source", "target", "rank")}
        flows = tables.sum_by(flows, keys)
    notes += [f"Messages are summed over blocks of {block} ranks."] * (block > 1)
    return {"rows": flows, "block": block, "size": size}
