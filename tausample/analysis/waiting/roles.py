"""Tells from the ranks' messages how they depend on one another."""

import re
from typing import NamedTuple

import numpy as np

from tausample.analysis.waiting.call_sites import Waiting
from tausample.catalog import messages
from tausample.catalog.events import EventKind
from tausample.columns.tables import Array
from tausample.profile import events
from tausample.profile.measurements import Measurements

# The collectives that bring data to every rank. A barrier brings none.
_DELIVERS = re.compile(r"MPI_(Bcast|Scatter|All|Reduce_scatter|Neighbor_)")
_LEAST_ANSWERED = 0.25  # of some ranks' messages, for an exchange to go both ways
_LEAST_TO_MASTER = 0.75  # of the workers' messages


class Traffic(NamedTuple):
    """Counts for each rank of a world."""

    sent: Array
    received: Array
    deliveries: Array  # the calls of collectives that bring it data

    def goes_both_ways(self, is_meant: Array) -> bool:
        """Whether the marked ranks get data about as often as they send it, and the reverse."""
        sent, received, deliveries = (each[is_meant].sum() for each in self)
        least, most = sorted((sent, received))
        return bool(most and least + deliveries >= _LEAST_ANSWERED * most)

    def is_hub(self, is_meant: Array) -> bool:
        """Whether most other ranks send messages, and nearly all of those to the marked one."""
        sent = self.sent[~is_meant]
        is_from_most = 2 * np.count_nonzero(sent) > len(sent)
        return bool(is_from_most and self.received[is_meant].sum() >= _LEAST_TO_MASTER * sent.sum())


def traffic(data: Measurements, waiting: Waiting, ranks: Array) -> Traffic:
    """Returns the counts of these ranks, in their order."""
    owners, size = data.owners(), int(ranks.max()) + 1

    def count(kind: EventKind) -> Array:
        rows = events.of_kind(data, kind)
        return np.bincount(owners[rows["thread"]], rows["count"], size)[ranks]

    delivers = np.array([bool(_DELIVERS.match(site.function or "")) for site in data.tree.sites])
    calls = waiting.rows["calls"] * delivers[waiting.rows["node"]]
    deliveries = np.bincount(waiting.rows["rank"], calls, size)[ranks]
    return Traffic(count(messages.SENT), count(messages.RECEIVED), deliveries)
