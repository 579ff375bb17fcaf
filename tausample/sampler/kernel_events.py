"""--tracepoint and --kprobe: what they mean on this kernel, and the timers and events they make."""

import difflib
import fnmatch
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample import moments
from tausample.bpf import kernel_names, tracefs
from tausample.bpf.layouts import KernelClass
from tausample.bpf.request import Tracepoint
from tausample.errors import TausampleError
from tausample.printable import listed
from tausample.sampler.options import Options
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Array

MAX_TRACEPOINTS, MAX_FUNCTIONS = 256, 128


class _Traced(NamedTuple):
    name: str
    event: str | None  # the name for its field's values
    is_signed: bool
    request: Tracepoint


def _matching(option: str, glob: str, names: Sequence[str], what: str) -> list[str]:
    if found := fnmatch.filter(names, glob):
        return found
    near = difflib.get_close_matches(glob, [n for n in names if n[:2] == glob[:2]] or names, 3)
    cure = f"Did you mean {', '.join(near)}?" if near else "Check its spelling."
    raise TausampleError(f"{option} '{glob}' is no {what} of this kernel.", cure)


def _tracepoints(root: Path, texts: Sequence[str]) -> list[_Traced]:
    known, traced = tracefs.tracepoints(root), {}
    for text in texts:
        group, name, field, *rest = [*text.split(":"), "", ""]
        if not (group and name) or any(rest):
            raise TausampleError(
                f"--tracepoint '{text}' is not GROUP:NAME or GROUP:NAME:FIELD.",
                "Write it like syscalls:sys_enter_write:count.",
            )
        for each in _matching("--tracepoint", f"{group}:{name}", known, "tracepoint"):
            number, fields = tracefs.describe(root, each)
            if field and field not in fields:
                raise TausampleError(
                    f"{each} has no numeric field {field}.",
                    f"It has {', '.join(fields) or 'none'}.",
                )
            offset, size, is_signed = fields[field] if field else (0, 0, False)
            event = f"{each}:{field}" if field else None
            traced[each, event] = _Traced(each, event, is_signed, Tracepoint(number, offset, size))
    with_fields = {name for name, event in traced if event}
    return [each for (name, event), each in traced.items() if event or name not in with_fields]


def _functions(root: Path, globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Also those whose name stands for several functions, which the kernel will not probe."""
    known = Counter(tracefs.kernel_functions(root))
    names = [name for name in known if ".cold" not in name]
    found = {
        each: None for glob in globs for each in _matching("--kprobe", glob, names, "function")
    }
    return [name for name in found if known[name] == 1], [name for name in found if known[name] > 1]


class KernelEvents:
    def __init__(self, options: Options) -> None:
        self.traced: list[_Traced] = []
        self.functions: list[str] = []
        self.warnings: list[str] = []
        self.site_events: list[str] = []
        self._timers: dict[int, int] = {}
        self._by_name: dict[str, int] = {}
        if options.tracepoints or options.kprobes:
            self._look_up(options)
        for count, most, what in (
            (len(self.traced), MAX_TRACEPOINTS, "tracepoints"),
            (len(self.functions), MAX_FUNCTIONS, "kernel functions"),
        ):
            if count > most:
                raise TausampleError(
                    f"{count:,} {what} match, past the limit of {most}.", "Narrow the pattern."
                )

    def _look_up(self, options: Options) -> None:
        try:
            with tracefs.opened() as root:
                self.traced = _tracepoints(root, options.tracepoints) if options.tracepoints else []
                self.functions, shared = (
                    _functions(root, options.kprobes) if options.kprobes else ([], [])
                )
        except OSError as error:
            raise TausampleError(
                f"--tracepoint and --kprobe need tracefs, which cannot be read ({error.strerror}).",
                "Run as root.",
            ) from error
        if shared and not self.functions:
            raise TausampleError(
                f"Several kernel functions are called {shared[0]}.", "Probe a caller."
            )
        if shared:
            self.warnings.append(
                f"Not timed, because several functions share the name: {listed(shared)}."
            )

    def timer_id(self, timer: int, tree: TimerTree) -> int:
        """0 for a second field of a tracepoint, whose hits are counted already."""
        if timer not in self._timers:
            kind, number = kernel_names.split_timer(timer)
            if kind == KernelClass.TRACEPOINT:
                name = self.traced[number].name
                if any(each.name == name for each in self.traced[:number]):
                    return 0
            elif kind == KernelClass.FUNCTION:
                name = self.functions[number]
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
                traced = self.traced[number]
                name, size, letter = traced.event, traced.request.field_size, "ui"[traced.is_signed]
            else:
                name, size, letter = self.site_events[number], 8, "i"
            values = hits["value"].astype(f"u{size}").view(f"{letter}{size}").astype(np.float64)
            place = {column: hits[column] for column in ("thread", "context")}
            place["event"] = np.full(len(hits), tree.event(name or "", has_context=True).id)
            tree.add_values(place | moments.of_values(values))
