"""Attaches the programs that time what the kernel does."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tausample.bpf import libbpf, perf_events, syscalls, x86_64
from tausample.bpf.counters import UnavailableError
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.perf_events import Attributes
from tausample.bpf.request import Request
from tausample.printable import listed

_KPROBE_TYPE = Path("/sys/bus/event_source/devices/kprobe/type")
_RETURN_PROBE = 1
NO_FUNCTION_PROBES = (
    "This kernel has no kprobes (CONFIG_KPROBE_EVENTS), and refuses fentry programs.",
    "--kernel and --tracepoint work without them, and samples show the kernel's functions.",
)
# An end is attached before its beginning, so that nothing opens that could not close.
_PAIRS = (
    ("ts_irq", "irq_handler"),
    ("ts_softirq", "softirq"),
    *(("ts_vector", name) for name in x86_64.INTERRUPT_TRACEPOINTS),
)
_FOR_KERNEL = (
    *("ts_syscall", "ts_syscall_end", "ts_user_fault", "ts_kernel_fault", "ts_fault_end"),
    *(program + end for program in ("ts_irq", "ts_softirq", "ts_vector") for end in ("", "_end")),
)
_KPROBES, _FENTRIES = ("ts_kprobe_end", "ts_kprobe"), ("ts_fentry_end", "ts_fentry")


def has_kprobes() -> bool:
    return _KPROBE_TYPE.exists()


def programs_for(request: Request) -> list[str]:
    return [
        *_FOR_KERNEL * request.times_kernel,
        *["ts_tracepoint"] * bool(request.tracepoints),
        *_KPROBES * bool(request.kernel_functions and has_kprobes()),
    ]


class KernelHooks:
    def __init__(self, programs: libbpf.Object, request: Request, cpus: Sequence[int]) -> None:
        self._programs, self._request, self._cpus = programs, request, cpus
        self._fds: list[int] = []
        self._objects: list[libbpf.Object] = []

    def attach(self, choice: KernelChoice) -> None:
        """Adds to the choice's warnings."""
        if self._request.times_kernel:
            self._time_kernel()
        # A program goes on a tracepoint only once, so each further field takes a copy.
        copies, fields = [self._programs], Counter[int]()
        for number, each in enumerate(choice.tracepoints):
            if fields[each.id] == len(copies):
                copies.append(self._copy(["ts_tracepoint"]))
            attributes = Attributes(each.id, type=perf_events.TYPE_TRACEPOINT)
            cookie = (
                number | each.field_offset << 16 | each.field_size << 32 | fields[each.id] << 48
            )
            self._link("ts_tracepoint", attributes, cookie, programs=copies[fields[each.id]])
            fields[each.id] += 1
        refused = self._time_functions(choice.functions)
        if refused and len(refused) == len(choice.functions):
            if not has_kprobes():
                raise UnavailableError(*NO_FUNCTION_PROBES)
            name, reason = next(iter(refused.items()))
            raise UnavailableError(
                f"The kernel will not probe {name}: {reason}.", "Probe a caller."
            )
        if refused:
            choice.warnings.append(f"The kernel will not probe {listed(list(refused))}.")

    def _time_functions(self, functions: list[str]) -> dict[str, str]:
        """Returns those that were refused, with the reason."""
        refused = {}
        for number, function in enumerate(functions):
            try:
                (self._kprobe if has_kprobes() else self._fentry)(function, number)
            except OSError as error:
                refused[function] = error.strerror or "refused"
                if isinstance(error, PermissionError):  # which holds for them all
                    return dict.fromkeys(functions, refused[function])
        return refused

    def _raw(self, program: str, tracepoint: str) -> None:
        self._fds.append(
            syscalls.open_raw_tracepoint(tracepoint, self._programs.program_fd(program))
        )

    def _link(
        self,
        program: str,
        attributes: Attributes,
        cookie: int,
        cpu: int | None = None,
        programs: libbpf.Object | None = None,
    ) -> None:
        """A tracepoint's or kprobe's program runs on every CPU, whichever its event is on."""
        event = attributes.open(-1, self._cpus[0] if cpu is None else cpu)
        try:
            self._fds.append(
                syscalls.link_to_event(
                    (programs or self._programs).program_fd(program), event, cookie
                )
            )
        finally:
            os.close(event)

    def _time_kernel(self) -> None:
        for program in ("ts_syscall_end", "ts_syscall"):
            self._programs.attach(program)
        for cpu in self._cpus:
            for handled in (perf_events.MINOR_FAULTS, perf_events.MAJOR_FAULTS):
                self._link("ts_fault_end", Attributes(handled, period=1), 0, cpu)
        self._raw("ts_user_fault", "page_fault_user")
        self._raw("ts_kernel_fault", "page_fault_kernel")
        for program, name in _PAIRS:
            with contextlib.suppress(FileNotFoundError):  # the kernel's configuration decides
                self._raw(f"{program}_end", f"{name}_exit")
                self._raw(program, f"{name}_entry")

    def _kprobe(self, function: str, number: int) -> None:
        kind = int(_KPROBE_TYPE.read_text())
        for program, config in zip(_KPROBES, (_RETURN_PROBE, 0), strict=True):
            self._link(program, Attributes(config, type=kind, probe_path=function.encode()), number)

    def _copy(self, programs: Sequence[str], function: str | None = None) -> libbpf.Object:
        copy = libbpf.Object()
        self._objects.append(copy)
        copy.share_maps_of(self._programs)
        copy.load_only(programs)
        for program in programs if function else ():
            copy.set_target(program, function or "")
        copy.load()
        return copy

    def _fentry(self, function: str, number: int) -> None:
        """Such a program is verified for one function, so each gets a copy of its own."""
        copy = self._copy(_FENTRIES, function)
        for program in _FENTRIES:
            copy.attach(program, number)

    def close(self) -> None:
        # Each waits for grace periods, which those that are closed together share.
        with ThreadPoolExecutor(32) as closers:
            closers.map(os.close, self._fds)
            closers.map(libbpf.Object.close, self._objects)
        self._fds, self._objects = [], []
