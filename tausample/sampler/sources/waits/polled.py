"""Adds the waits of ranks that the BPF backend could not adopt, which come as intervals."""

from tausample.backend import events
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.waits import intervals
from tausample.sampler.store.store import Store


class PolledWaitSource(Source):
    """The source of the waits from backends/polling.py. Under perf, WaitSource takes them."""

    event_types = (events.Waited,)

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.backend.bpf is not None and store.request.measures_waits

    def on_event(self, event: events.Event) -> None:
        assert isinstance(event, events.Waited)
        store = self.store
        if (thread := store.processes.threads.get(event.thread)) and not thread.process.is_held:
            filing = intervals.Intervals(store)
            filing.add(thread, intervals.measured(store, thread, event), intervals.UNKNOWN)
            filing.commit()
