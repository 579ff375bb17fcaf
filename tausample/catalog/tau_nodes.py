"""Converts the peers in events between ranks and the nodes of our exports in TAU's formats."""

import re
from collections.abc import Mapping, Sequence

from tausample.catalog.events import EventType

_RANKS = re.compile(r"[0-9]{1,9}(,[0-9]{1,9})*")


def ranks_in_mark(value: str) -> list[int]:
    """Returns each node's rank from `tau_marks.RANKS_OF_NODES`; none if that is malformed."""
    return list(map(int, value.split(","))) if _RANKS.fullmatch(value) else []


def with_peer_as_node(event: EventType, nodes: Mapping[int, int]) -> EventType:
    """Returns an event with its peer as a node, or as a `rank` if `nodes` lacks that rank."""
    attributes = dict(event.attributes)
    if not nodes or not isinstance(peer := attributes.pop("peer", None), int):
        return event
    attributes |= {"peer": nodes[peer]} if peer in nodes else {"rank": peer}
    return EventType(event.kind, event.unit, attributes)


def with_peer_as_rank(event: EventType, ranks: Sequence[int]) -> EventType:
    """Undoes `with_peer_as_node`. `ranks` has each node's rank."""
    attributes = dict(event.attributes)
    if ranks and "rank" in attributes:
        attributes["peer"] = attributes.pop("rank")
    elif isinstance(node := attributes.get("peer"), int) and node < len(ranks):
        attributes["peer"] = ranks[node]
    return EventType(event.kind, event.unit, attributes)
