"""What client and daemon say to each other. The daemon greets; then each request gets one reply."""

from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from tausample.bpf import layouts
from tausample.bpf.events import Batch, Chain, Event, KernelFunction
from tausample.bpf.io_names import Name
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.request import Request
from tausample.bpf.unwind_maps import LoadedTable, WalkableMapping
from tausample.bpf.uprobes import MAX_SITES
from tausample.daemon.policy import Policy
from tausample.tables import Array, Table

VERSION = 1
MOST_BYTES_AT_FIRST, MOST_BYTES = 64 << 10, 40 << 20  # of a request; the second fits any table

Word = Annotated[int, Meta(ge=0, lt=1 << 32)]
Pid = Annotated[int, Meta(gt=0, lt=1 << 31)]


class Message(Struct, tag=True, forbid_unknown_fields=True):
    """A request. Arrays are bytes, laid out as in bpf/layouts.py."""


class Status(Message):
    version: int


class Open(Message):
    """With a pidfd, for the process whose CPUs may be sampled."""

    version: int
    cpus: Annotated[list[Word], Meta(min_length=1)]
    request: Request


class Configure(Message):
    begin: Annotated[int, Meta(ge=0, lt=1 << 62)]
    starts_paused: bool
    by_call_site: bool


class Adopt(Message):
    """With a pidfd."""


class HasNews(Message):
    pass


class Drain(Message):
    pass


class ReadTotals(Message):
    pass


class ReadIo(Message):
    pass


class ReadCounts(Message):
    thread: Word


class ReadLosses(Message):
    pass


class SetTraced(Message):
    thread: Word
    is_traced: bool


class StopTracing(Message):
    pass


class Stop(Message):
    pass


class Close(Message):
    pass


class LoadTable(Message):
    rows: bytes
    rules: bytes


class Hint(Message):
    table: LoadedTable
    address: Word
    is_for_stretch: bool
    rule: Annotated[bytes, Meta(min_length=layouts.RULE.itemsize, max_length=layouts.RULE.itemsize)]


class Publish(Message):
    image: Word
    generation: Word
    mappings: Annotated[list[WalkableMapping], Meta(max_length=layouts.MAX_MAPPINGS)]


class DropImage(Message):
    image: Word


class AddSites(Message):
    sites: bytes


class ChangeSite(Message):
    index: Annotated[int, Meta(ge=0, lt=MAX_SITES)]
    site: Annotated[bytes, Meta(min_length=layouts.SITE.itemsize, max_length=layouts.SITE.itemsize)]


class AddFile(Message):
    """With a descriptor that is open for reading. The reply is the file's number."""


class Attach(Message):
    pid: Pid
    tid: Pid
    file: Word
    probes: Annotated[bytes, Meta(min_length=1, max_length=MAX_SITES * layouts.PROBE.itemsize)]


class RemoveSites(Message):
    pid: Pid
    file: Word
    sites: Annotated[list[Word], Meta(max_length=MAX_SITES)]


class Detach(Message):
    pid: Pid
    file: Word


class AwaitDetaching(Message):
    pass


class MeasureHits(Message):
    pass


Opening = Status | Open
OfRecording = (
    Configure
    | Adopt
    | HasNews
    | Drain
    | ReadTotals
    | ReadIo
    | ReadCounts
    | ReadLosses
    | Stop
    | Close
)
OfTracing = SetTraced | StopTracing
OfUnwinding = LoadTable | Hint | Publish | DropImage
OfProbes = (
    AddSites | ChangeSite | AddFile | Attach | RemoveSites | Detach | AwaitDetaching | MeasureHits
)


class Refusal(Struct):
    cause: str
    cure: str = ""
    errno: int = 0  # if it is the kernel's, or stands for one
    is_final: bool = False  # no other backend would do better


class Reply(Struct):
    value: Raw = Raw(msgspec.msgpack.encode(None))
    refusal: Refusal | None = None


class Greeting(Struct):
    versions: list[int]


class Recording(Struct):
    uid: int
    collector: int
    target: int
    started: float
    rate: int
    processes: int
    probes: int
    map_bytes: int


class Standing(Struct):
    policy: Policy
    recordings: list[Recording]


class Opened(Struct):
    """With the descriptors of an epoll set for the rings, and of the map of context slots."""

    kernel_choice: KernelChoice
    has_multi: bool
    traces: bool = False
    tells_news: bool = False  # an older daemon refuses HasNews


class Drained(Struct):
    time: int
    events: list[tuple[str, Raw]]
    samples: Array
    chains: dict[int, Chain]
    kernel_chains: dict[int, list[KernelFunction]]
    markers: Array | None
    has_members: bool
    traced: Array | None = None

    @classmethod
    def of(cls, batch: Batch, has_members: bool) -> "Drained":
        named = [(type(each).__name__, Raw(encode(each))) for each in batch.events]
        chains = batch.chains, batch.kernel_chains
        return cls(
            batch.time, named, batch.samples, *chains, batch.markers, has_members, batch.traced
        )

    def as_batch(self) -> Batch:
        """Kinds of event that a later daemon has added are skipped."""
        known = [decode(raw, _EVENTS[name]) for name, raw in self.events if name in _EVENTS]
        chains = self.chains, self.kernel_chains
        return Batch(self.time, known, self.samples, *chains, self.markers, self.traced)


class IoGrowth(Struct):
    growth: dict[str, Table]
    new_names: dict[int, Name]


class Losses(Struct):
    counters: dict[str, int]
    estimated_counters: list[int]


_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return np.lib.format.dtype_to_descr(value.dtype), value.tobytes()
    if isinstance(value, range):
        return value.start, value.stop
    raise NotImplementedError


def _rebuilt(kind: type, plain: Any) -> object:
    """Only replies hold these."""
    if kind is range:
        return range(*plain)
    layout, data = plain
    fields = layout if isinstance(layout, str) else [(*f[:2], *map(tuple, f[2:])) for f in layout]
    return np.frombuffer(bytearray(data), np.dtype(fields))


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_plain)


def decode(data: bytes | bytearray | Raw, kind: Any) -> Any:
    """Raises msgspec.DecodeError unless it is of that type."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_rebuilt)
