"""Gives timers and threads their counts, from the runtime's readings and else from samples."""

from collections.abc import Collection, Mapping

import numpy as np

from tausample.backend import events
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.linux import counters
from tausample.recording import schema
from tausample.runtime.counters import LETTER, reader
from tausample.runtime.counters.reader import CounterSection
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.sources.counters.estimates import Estimates
from tausample.sampler.sources.counters.remainders import Remainders
from tausample.sampler.store.store import Store

# A counter is marked as an estimate if more than this share of its total rests on samples.
_NEGLIGIBLE_SHARE = 0.01
# The most nanoseconds by which a sample or a context switch is reported after its batch's time.
_LATEST_REPORT = 2_000_000_000


class CounterSource(ArenaSource):
    """The source of --metrics where no BPF program reads the counters."""

    event_types = (events.ThreadStarted, events.Waited, events.ThreadCounts, events.FamilyCounts)

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return bool(store.request.counters) and store.backend.bpf is None

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        wanted = store.request.counters
        self._columns = tables.counter_columns(len(wanted))
        by_column = dict(zip(self._columns, wanted, strict=True))
        self._switch_columns = [n for n, each in by_column.items() if counters.is_switches(each)]
        self._time_columns = [
            name
            for name, each in by_column.items()
            if counters.is_cpu_time(each) and not counters.needs_own_samples(each, store.request)
        ]
        self._sections: dict[ProcessArena, CounterSection] = {}
        self._ended_entries: Collection[int] = ()
        self._estimates = Estimates(self._columns, store.ticks)
        self._remainders = Remainders(store, self._columns)
        # The store's list of samples for the next slice, and how many of its tables were seen.
        self._seen_list, self._seen_count = store.samples, 0
        self._seen_until = store.reached
        self._read_sums, self._estimated_sums = np.zeros((2, len(wanted)))
        self._multiplexed: set[int] = set()
        self._thread_count = 0

    # The runtime's readings.

    def sections(self, process: Process) -> Mapping[str, int]:
        # On a hybrid processor, one event would count on only one kind of core.
        is_hybrid = any(each.by_cpu for each in self.store.request.counters)
        return {} if is_hybrid else {LETTER: reader.SECTION.itemsize}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        if LETTER in sections:
            memory = owner.arena.section(LETTER)
            self._sections[owner] = CounterSection(memory, self.store.request.counters)

    def before_totals(
        self, owner: ProcessArena, *, ended: Collection[int], exec_time: int | None, is_last: bool
    ) -> None:
        self._ended_entries = ended

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        if (section := self._sections.get(owner)) is None:
            return
        store, entries = self.store, list(owner.threads)
        store.losses["counter_threads_lost"] += section.take_lost_threads()
        self._multiplexed |= section.multiplexed
        if not entries:
            return
        for entry in entries:
            spans, lost = section.take_spans(entry)
            store.losses["counter_gaps_lost"] += lost
            if spans:
                self._estimates.add_spans(int(thread_ids[entry]), spans, are_whole=not lost)
                self._remainders.add_span(int(thread_ids[entry]), spans[0][0])
        if of_timers := owner.arena.totals.counts(section.counts):
            store.tree.add_totals(of_timers | {"thread": thread_ids[of_timers["entry"]]})
        deltas = np.array(list(map(section.take_deltas, entries))).T[: len(self._columns)]
        of_threads = dict(zip(self._columns, deltas, strict=True))
        store.tree.add_totals(of_threads | {"thread": thread_ids[entries]})  # the root context's
        self._remainders.add_readings(of_threads | {"thread": thread_ids[entries]})
        self._read_sums += deltas.sum(axis=1)
        for entry in self._ended_entries:
            section.release(entry)

    def detach(self, owner: ProcessArena) -> None:
        self._sections.pop(owner, None)

    # Samples.

    def _new_samples(self) -> list[Table]:
        """Returns the tables that the store has got for the next slice since the last call."""
        store = self.store
        store.gather_single_samples()
        first = self._seen_count if store.samples is self._seen_list else 0
        self._seen_list, self._seen_count = store.samples, len(store.samples)
        return store.samples[first:]

    def _take_samples(self, until: int) -> None:
        # Estimated time in the kernel has no moment. It has passed since about the last batch.
        recently, self._seen_until = self._seen_until, until
        for samples in self._new_samples():
            for name in self._time_columns:
                samples[name] = samples["time"]
            moments = np.where(samples["moment"] != 0, samples["moment"], recently)
            self._estimates.add_samples(samples | {"moment": moments})
            self._remainders.add_samples(samples)

    def on_samples(self, samples: Array) -> None:
        self._remainders.add_unrecorded(samples)

    def after_batch(self, batch: events.Batch) -> None:
        self._take_samples(until=batch.time)

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.ThreadStarted):
            self._thread_count += 1
        elif isinstance(event, events.Waited) and self._switch_columns:
            self._take_waits(event)
        elif isinstance(event, events.ThreadCounts | events.FamilyCounts):
            self._remainders.on_event(event)

    def _take_waits(self, event: events.Waited) -> None:
        """Takes each wait of a thread as a sample of one context switch."""
        store = self.store
        thread = store.processes.threads.get(event.thread)
        if thread is None or thread.process.is_held or not len(event.starts):
            return
        is_measured = store.pauses.measured_between(thread.process, event.starts, event.ends) > 0
        is_measured &= event.starts > store.processes.start_of(thread)
        contexts = np.full(len(event.starts), schema.ROOT_CONTEXT, np.uint64)
        if log := store.arenas.log_of(thread):
            contexts = log.contexts_at(store.ticks.at_each((event.starts + event.ends) // 2))
        rows = dict.fromkeys(self._columns, np.zeros_like(event.counts))
        rows |= dict.fromkeys(self._switch_columns, event.counts * is_measured)
        rows |= {"thread": np.full(len(contexts), event.thread), "context": contexts}
        self._estimates.add_samples(rows | {"moment": event.starts})

    # Slices.

    def flush(self, is_last: bool) -> None:
        store = self.store
        self._take_samples(until=store.reached)
        changes = self._estimates.take()
        store.tree.add_exclusive_totals(changes)
        self._estimated_sums += [changes[name].sum() for name in self._columns]
        self._remainders.add_estimates(changes)
        self._estimated_sums += self._remainders.flush(is_last)
        self._new_samples()  # the rows of remainders are counted already
        live = {
            each for process in store.processes.by_pid.values() for each in process.live_threads
        }
        self._estimates.forget(live_threads=live, before=store.reached - _LATEST_REPORT)

    def update_status(self, status: schema.Status, is_last: bool) -> None:
        totals = self._read_sums + self._estimated_sums
        # A thread's share of the remainders can be off by as much as a sample stands for.
        unseen = max(self._thread_count, 1) * self._estimates.mean_weights
        is_sampled = self._estimated_sums + unseen > _NEGLIGIBLE_SHARE * totals
        status.sampled_counters = np.flatnonzero(is_sampled).tolist()
        status.estimated_counters = sorted(self._multiplexed.union(status.estimated_counters))
