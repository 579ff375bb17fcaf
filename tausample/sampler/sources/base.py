"""The base class of sources: the calls that the collector makes, in the order of making them."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from tausample.backend.events import Batch, Event
from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.catalog.notes import Note
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.settings.options import Options
from tausample.sampler.store.store import Store


class Preparation:
    """A source's work before the recording's clock starts. Few sources have any.

    It is for what is slow, or what the backend must be asked for beyond a named feature.
    registry.py lists them, and a source finds its own with `store.preparation`.
    """

    def __init__(self, options: Options) -> None:
        """May raise TausampleError to refuse the recording, before the backend has opened."""

    def complete_request(self, request: Request) -> Request:
        """Returns the request to the backend, with what this source asks for."""
        return request

    def on_backend(self, backend: Backend) -> None:
        """Called when the backend has opened."""

    def close(self) -> None:
        """Called before the backend closes, however the recording has ended."""


class Source:
    """One kind of measurement. It reads from the backend or the program, and writes to the store.

    Every method does nothing by default, so a source overrides only those that it needs. At each
    step the collector calls all sources in the order of registry.py.
    """

    event_types: ClassVar[tuple[type, ...]] = ()  # those that `on_event` is to get
    # Whether it may still need a file that no living process maps. Then no file is ever closed.
    needs_unmapped_files = False
    # The most nanoseconds between two batches that it can bear at present; None for a whole slice.
    poll_interval: int | None = None
    runtime_features = ""  # what it asks of the runtime whatever the options; see runtime.Requests

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        """Returns whether the recording is to have this source at all."""
        return True

    def __init__(self, store: Store) -> None:
        """May raise TausampleError to refuse the recording, since the program has not started."""
        self.store = store

    def on_open(self, sources: Sequence["Source"]) -> None:
        """Called once, when all sources have been made."""

    def can_wait(self) -> bool:
        """Called on a full node when `poll_interval` has passed. With True, it passes again.

        It must take only microseconds, because it is to save the cost of a batch.
        """
        return False

    # For each batch.

    def before_batch(self, batch: Batch) -> None:
        """Called before any of a batch's events and samples are applied."""

    def on_samples(self, samples: Array) -> None:
        """Takes samples from a time at which all address spaces were as they are now."""

    def on_event(self, event: Event) -> None:
        """Takes an event of one of `event_types`, in time order with the changes of processes."""

    def before_remap(self, process: Process) -> None:
        """Called before a new mapping gives some of a process's addresses another meaning."""

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        """Called at an exec, or at an exit with None, while the old mappings are still known."""

    def on_markers(self, of_batch: Array) -> None:
        """Sees all of a batch's markers, if it has any. markers.py picks out a source's own."""

    def after_batch(self, batch: Batch) -> None:
        """Called when all of a batch is applied.

        `store.processes.changed` and `.ended` have the processes that the batch has affected. Those
        that have ended get their `before_unmap` next.
        """

    def after_exit(self, process: Process) -> None:
        """Called last for a process, when all sources have had their `before_unmap`."""

    # For each slice.

    def flush(self, is_last: bool) -> None:
        """Adds to the store all that it has measured since the last call."""

    def on_bpf_timers(self, deltas: Table) -> None:
        """Sees the deltas of BPF's timers, whenever bpf_totals.py has read them."""

    def update_status(self, status: schema.Status, is_last: bool) -> None:
        """Called after the slice is written, and before the status is."""

    def after_slice(self) -> None:
        """Does what may take a while, once a slice other than the last is safely written."""

    def files_in_use(self) -> Iterable[MappedFile]:
        """Returns files that must stay open although no living process may map them."""
        return ()

    # At the end.

    def before_early_save(self) -> None:
        """Puts into `store.provisional_events` what it would add if the recording ended now."""

    def unmatched_notes(self) -> Iterable[Note]:
        """Returns notes on what the options asked for and the program did not have."""
        return ()

    def close(self) -> None:
        """Lets go of the program and the kernel, after the last slice."""
