"""Names the peers of messages by TAU's node numbers, where those differ from the ranks.

An export's nodes run from 0 with no gap, and ParaProf's matrix takes "node N" in an event's name
for one of them. So the export of some of the ranks must renumber its peers too.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tausample.catalog import events, tau_marks, tau_nodes
from tausample.exporters.names import THROTTLED
from tausample.profile.listings import Listings
from tausample.profile.measurements import Measurements


def ranks_of_nodes(data: Measurements, threads: Sequence[int]) -> list[int]:
    """Returns each node's rank in an export of these threads; none if peers stay as they are."""
    ranks = sorted(set(data.threads.of(threads, "rank").tolist()))
    has_peers = data.has_ranks and any("peer" in e.type.attributes for e in data.event_names)
    return ranks if has_peers and ranks != list(range(len(ranks))) else []


def nodes_of_ranks(data: Measurements, threads: Sequence[int]) -> dict[int, int]:
    """The inverse of `ranks_of_nodes`."""
    return {rank: node for node, rank in enumerate(ranks_of_nodes(data, threads))}


def as_nodes(data: Measurements, nodes: Mapping[int, int]) -> Measurements:
    """Returns the profile with each peer as a node, or as a `rank` if it is not in the export."""
    names = [e._replace(type=tau_nodes.with_peer_as_node(e.type, nodes)) for e in data.event_names]
    return replace(data, event_names=names)


def in_listings(data: Measurements, listings: Listings, nodes: Mapping[int, int]) -> Listings:
    """Like `as_nodes`, for the rows of TAU's files, whose peers are the nodes of those files."""
    marks = data.metadata["value"][data.metadata["name"] == tau_marks.RANKS_OF_NODES]
    ranks = tau_nodes.ranks_in_mark(marks[0]) if len(marks) else []
    if ranks == list(nodes):
        return listings

    @functools.cache
    def renamed(name: str) -> str:
        text = name.partition(" : ")[0].rstrip().removesuffix(THROTTLED)
        old = events.parse(text)
        new = tau_nodes.with_peer_as_node(tau_nodes.with_peer_as_rank(old, ranks), nodes)
        return name if new == old else new.name + name.removeprefix(text)

    by_thread = {
        thread: listing._replace(event_names=list(map(renamed, listing.event_names)))
        for thread, listing in listings.by_thread.items()
    }
    return Listings(listings.metrics, by_thread)
