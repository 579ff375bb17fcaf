"""A backend that gives out a capture's batches as a clock reaches them."""

import dataclasses
import os
from collections import deque

import numpy as np

from tausample.backend import events
from tausample.backend.interface import FeatureDeltas
from tausample.backend.kernel_choice import KernelChoice
from tausample.backend.records import COPIED, SAMPLE
from tausample.backend.unwind_maps import LoadedTable
from tausample.columns import tables


def _joined_arrays(arrays):
    present = [each for each in arrays if each is not None]
    return np.concatenate(present) if present else None


def _joined_samples(batches):
    """A sample with a stack copy has that copy's offset, which moves as the copies are joined."""
    parts, copied_bytes = [], 0
    for batch in batches:
        parts.append(samples := batch.samples.copy())
        samples["leaf"][samples["end"] == COPIED] += copied_bytes
        copied_bytes += 0 if batch.stack_copies is None else len(batch.stack_copies)
    return np.concatenate(parts or [np.zeros(0, SAMPLE)])


def _joined_tables(parts):
    return tables.concatenate(parts) if parts else {}


class PendingSums:
    """The deltas of BPF's running sums, from when they are captured until the collector asks."""

    def __init__(self):
        self._timers, self._waits, self._features = [], [], {}

    def add(self, reading):
        for parts, table in ((self._timers, reading.timers), (self._waits, reading.waits)):
            if table:
                parts.append(table)
        for name, deltas in reading.features.items():
            self._features.setdefault(name, []).append(deltas)

    def read_totals(self):
        totals = _joined_tables(self._timers), _joined_tables(self._waits)
        self._timers, self._waits = [], []
        return totals

    def read_feature(self, name):
        parts = self._features.pop(name, [])
        quantities = parts[0].tables if parts else ()
        return FeatureDeltas(
            tables={
                key: _joined_tables([each.tables[key] for each in parts]) for key in quantities
            },
            names={number: text for each in parts for number, text in each.names.items()},
        )


class ReplayUnwindMaps:
    """`UnwindMaps` that takes every table. The captured samples were walked with them already."""

    def __init__(self):
        self.images = set()  # those whose mappings BPF would hold

    def load(self, rows, rules):
        return LoadedTable(first_row=0, row_count=len(rows))

    def hint(self, table, address, is_for_stretch, rule):
        pass

    def publish(self, image, generation, mappings):
        self.images.add(image)

    def drop(self, image):
        self.images.remove(image)


class ReplayUprobes:
    """`Uprobes` that attach to nothing. The captured sums have what the real ones measured."""

    has_multi = True
    most_system_sites = None

    def __init__(self, hit_costs):
        self.links = set()  # by pid and file
        self._hit_costs, self._site_count = hit_costs, 0

    def add_sites(self, sites):
        self._site_count += len(sites)
        return np.arange(self._site_count - len(sites), self._site_count)

    def attach(self, pid, tid, file_fd, probes):
        self.links.add((pid, file_fd))
        return []

    def detach(self, pid, file_fd):
        self.links.discard((pid, file_fd))

    def wait_until_detached(self):
        pass

    def hit_costs(self):
        return self._hit_costs


class ReplayBpf(PendingSums):
    """`BpfServices`, but for the calls that need a live program: arenas, traces and counters."""

    context_slots = None

    def __init__(self, hit_costs):
        super().__init__()
        self.kernel_choice, self.estimated_counters = KernelChoice(), []
        self.unwind_maps = ReplayUnwindMaps()
        self.uprobes = ReplayUprobes(hit_costs) if hit_costs else None

    def configure_timers(self, begin, starts_paused, by_call_site):
        assert not (begin or starts_paused or by_call_site), "a capture's timers are fixed"


class ReplayBackend:
    """The part of `Backend` that a collector uses.

    A collector that comes late gets several captured batches as one, as it would from the kernel.
    `clock` returns the present time. The capture's binaries are written into `folder`.
    """

    through_daemon = False
    failure = None

    def __init__(self, capture, clock, folder):
        self.name, self.reports_contexts = capture.backend, capture.reports_contexts
        self.bpf = ReplayBpf(capture.hit_costs) if capture.backend == "bpf" else None
        self._clock, self._readings, self._losses = clock, deque(capture.readings), {}
        self._reached = capture.opened
        self._paths = {name: folder / os.fsdecode(name) for name in capture.binaries}
        for name, path in self._paths.items():
            path.write_bytes(capture.binaries[name])
            path.chmod(0o755)
            os.utime(path, (0, 0))  # the collector distrusts a file that is newer than its mapping

    def _with_local_file(self, event):
        if not (isinstance(event, events.Mapped) and (path := self._paths.get(event.path))):
            return event
        found = path.stat()
        return dataclasses.replace(event, path=bytes(path), device=found.st_dev, inode=found.st_ino)

    def drain(self):
        now, batches = self._clock(), []
        while self._readings and self._readings[0].drained.time <= now:
            reading = self._readings.popleft()
            batches.append(reading.drained.as_batch())
            self._reached, self._losses = reading.drained.time, reading.losses
            if self.bpf:
                self.bpf.add(reading)
        samples = _joined_samples(batches)
        return events.Batch(
            # What has happened since the last captured batch is in the next one.
            time=self._reached if self._readings else now,
            events=[self._with_local_file(event) for each in batches for event in each.events],
            samples=samples[samples["time"].argsort(kind="stable")],
            chains={key: chain for each in batches for key, chain in each.chains.items()},
            kernel_chains={
                key: chain for each in batches for key, chain in each.kernel_chains.items()
            },
            markers=_joined_arrays(each.markers for each in batches),
            traced=_joined_arrays(each.traced for each in batches),
            stack_copies=_joined_arrays(each.stack_copies for each in batches),
        )

    def stop(self):
        pass

    def losses(self):
        return self._losses
