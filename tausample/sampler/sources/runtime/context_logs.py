"""Keeps up with the threads' logs of contexts, for a backend that reports no contexts itself."""

from collections.abc import Iterable

from tausample.runtime.reader.arena import LOG_BYTES
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.sources.arena_source import ProcessArena
from tausample.sampler.store.context_log import ContextLog
from tausample.sampler.store.store import Store

# Contexts that last fewer nanoseconds are not logged: taking a sample, with its interrupt and its
# stack copy, lasts longer than that.
_SHORTEST_LOGGED = 700
_MOST_LOGS, _SHARE_OF_ADDRESS_SPACE = 512, 1 / 128


class ContextLogs:
    """The logs of all threads. There are none if `are_on` is False."""

    def __init__(self, store: Store) -> None:
        self._ticks, options = store.ticks, store.options
        needs_contexts = options.is_sampling or options.measures_waits
        self.are_on = needs_contexts and not store.backend.reports_contexts
        self.by_thread: dict[int, ContextLog] = {}

    def arena_settings(self, address_space: float) -> dict[str, int]:
        """Returns the settings that make a process keep logs, within its limit on address space."""
        if not self.are_on:
            return {"shortest_logged": 0, "log_count": 0}
        return {
            "shortest_logged": round(_SHORTEST_LOGGED / self._ticks.length),
            "log_count": int(min(_MOST_LOGS, address_space * _SHARE_OF_ADDRESS_SPACE / LOG_BYTES)),
        }

    def open(self, owner: ProcessArena, entry: int) -> None:
        """Begins to follow the log of an arena's entry."""
        if self.are_on:
            log = ContextLog(owner.arena, entry, started=owner.arena.identity(entry)[2])
            self.by_thread[owner.threads[entry].record.id] = log
            log.refresh(self._ticks.update())

    def close(self, threads: Iterable[Thread]) -> None:
        for thread in threads:
            self.by_thread.pop(thread.record.id, None)
