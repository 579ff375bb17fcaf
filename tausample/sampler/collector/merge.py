"""Applies a batch's events and samples in time order.

A sample's addresses mean what its process had mapped at the sample's time. So samples are handed to
the sources in runs, each ending just before an event that changes the meaning of addresses.
"""

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tausample.backend import events
from tausample.columns.tables import Array
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store
from tausample.text import launchers


def _overriding(method: Callable[..., None], sources: Sequence[Source]) -> list[Source]:
    """Returns the sources that override one of the methods of `Source`, which do nothing."""
    return [each for each in sources if getattr(type(each), method.__name__) is not method]


class Merge:
    """Keeps the table of processes in step with the batches, and calls the sources as it goes."""

    def __init__(
        self,
        store: Store,
        sources: Sequence[Source],
        *,
        on_launcher: Callable[[], None],
        on_sigterm: Callable[[], None],
    ) -> None:
        """The callbacks are for a process that starts a launcher, and for one that SIGTERM hits."""
        self._store, self._sources = store, sources
        self._on_launcher, self._on_sigterm = on_launcher, on_sigterm
        # These steps come with every batch, so they skip the sources that have no work in them.
        self._before_batch = _overriding(Source.before_batch, sources)
        self._on_samples = _overriding(Source.on_samples, sources)
        self._on_markers = _overriding(Source.on_markers, sources)
        self._after_batch = _overriding(Source.after_batch, sources)
        self._sources_by_event: dict[type, list[Source]] = defaultdict(list)
        for source in sources:
            for event_type in source.event_types:
                self._sources_by_event[event_type].append(source)
        self._samples: Array = np.zeros(0)  # the batch's, that are still to be handed out
        self._last_exit = 0

    def take(self, batch: events.Batch) -> None:
        """Applies one batch."""
        store, processes = self._store, self._store.processes
        for source in self._before_batch:
            source.before_batch(batch)
        self._samples = batch.samples
        for event in [*processes.take_unconfirmed_mappings(), *batch.events]:
            self.apply(event)
        self._hand_out_samples_before(batch.time + 1)

        for process in processes.ended:
            self._last_exit = max(self._last_exit, store.end_of(process) or 0)
        have_all_ended = self._last_exit and not processes.by_pid
        store.reached = self._last_exit if have_all_ended else batch.time
        for process in processes.changed:
            store.reach.update(process)
        if batch.markers is not None and len(batch.markers):
            for source in self._on_markers:
                source.on_markers(batch.markers)
        for source in self._after_batch:
            source.after_batch(batch)
        for process in processes.ended:
            self._before_unmap(process, exec_time=None)
            process.space = AddressSpace()
            for source in self._sources:
                source.after_exit(process)
        processes.changed, processes.ended, processes.old_images = set(), [], []

    def _hand_out_samples_before(self, moment: int) -> None:
        if not len(self._samples):
            return
        if count := int(self._samples["time"].searchsorted(np.uint64(moment))):
            due, self._samples = self._samples[:count], self._samples[count:]
            for source in self._on_samples:
                source.on_samples(due)

    def _before_unmap(self, process: Process, exec_time: int | None) -> None:
        for source in self._sources:
            source.before_unmap(process, exec_time)

    def apply(self, event: events.Event) -> None:
        """Gives an event to the sources that want it, and then to the table of processes."""
        for source in self._sources_by_event[type(event)]:
            source.on_event(event)
        if type(event) is events.StackCopySample:  # it can be frequent, and changes nothing
            return
        processes, reach = self._store.processes, self._store.reach
        match event:
            case events.Mapped() if process := processes.by_pid.get(event.pid):
                self._add_mappings(process, event)
            case events.MappingsDropped():
                self._hand_out_samples_before(event.time)
                if process := processes.by_pid.get(event.pid):
                    self._before_unmap(process, exec_time=event.time)
                    reach.exec(process)
                processes.drop_mappings(event)
            case events.MappingsMissed():
                for mapped in processes.present_mappings(event.time):
                    self.apply(mapped)
            case events.ThreadStarted():
                self._start_thread(event)
            case events.ThreadStatus():
                processes.update_thread(event)
            case events.Executed():
                processes.execute(event)
                if thread := processes.threads.get(event.thread):
                    reach.learn_environment(thread.process, event.environment)
                if launchers.is_launcher(os.fsdecode(event.name)):
                    self._on_launcher()
            case events.Signalled(number=signal.SIGTERM) if event.thread in processes.threads:
                self._on_sigterm()

    def _add_mappings(self, process: Process, event: events.Mapped) -> None:
        for mapping in self._store.processes.mappings_of(process, event):
            if process.space.is_replaced_by(mapping):
                self._hand_out_samples_before(event.time)
                for source in self._sources:
                    source.before_remap(process)
            self._store.processes.add_mapping(process, mapping)
            self._store.reach.learn_mapping(process, mapping.file)

    def _start_thread(self, event: events.ThreadStarted) -> None:
        store, processes = self._store, self._store.processes
        is_new_process = event.pid not in processes.by_pid
        processes.start_thread(event)
        if not is_new_process:
            return
        process = processes.by_pid[event.pid]
        if parent := processes.by_pid.get(event.parent_pid):
            store.arenas.read_pauses(parent)  # a child is paused if its parent was
        store.pauses.start(process, parent, event.time)
        if parent and not event.existed:
            store.reach.fork(parent, process)
        else:
            for mapping in process.space.mappings:
                store.reach.learn_mapping(process, mapping.file)
