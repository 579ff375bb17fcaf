"""The timers and events that the kernel's hooks make."""

from collections.abc import Sequence

import numpy as np

from tausample import moments
from tausample.bpf import kernel_names
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.layouts import KernelClass
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Array


class KernelEvents:
    def __init__(self, choice: KernelChoice, site_events: Sequence[str] = ()) -> None:
        self.warnings = choice.warnings
        self._traced, self._functions = choice.tracepoints, choice.functions
        self._site_events = site_events
        self._timers: dict[int, int] = {}
        self._by_name: dict[str, int] = {}

    def timer_id(self, timer: int, tree: TimerTree) -> int:
        if timer not in self._timers:
            kind, number = kernel_names.split_timer(timer)
            if kind == KernelClass.TRACEPOINT:
                name = self._traced[number].name
            elif kind == KernelClass.FUNCTION:
                name = self._functions[number]
            else:
                name = kernel_names.fixed_name(kind, number)
            if name not in self._by_name:
                self._by_name[name] = tree.new_timer(name, "kernel", 0, "kernel").id
            self._timers[timer] = self._by_name[name]
        return self._timers[timer]

    def add_values(self, markers: Array, tree: TimerTree) -> None:
        for site in np.unique(markers["site"]).tolist():
            hits, (kind, number) = markers[markers["site"] == site], kernel_names.split_timer(site)
            if kind == KernelClass.TRACEPOINT:
                traced = self._traced[number]
                name, size, letter = traced.event, traced.field_size, "ui"[traced.is_signed]
            else:
                name, size, letter = self._site_events[number], 8, "i"
            values = hits["value"].astype(f"u{size}").view(f"{letter}{size}").astype(np.float64)
            place = {column: hits[column] for column in ("thread", "context")}
            place["event"] = np.full(len(hits), tree.event(name or "", has_context=True).id)
            tree.add_values(place | moments.of_values(values))
