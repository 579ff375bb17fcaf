"""What a snapshot holds. It is plain data, so that nodes can pass it on."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tausample.catalog.notes import Note


class Frame(NamedTuple):
    """One symbolized frame of a stack."""

    function: str | None
    file: str | None
    line: int
    module: str
    address: int  # in its module
    start: int | None  # of a function with no name
    is_inlined: bool
    is_guessed: bool
    is_python: bool = False  # then `module` is its source file too


@dataclass(kw_only=True)
class Stack:
    """A stack that a thread was seen with, in one or more observations that count as alike."""

    frames: list[Frame]  # of one observation, outermost first
    steady_depth: int  # how many of them all observations had
    observations: int
    state: str
    cut: str | None  # why the frames do not reach the root


@dataclass(kw_only=True)
class Thread:
    """One thread, its process's rank, and the stacks that it was seen with."""

    host: str
    pid: int
    tid: int
    name: str
    program: str
    rank: int | None  # in its world
    step: str | None  # Slurm's
    job_size: int | None
    stacks: list[Stack]  # the commonest first
    world_key: str | None = None  # the ranks of one MPI_COMM_WORLD share it
    started: float = 0  # its process, in seconds since the epoch
    world: int | None = None  # from 0 in starting order, if the snapshot has several

    @property
    def is_main(self) -> bool:
        return self.tid == self.pid


@dataclass(kw_only=True)
class Snapshot:
    """The threads of one or more nodes."""

    hosts: list[str]
    threads: list[Thread] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def add(self, other: "Snapshot") -> None:
        """Takes in the snapshot of other nodes."""
        self.hosts += other.hosts
        self.threads += other.threads
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        self.number_worlds()

    def number_worlds(self) -> None:
        """Sets each thread's `world`."""
        numbers: dict[str | None, int] = {}
        for thread in sorted(self.threads, key=lambda thread: thread.started):
            if thread.world_key is not None:
                numbers.setdefault(thread.world_key, len(numbers))
        for thread in self.threads:
            thread.world = numbers.get(thread.world_key) if len(numbers) > 1 else None


def encode(snapshot: Snapshot) -> bytes:
    """Returns a snapshot as JSON. msgspec's own encoder would refuse a path that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(snapshot)).encode()


def decode(data: bytes) -> Snapshot:
    """Reverses `encode`. Equal frames become one object, since ranks have most in common."""
    snapshot = msgspec.convert(json.loads(data), Snapshot)
    frames: dict[Frame, Frame] = {}
    for stack in (stack for thread in snapshot.threads for stack in thread.stacks):
        stack.frames = [frames.setdefault(each, each) for each in stack.frames]
    return snapshot
