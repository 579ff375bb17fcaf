"""The interface between the collector and a backend, which gets events out of the kernel.

Every backend implements `Backend`. What needs BPF programs is in `BpfServices`, which the BPF
backend offers both in process and through the daemon.
"""

from typing import NamedTuple, Protocol

from tausample.backend.events import Batch
from tausample.backend.kernel_choice import KernelChoice
from tausample.backend.python_maps import PythonMaps
from tausample.backend.unwind_maps import UnwindMaps
from tausample.backend.uprobes import Uprobes
from tausample.columns.tables import Array, Table


class ContextSlots(NamedTuple):
    """The BPF array in which the runtime and BPF publish each thread's timer context.

    The runtime maps it, and finds a `struct ts_slot` for each thread there.
    """

    fd: int
    length: int  # the number of slots


class FeatureDeltas(NamedTuple):
    """What an optional BPF feature has measured since it was last read."""

    tables: dict[str, Table]
    # The texts, such as paths, that the tables refer to by number. Each is given only once.
    names: dict[int, bytes]


class BpfServices(Protocol):
    """What a backend can do only with BPF programs in the kernel."""

    @property
    def context_slots(self) -> ContextSlots:
        """The shared array that the runtime needs for nesting its timers with BPF's."""

    @property
    def kernel_choice(self) -> KernelChoice:
        """The tracepoints and kernel functions that the request's patterns matched."""

    @property
    def unwind_maps(self) -> UnwindMaps | None:
        """The unwind tables in the kernel; None if the request is for no sampling."""

    @property
    def python_maps(self) -> PythonMaps:
        """The interpreters whose frames are walked in the kernel."""

    @property
    def uprobes(self) -> Uprobes | None:
        """The means to attach uprobes; None unless the request allows for them."""

    @property
    def estimated_counters(self) -> list[int]:
        """The indices of the counters that were multiplexed, as of the last `Backend.losses`."""

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        """Sets how timers count. Nothing is measured before the time `begin`."""

    def set_traced(self, thread: int, is_traced: bool) -> None:
        """Turns the events of `--trace` on or off for a thread's process, until its next exec."""

    def stop_tracing(self) -> None:
        """Turns the events of `--trace` off for all processes."""

    def read_totals(self) -> tuple[Table, Table]:
        """Returns the deltas of the timers and of the waits since the last call."""

    def counts_of(self, thread: int) -> Array:
        """Returns a thread's total on each of the request's counters."""

    def read_feature(self, name: str) -> FeatureDeltas:
        """Returns the deltas of one of `Request.features` since the last call."""


class Backend(Protocol):
    """Follows a set of processes, and gives out what happens to them in batches."""

    @property
    def name(self) -> str:
        """The name that `--backend` takes."""

    @property
    def through_daemon(self) -> bool:
        """Whether the daemon does the privileged work."""

    @property
    def reports_contexts(self) -> bool:
        """Whether samples come with their timer context, and those from a pause are left out.

        If not, the collector works both out from the runtime's log of contexts.
        """

    @property
    def bpf(self) -> BpfServices | None:
        """The services that need BPF programs; None for a backend that has none."""

    @property
    def failure(self) -> str | None:
        """Why the backend has stopped working; None while it works."""

    @property
    def wake_fds(self) -> list[int]:
        """Descriptors that signal an edge-triggered poll when events may be pending."""

    @property
    def has_traced_tasks(self) -> bool:
        """Whether any thread that the backend follows is still alive."""

    def adopt(self, pid: int) -> None:
        """Starts to follow a process, with its present and future descendants."""

    def has_pending_events(self) -> bool:
        """Returns False after a wake-up that needs no call of `drain`."""

    def drain(self) -> Batch:
        """Returns all that has happened since the last call."""

    def stop(self) -> None:
        """Ends measuring. The next batch has the final status of the threads that are left."""

    def losses(self) -> dict[str, int]:
        """Returns how much has been lost so far, by kind.

        The totals that losses are set against, such as `samples_seen`, are included.
        """

    def close(self) -> None:
        """Releases everything that the backend holds in the kernel."""
