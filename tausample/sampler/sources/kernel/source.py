"""Names the timers and events that come from hooks in the kernel."""

import numpy as np

from tausample.bpf.kernel import kernel_names
from tausample.bpf.layouts import KernelClass
from tausample.catalog.events import named
from tausample.columns import moments
from tausample.columns.tables import Array, Table
from tausample.recording.schema import Provider, TimerGroup
from tausample.sampler.sources import markers
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.kernel.preparation import KernelPreparation
from tausample.sampler.store.store import Store


class KernelSource(Source):
    """The source of `--kernel`, `--tracepoint`, `--kprobe` and `--bcc`."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.backend.bpf is not None

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        assert store.backend.bpf
        self._choice = store.backend.bpf.kernel_choice
        bcc_probe = store.preparation(KernelPreparation).bcc_probe
        self._bcc_events = bcc_probe.events if bcc_probe else []
        self._timers: dict[str, int] = {}  # ids by name: several of BPF's numbers can share one
        for note in self._choice.warnings:
            store.notes.add(note)

    def _timer_name(self, bpf_number: int) -> str:
        kind, index = kernel_names.split_timer(bpf_number)
        if kind == KernelClass.TRACEPOINT:
            return self._choice.tracepoints[index].name
        if kind == KernelClass.FUNCTION:
            return self._choice.functions[index]
        return kernel_names.fixed_name(kind, index)

    def on_bpf_timers(self, deltas: Table) -> None:
        is_new = (deltas["is_new"] != 0) & (deltas["timer"] >= markers.FIRST_OF_KERNEL)
        for number in dict.fromkeys(deltas["timer"][is_new].tolist()):
            if (name := self._timer_name(number)) not in self._timers:
                self._timers[name] = self.store.tree.new_timer(
                    name, group=TimerGroup.KERNEL, provider=Provider.KERNEL
                ).id
            self.store.bpf_timer_ids[number] = self._timers[name]

    def on_markers(self, of_batch: Array) -> None:
        """Adds the values of tracepoints' fields, and those that a BCC program has sent."""
        found = markers.numbered(of_batch, markers.FIRST_OF_KERNEL, markers.FIRST_REPORT)
        if found is None:
            return
        for number in np.unique(found["site"]).tolist():
            hits, (kind, index) = found[found["site"] == number], kernel_names.split_timer(number)
            if kind == KernelClass.TRACEPOINT:
                point = self._choice.tracepoints[index]
                name, size, is_signed = point.event or "", point.field_size, point.is_signed
            else:
                name, size, is_signed = self._bcc_events[index], 8, True
            values = hits["value"].astype(f"u{size}").view(f"{'i' if is_signed else 'u'}{size}")
            event = self.store.tree.event(named(name), has_context=True)
            rows = {column: hits[column] for column in ("thread", "context")}
            rows["event"] = np.full(len(hits), event.id)
            self.store.tree.add_values(rows | moments.of_values(values.astype(np.float64)))
