"""Records what the late ranks of this host ran while they kept the others waiting."""

from collections import defaultdict

import numpy as np

from tausample.analysis.rules import transfers
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.waiting import episodes
from tausample.sampler.store.store import Store

_COLUMNS = ("thread", "moment", "time", "context", "stack", "end")
# Samples are compared when they span so many nanoseconds. An unfinished episode waits for the next
# comparison, unless it is that long itself.
_SPAN = 2_000_000_000
_LEAST_WAITING = 0.02  # as a share of the samples


def _can_wait(timer: schema.Timer) -> bool:
    return timer.is_of_library and bool(transfers.pattern_of(timer.name))


class DelaySource(Source):
    """The source of a recording's table `delays`. It looks at each rank's main thread."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.options.is_sampling and not store.options.events_in_period

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._held: dict[str, list[Table]] = defaultdict(list)  # samples, by MPI world

    def _main_threads(self) -> dict[str, list[int]]:
        """Returns the ids of the ranks' main threads, by world."""
        found = defaultdict(list)
        for id, thread in self.store.processes.threads.items():
            process = thread.process.record
            if process.world and process.rank is not None and thread.record.tid == process.pid:
                found[process.world].append(id)
        return {world: ids for world, ids in found.items() if len(ids) > 1}

    def _hold(self, worlds: dict[str, list[int]]) -> None:
        store = self.store
        store.gather_single_samples()
        if not store.samples:
            return
        samples = tables.concatenate([{n: each[n] for n in _COLUMNS} for each in store.samples])
        for world, ids in worlds.items():
            own = tables.take(
                samples, tables.is_in(samples["thread"], ids) & (samples["moment"] != 0)
            )
            if tables.length(own):
                self._held[world].append(own | {"context": store.tree.ids_of(own["context"])})

    def _is_waiting(self, contexts: Array) -> Array:
        used = np.flatnonzero(np.bincount(contexts.astype(np.int64))).tolist()
        tree = self.store.tree
        return tables.is_in(contexts, [c for c in used if any(map(_can_wait, tree.timers_at(c)))])

    def _compare(self, samples: Table, is_last: bool) -> list[Table]:
        """Records the delays in a world's samples. Returns those of an unfinished episode."""
        is_waiting = self._is_waiting(samples["context"])
        if is_waiting.mean() < _LEAST_WAITING:
            return []
        period, moments = self.store.options.sample_period, samples["moment"]
        ranks, examples = tables.groups(samples, ["thread"])
        marked = samples | {"rank": ranks, "is_waiting": is_waiting}
        ends = episodes.ends(marked, period)
        # A wait that lasts to the newest samples may not be over.
        over = ends[ends < moments.max() - 2 * period]
        is_held = np.zeros(len(moments), bool)
        if not is_last and len(over) and moments.max() - over[-1] < _SPAN:
            is_held = moments > over[-1]
        found = episodes.delays(tables.take(marked, ~is_held), ends, period)
        first = np.full(tables.length(found), samples["thread"][examples[0]])
        self.store.tree.add_delays(found | {"thread": first})
        return [tables.take(samples, is_held)] if is_held.any() else []

    def flush(self, is_last: bool) -> None:
        if worlds := self._main_threads():
            self._hold(worlds)
        for world, parts in list(self._held.items()):
            is_over = is_last or world not in worlds
            if is_over or parts[-1]["moment"].max() - parts[0]["moment"].min() >= _SPAN:
                del self._held[world]
                if rest := self._compare(tables.concatenate(parts), is_over):
                    self._held[world] = rest
