"""Takes what BPF has counted into the timer tree, and throttles the uprobes that cost most."""

import numpy as np

from tausample import moments, tables
from tausample.bpf import layouts
from tausample.recording import schema
from tausample.sampler import marker_sites
from tausample.sampler.kernel_events import KernelEvents
from tausample.sampler.links import Links
from tausample.sampler.options import Options
from tausample.sampler.processes import Processes
from tausample.sampler.stacks import Stacks
from tausample.sampler.throttling import Throttler, Use
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Array, Table

_FIRST_OF_KERNEL = min(layouts.KernelClass) << layouts.CLASS_SHIFT


def _key(record: schema.Timer | schema.Event) -> int:
    return record.id if isinstance(record, schema.Timer) else -record.id


class ProbeReadings:
    def __init__(
        self,
        options: Options,
        links: Links | None,
        kernel: KernelEvents,
        processes: Processes,
        stacks: Stacks,
        tree: TimerTree,
    ) -> None:
        self._kernel = kernel
        self._links, self._processes, self._stacks, self._tree = links, processes, stacks, tree
        self._by_call_site = options.by_call_site
        self._throttler = Throttler(options.throttle)
        self._throttled: set[int] = set()
        self.values_not_finite = 0

    def _call_site(self, thread_id: int, parent: int, timer: int, return_address: int) -> int:
        thread, record = self._processes.threads.get(thread_id), self._tree.timers[timer]
        is_by_site = self._by_call_site or record.is_of_library
        if not (is_by_site and thread and return_address) or parent == schema.OVERFLOW_CONTEXT:
            return 0
        return self._stacks.user_frame(thread.process.space, return_address - 1)

    def add_timers(self, growth: Table) -> None:
        def rows(table: Table, *names: str) -> "zip[tuple[int, ...]]":
            return zip(*(table[name].tolist() for name in names), strict=True)

        new = tables.take(growth, growth["is_new"] != 0)
        for word, parent, timer, thread, address in rows(
            new, "context", "parent", "timer", "thread", "return_address"
        ):
            is_kernels = timer >= _FIRST_OF_KERNEL
            timer_id = self._kernel.timer_id(timer, self._tree) if is_kernels else timer
            self._tree.define(
                word, parent, timer_id, self._call_site(thread, parent, timer_id, address)
            )
        self._tree.add_totals(growth)
        for pair in rows(tables.take(growth, growth["overlapped"] != 0), "context", "overlapped"):
            self._tree.add_overlap(*pair)
        names = ("thread", "timer", "hits", "calls", "time")
        probed = tables.take(growth, (growth["timer"] > 0) & (growth["timer"] < _FIRST_OF_KERNEL))
        sums = tables.sum_by({name: probed[name] for name in names}, names[:2])
        for thread, timer, hits, calls, time in rows(sums, *names):
            self._throttler.add(
                Use(thread, timer, hits * self._tree.timers[timer].cost, calls, time)
            )

    def add_markers(self, markers: Array) -> None:
        is_kernels = markers["site"] >= _FIRST_OF_KERNEL
        self._kernel.add_values(markers[is_kernels], self._tree)
        for site in np.unique(markers["site"][~is_kernels]).tolist():
            assert self._links
            hits, planned = markers[markers["site"] == site], self._links.probes.sites[site]
            assert planned.owner
            for thread, count in zip(*np.unique(hits["thread"], return_counts=True), strict=True):
                cost = int(count) * planned.owner.cost
                self._throttler.add(Use(int(thread), _key(planned.owner), cost))
            hits = hits[hits["is_paused"] == 0]
            values = marker_sites.values_of(planned.argument, hits["value"])
            is_usable = np.abs(values) < 2.0**460  # as in the runtime
            self.values_not_finite += int((~is_usable).sum())
            place = {name: hits[name] for name in ("thread", "context")}
            place["event"] = np.full(len(hits), planned.owner.id)
            self._tree.add_values(tables.take(place | moments.of_values(values), is_usable))

    def marked(self, kind: int, site: int, words: Array) -> tuple[str, Array] | None:
        """A traced marker's name and values."""
        planned = self._links.probes.sites.get(site) if self._links else None
        if planned is None or planned.owner is None:
            return None
        return planned.owner.name, marker_sites.values_of(planned.argument, words)

    def throttle(self, may_remove: bool) -> None:
        if self._links is None:
            return
        starts = {
            thread: self._processes.start_of(self._processes.threads[thread])
            for process in self._processes.by_pid.values()
            for thread in process.live_threads
        }
        if not (chosen := self._throttler.review(starts, self._throttled)) or not may_remove:
            return
        self._throttled |= chosen
        sites = self._links.probes.retire(lambda owner: _key(owner) in chosen)
        for owner in self._links.probes.owners(sites):
            self._tree.mark_throttled(owner)
        self._links.remove_sites(sites)
