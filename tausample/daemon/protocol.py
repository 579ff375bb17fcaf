"""The messages between a client and the daemon.

The daemon greets first (greeting.py), and then each request gets one reply. Both sides must have
the same VERSION, so raise it with any change to a message, to an event, or to the layout of an
array in one.
"""

from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from tausample.backend.events import Batch, Chain, Event, KernelFunction, PythonRecords
from tausample.backend.kernel_choice import KernelChoice
from tausample.backend.request import Request
from tausample.backend.unwind_maps import LoadedTable, WalkableMapping
from tausample.bpf import layouts
from tausample.bpf.python.layouts import INTERPRETER_BYTES
from tausample.bpf.uprobes.links import MAX_SITES
from tausample.columns.tables import Array
from tausample.daemon.policy import Policy

VERSION = 6
# The largest first request, and the largest later one, which fits any unwind table.
MOST_BYTES_AT_FIRST, MOST_BYTES = 64 << 10, 40 << 20

U32 = Annotated[int, Meta(ge=0, lt=1 << 32)]
Address = Annotated[int, Meta(ge=0, lt=1 << 62)]
Pid = Annotated[int, Meta(gt=0, lt=1 << 31)]


class Message(Struct, tag=True, forbid_unknown_fields=True):
    """The base class of requests. Arrays travel as bytes, laid out as in bpf/layouts.py."""


class Status(Message):
    """Asks for a DaemonStatus, in place of opening a recording."""

    version: int


class Open(Message):
    """Opens a recording. It comes with a pidfd for the process whose CPUs may be sampled."""

    version: int
    cpus: Annotated[list[U32], Meta(min_length=1)]
    request: Request


class Configure(Message):
    """Calls `BpfServices.configure_timers`."""

    begin: Annotated[int, Meta(ge=0, lt=1 << 62)]
    starts_paused: bool
    by_call_site: bool


class Adopt(Message):
    """Calls `Backend.adopt` for the process whose pidfd comes with it."""


class HasPendingEvents(Message):
    """Calls `Backend.has_pending_events`."""


class Drain(Message):
    """Calls `Backend.drain`. The reply is a Drained."""


class ReadTotals(Message):
    """Calls `BpfServices.read_totals`."""


class ReadFeature(Message):
    """Calls `BpfServices.read_feature`."""

    name: str


class ReadCounts(Message):
    """Calls `BpfServices.counts_of`."""

    thread: U32


class ReadLosses(Message):
    """Calls `Backend.losses`. The reply is a Losses."""


class SetTraced(Message):
    """Calls `BpfServices.set_traced`."""

    thread: U32
    is_traced: bool


class StopTracing(Message):
    """Calls `BpfServices.stop_tracing`."""


class Stop(Message):
    """Calls `Backend.stop`."""


class Close(Message):
    """Ends the recording. The reply comes once the daemon has released it."""


class LoadTable(Message):
    """Calls `UnwindMaps.load`."""

    rows: bytes
    rules: bytes


class Hint(Message):
    """Calls `UnwindMaps.hint`."""

    table: LoadedTable
    address: U32
    is_for_stretch: bool
    rule: Annotated[bytes, Meta(min_length=layouts.RULE.itemsize, max_length=layouts.RULE.itemsize)]


class Publish(Message):
    """Calls `UnwindMaps.publish`."""

    image: U32
    generation: U32
    mappings: Annotated[list[WalkableMapping], Meta(max_length=layouts.MAX_MAPPINGS)]


class DropImage(Message):
    """Calls `UnwindMaps.drop`."""

    image: U32


class PublishPython(Message):
    """Calls `PythonMaps.publish`."""

    image: U32
    interpreter: Annotated[bytes, Meta(min_length=INTERPRETER_BYTES, max_length=INTERPRETER_BYTES)]
    code_start: Address
    code_end: Address


class ExpectPython(Message):
    """Calls `PythonMaps.expect`."""

    inode: Annotated[int, Meta(ge=0)]  # MessagePack has no number of over 64 bits
    size: Address
    interpreter: Annotated[bytes, Meta(min_length=INTERPRETER_BYTES, max_length=INTERPRETER_BYTES)]
    code_start: Address
    code_end: Address
    origin: Address
    slot: Address


class DropPython(Message):
    """Calls `PythonMaps.drop`."""

    image: U32


class SendPythonAgain(Message):
    """Calls `PythonMaps.send_again`."""


class AddSites(Message):
    """Calls `Uprobes.add_sites`."""

    sites: bytes


class ChangeSite(Message):
    """Calls `Uprobes.change_site`."""

    index: Annotated[int, Meta(ge=0, lt=MAX_SITES)]
    site: Annotated[bytes, Meta(min_length=layouts.SITE.itemsize, max_length=layouts.SITE.itemsize)]


class AddFile(Message):
    """Passes a file to probe, as a descriptor that is open for reading.

    The reply is the number by which later requests refer to the file.
    """


class Attach(Message):
    """Calls `Uprobes.attach`."""

    pid: Pid
    tid: Pid
    file: U32
    probes: Annotated[bytes, Meta(min_length=1, max_length=MAX_SITES * layouts.PROBE.itemsize)]


class RemoveSites(Message):
    """Calls `Uprobes.remove_sites`."""

    pid: Pid
    file: U32
    sites: Annotated[list[U32], Meta(max_length=MAX_SITES)]


class Detach(Message):
    """Calls `Uprobes.detach`."""

    pid: Pid
    file: U32


class AwaitDetaching(Message):
    """Calls `Uprobes.wait_until_detached`."""


class MeasureHits(Message):
    """Calls `Uprobes.hit_costs`."""


class LoadForLibraries(Message):
    """Calls `Uprobes.load_for_libraries`. The reply says whether uprobe_multi works."""


FirstRequest = Status | Open
RecordingRequest = (
    Configure
    | Adopt
    | HasPendingEvents
    | Drain
    | ReadTotals
    | ReadFeature
    | ReadCounts
    | ReadLosses
    | Stop
    | Close
)
TracingRequest = SetTraced | StopTracing
UnwindingRequest = LoadTable | Hint | Publish | DropImage
PythonRequest = PublishPython | ExpectPython | DropPython | SendPythonAgain
ProbeRequest = (
    AddSites
    | ChangeSite
    | AddFile
    | Attach
    | RemoveSites
    | Detach
    | AwaitDetaching
    | MeasureHits
    | LoadForLibraries
)


class Refusal(Struct):
    """Why the daemon will not do something: a message for the user, and a hint.

    A greeting holds one, so these fields must keep their names in every version.
    """

    cause: str
    cure: str = ""
    errno: int = 0  # set if the kernel refused, or if the client should treat it so
    is_final: bool = False  # no other backend would do better
    is_not_served: bool = False  # the policy leaves this user out


class Reply(Struct):
    """The answer to a request: its encoded result, or a refusal."""

    value: Raw = Raw(msgspec.msgpack.encode(None))
    refusal: Refusal | None = None


class Recording(Struct):
    """A recording in progress, as `tausample status` lists it."""

    uid: int
    collector: int
    target: int
    started: float
    rate: int
    processes: int
    probes: int
    map_bytes: int


class DaemonStatus(Struct):
    """The reply to Status."""

    policy: Policy
    recordings: list[Recording]


class Opened(Struct):
    """The reply to Open.

    Two descriptors come with it: an epoll set of the rings, and the array of context slots.
    """

    kernel_choice: KernelChoice
    has_multi: bool
    most_system_sites: int


class Drained(Struct):
    """A Batch as it travels, with each event beside the name of its class."""

    time: int
    events: list[tuple[str, Raw]]
    samples: Array
    chains: dict[int, Chain]
    kernel_chains: dict[int, tuple[KernelFunction, ...]]
    markers: Array | None
    has_traced_tasks: bool
    traced: Array | None
    stack_copies: Array | None = None
    python: PythonRecords | None = None

    @classmethod
    def of(cls, batch: Batch, has_traced_tasks: bool) -> "Drained":
        named = [(type(each).__name__, Raw(encode(each))) for each in batch.events]
        return cls(
            time=batch.time,
            events=named,
            samples=batch.samples,
            chains=batch.chains,
            kernel_chains=batch.kernel_chains,
            markers=batch.markers,
            has_traced_tasks=has_traced_tasks,
            traced=batch.traced,
            stack_copies=batch.stack_copies,
            python=batch.python,
        )

    def as_batch(self) -> Batch:
        return Batch(
            time=self.time,
            events=[decode(raw, _EVENTS[name]) for name, raw in self.events],
            samples=self.samples,
            chains=self.chains,
            kernel_chains=self.kernel_chains,
            markers=self.markers,
            traced=self.traced,
            stack_copies=self.stack_copies,
            python=self.python,
        )


class Losses(Struct):
    """The reply to ReadLosses."""

    counts: dict[str, int]
    estimated_counters: list[int]


_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


def _plain(value: object) -> object:
    """Turns the one type that msgspec lacks, the array, into plain values."""
    if isinstance(value, np.ndarray):
        return np.lib.format.dtype_to_descr(value.dtype), value.tobytes()
    raise NotImplementedError


def _rebuilt(kind: type, plain: Any) -> object:
    """Reverses `_plain`. Only replies hold such values, so the daemon never runs this."""
    layout, data = plain
    fields = layout if isinstance(layout, str) else [(*f[:2], *map(tuple, f[2:])) for f in layout]
    return np.frombuffer(bytearray(data), np.dtype(fields))


def encode(value: object) -> bytes:
    """Returns a message, or any value of a reply, as MessagePack."""
    return msgspec.msgpack.encode(value, enc_hook=_plain)


def decode(data: bytes | bytearray | Raw, kind: Any) -> Any:
    """Returns the value of type `kind`. Raises msgspec.DecodeError if the data is not one."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_rebuilt)
