"""Feeds the trace from BPF and from the arenas, and commits it after each slice."""

from collections.abc import Collection, Mapping

from tausample.backend.events import Batch
from tausample.bpf.layouts import TRACE_LOSSES
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.recording import schema
from tausample.runtime.reader.trace import SECTION, TRACE, Kind
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources import polling
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.sources.trace.arena_reader import ArenaReader
from tausample.sampler.store.store import Store


class TraceSource(ArenaSource):
    """The source of `--trace`. Samples, gauges and the perf backend's waits add themselves."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.trace is not None

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        assert store.trace
        self._trace = store.trace
        self._readers: dict[ProcessArena, ArenaReader] = {}
        self._switched_off: dict[Process, int | None] = {}  # with the image that it was in
        self._has_stopped_bpf = False

    def sections(self, process: Process) -> Mapping[str, int]:
        return {SECTION: TRACE.itemsize} if self._trace.wants(process) else {}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        if SECTION in sections:
            store = self.store
            self._readers[owner] = ArenaReader(self._trace, owner.arena, store.ticks, store.losses)
            self.poll_interval = polling.SHORTEST_INTERVAL

    def before_batch(self, batch: Batch) -> None:
        """Empties the arenas that are filling too fast to wait for the slice's end."""
        shares = []
        for owner, reader in self._readers.items():
            if not reader.is_stopped:
                thread_count = len(owner.process.live_threads)
                shares.append(reader.share_filled(thread_count, len(self._readers)))
                if shares[-1]:
                    owner.find_threads()
                    reader.read(owner.threads)
        self.poll_interval = (
            polling.next_interval(self.poll_interval, max(shares)) if shares else None
        )

    def before_totals(
        self, owner: ProcessArena, *, ended: Collection[int], exec_time: int | None, is_last: bool
    ) -> None:
        if reader := self._readers.get(owner):
            reader.read(owner.threads, ended, is_last)
            if exec_time:
                self._trace.add_exec([each.record.id for each in owner.threads.values()], exec_time)

    def detach(self, owner: ProcessArena) -> None:
        self._readers.pop(owner, None)

    def after_batch(self, batch: Batch) -> None:
        if batch.traced is not None:
            self._add_from_bpf(batch.traced)
        self._trace.reach(self.store.reached)
        if bpf := self.store.backend.bpf:
            if self.store.options.trace_ranks:
                for process in self.store.processes.changed:
                    self._switch(process)
            if not self._trace.is_on and not self._has_stopped_bpf:
                self._has_stopped_bpf = True
                bpf.stop_tracing()

    def after_exit(self, process: Process) -> None:
        self._switched_off.pop(process, None)

    def _add_from_bpf(self, traced: Array) -> None:
        events = self._trace.wanted({name: traced[name] for name in traced.dtype.names or ()})
        waits = tables.take(events, events["kind"] == Kind.WAIT)
        waits |= {"context": waits["subject"], "ticket": waits["value"], "length": waits["detail"]}
        self._trace.add_waits(waits | self.store.waits.describe_traced(waits))
        self._trace.add_events(events)

    def _switch(self, process: Process) -> None:
        """Spares BPF the ranks that are not wanted. A process with no rank may yet get one."""
        bpf, thread = self.store.backend.bpf, next(iter(process.live_threads), None)
        if not (bpf and thread):
            return
        is_off = process.record.rank is not None and not self._trace.wants(process)
        if is_off and self._switched_off.get(process, -1) != process.image:
            bpf.set_traced(thread, False)
            self._switched_off[process] = process.image
        elif not is_off and self._switched_off.pop(process, -1) != -1:
            bpf.set_traced(thread, True)

    def update_status(self, status: schema.Status, is_last: bool) -> None:
        """The trace's losses move to its own status, since the profile has lost nothing."""
        traced = self._trace.commit(self.store.tree, is_last)
        lost = {name: status.counters.pop(name, 0) for name in TRACE_LOSSES}
        traced.lost, traced.messages_lost = lost["trace_events_lost"], lost["trace_messages_lost"]
        status.trace = dict(vars(traced))
