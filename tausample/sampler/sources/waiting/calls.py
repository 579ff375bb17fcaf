"""Records what the wrappers have measured of the MPI calls that can wait."""

from collections.abc import Collection, Mapping

import numpy as np

from tausample.columns.tables import Array
from tausample.runtime.waiting import LETTER, reader
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.store.store import Store


class BlockingCallSource(ArenaSource):
    """The source of a recording's tables `blocking_calls` and `collectives`."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._logs: dict[ProcessArena, reader.CallLog] = {}

    def sections(self, process: Process) -> Mapping[str, int]:
        return {LETTER: reader.CALL_LOG.itemsize}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        self._logs[owner] = reader.CallLog(owner.arena)

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        tree, tick = self.store.tree, self.store.ticks.length
        if rows := owner.arena.totals.of_feature(LETTER):
            totals = {"thread": thread_ids[rows["entry"]], "calls": rows["count"]}
            totals |= {"time": np.rint(rows["sum"] * tick), "shortest": np.rint(rows["min"] * tick)}
            tree.add_blocking_calls(rows | totals | reader.decoded(rows["subject"]))
        if calls := self._logs[owner].new_calls(thread_ids, is_last):
            calls["time"] = np.rint(calls["ticks"].view(np.int64) * tick)
            tree.add_collectives(calls | reader.decoded(calls["subject"]))

    def detach(self, owner: ProcessArena) -> None:
        del self._logs[owner]
