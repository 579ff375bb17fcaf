"""What a snapshot holds. It is plain data, so that nodes can pass it on."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int
    module: str
    address: int  # in its module
    start: int | None  # of a function with no name
    is_inlined: bool
    is_guessed: bool


@dataclass
class Place:
    """Somewhere that a thread was seen."""

    frames: list[Frame]  # of one look, outermost first
    steady: int  # how many of them all looks had
    looks: int
    state: str
    cut: str | None  # why the frames do not reach the root


@dataclass
class Thread:
    host: str
    pid: int
    tid: int
    name: str
    program: str
    rank: int | None
    step: str | None  # Slurm's
    job_size: int | None
    places: list[Place]  # the commonest first

    @property
    def is_main(self) -> bool:
        return self.tid == self.pid


@dataclass
class Snapshot:
    hosts: list[str]
    threads: list[Thread] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Snapshot") -> None:
        self.hosts += other.hosts
        self.threads += other.threads
        self.notes = list(dict.fromkeys(self.notes + other.notes))


def from_plain(document: dict[str, Any]) -> Snapshot:
    """The reverse of dataclasses.asdict. Ranks have most frames in common, and share them."""
    frames: dict[Frame, Frame] = {}

    def place(fields: dict[str, Any]) -> Place:
        own = (Frame(*each) for each in fields.pop("frames"))
        return Place([frames.setdefault(each, each) for each in own], **fields)

    threads = [
        Thread(**each | {"places": list(map(place, each["places"]))})
        for each in document["threads"]
    ]
    return Snapshot(document["hosts"], threads, document["notes"])
