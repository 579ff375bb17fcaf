"""Records the waits for OpenMP's locks by the line at which their holder took them."""

import numpy as np

from tausample.catalog.openmp import LOCK_WAIT
from tausample.columns.tables import Array
from tausample.sampler.processes import address_space
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.store.stacks import EMPTY_STACK

_LETTER = "o"  # LOCK_WAIT_KIND in runtime/openmp/lock_holders.h


class LockHolderSource(ArenaSource):
    """The source of the event LOCK_WAIT."""

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        if not (waits := owner.arena.totals.of_feature(_LETTER)):
            return
        sites, groups = np.unique(waits["subject"], return_inverse=True)
        events = np.array([self._event_of(owner, site) for site in sites.tolist()])[groups]
        microseconds = self.store.ticks.length / 1e3
        waits |= {name: waits[name] * microseconds for name in ("sum", "min", "max")}
        waits |= {"spread": waits["spread"] * microseconds**2}
        self.store.tree.add_values(waits | {"thread": thread_ids[waits["entry"]], "event": events})

    def _event_of(self, owner: ProcessArena, site: int) -> int:
        """The event has no stack if the site is in a library whose mapping is not known yet."""
        stacks, space, stack = self.store.stacks, owner.process.space, EMPTY_STACK
        if address_space.find(space.mappings, site):
            stack = stacks.push(EMPTY_STACK, stacks.user_frame(space, site - 1))
        return self.store.tree.event(LOCK_WAIT(), has_context=True, stack=stack).id
