"""Attaches the programs of --tracepoint and --kprobe."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tausample.backend.errors import UnavailableError
from tausample.backend.kernel_choice import KernelChoice
from tausample.backend.request import Request
from tausample.bpf import libbpf
from tausample.bpf.kernel.links import KernelLinks
from tausample.catalog import backends
from tausample.linux import perf_events
from tausample.linux.perf_events import Attributes

_KPROBE_TYPE = Path("/sys/bus/event_source/devices/kprobe/type")
_RETURN_PROBE = 1
NO_FUNCTION_PROBES = (
    "This kernel has no kprobes (CONFIG_KPROBE_EVENTS), and refuses fentry programs.",
    "--kernel and --tracepoint work without them, and samples show the kernel's functions.",
)
_KPROBES, _FENTRIES = ("ts_kprobe_end", "ts_kprobe"), ("ts_fentry_end", "ts_fentry")


def has_kprobes() -> bool:
    return _KPROBE_TYPE.exists()


def programs_for(request: Request) -> list[str]:
    """Returns the names of the programs that the request's patterns need in the main object."""
    programs = ["ts_tracepoint"] if request.tracepoints else []
    if request.kernel_functions and has_kprobes():
        programs += _KPROBES
    return programs


class KernelHooks:
    """The links, and the extra copies of programs, for tracepoints and kernel functions."""

    def __init__(self, programs: libbpf.Object, cpu: int) -> None:
        """`cpu` is any online CPU; the programs run on all of them."""
        self._programs, self._cpu = programs, cpu
        self._links = KernelLinks()
        self._objects: list[libbpf.Object] = []

    def attach(self, choice: KernelChoice) -> None:
        """Attaches all that was chosen.

        Functions that the kernel refuses become a warning in it.
        """
        # A program goes on a tracepoint only once, so each further field takes a copy.
        copies, fields = [self._programs], Counter[int]()
        for number, each in enumerate(choice.tracepoints):
            if fields[each.id] == len(copies):
                copies.append(self._copy(["ts_tracepoint"]))
            attributes = Attributes(each.id, type=perf_events.TYPE_TRACEPOINT)
            cookie = (
                number | each.field_offset << 16 | each.field_size << 32 | fields[each.id] << 48
            )
            program_fd = copies[fields[each.id]].program_fd("ts_tracepoint")
            self._links.to_event(program_fd, attributes, self._cpu, cookie)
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
            choice.warnings.append(backends.REFUSED_KERNEL_FUNCTIONS(functions=list(refused)))

    def _time_functions(self, functions: list[str]) -> dict[str, str]:
        """Attaches to each function. Returns those that were refused, with the reason."""
        refused = {}
        for number, function in enumerate(functions):
            try:
                (self._kprobe if has_kprobes() else self._fentry)(function, number)
            except OSError as error:
                refused[function] = error.strerror or "refused"
                if isinstance(error, PermissionError):  # which holds for them all
                    return dict.fromkeys(functions, refused[function])
        return refused

    def _kprobe(self, function: str, number: int) -> None:
        kind = int(_KPROBE_TYPE.read_text())
        for program, config in zip(_KPROBES, (_RETURN_PROBE, 0), strict=True):
            attributes = Attributes(config, type=kind, probe_path=function.encode())
            self._links.to_event(self._programs.program_fd(program), attributes, self._cpu, number)

    def _copy(self, programs: Sequence[str], function: str | None = None) -> libbpf.Object:
        """Loads a further copy of some programs, on the same maps."""
        copy = libbpf.Object()
        self._objects.append(copy)
        copy.share_maps_of(self._programs)
        copy.load_only(programs)
        for program in programs if function else ():
            copy.set_target(program, function or "")
        copy.load()
        return copy

    def _fentry(self, function: str, number: int) -> None:
        """Times a function with fentry programs.

        Such a program is verified for one function, so each function gets a copy of its own.
        """
        copy = self._copy(_FENTRIES, function)
        for program in _FENTRIES:
            copy.attach(program, number)

    def close(self) -> None:
        # Each close waits for the kernel's grace periods, and parallel closes share them.
        with ThreadPoolExecutor(32) as closers:
            closers.submit(self._links.close)
            closers.map(libbpf.Object.close, self._objects)
        self._objects = []
