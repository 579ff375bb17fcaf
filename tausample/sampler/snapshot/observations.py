"""What is seen of a thread at one moment, before symbolization."""

from typing import NamedTuple

from tausample.recording.schema import End
from tausample.sampler.processes.files import MappedFile
from tausample.symbolize.python.descriptions import Place
from tausample.symbolize.python.interleaving import Part, loops_of_greenlet
from tausample.symbolize.python.stacks import PythonStack


class Address(NamedTuple):
    """One native frame: a file, and an ELF virtual address in it."""

    file: MappedFile
    address: int
    is_guessed: bool


class PythonLine(NamedTuple):
    """One Python frame. It is guessed if the thread was running on while it was read."""

    place: Place
    is_guessed: bool


class Observation(NamedTuple):
    """A thread's stack and state at one moment."""

    addresses: tuple[Address | PythonLine, ...]  # innermost first
    end: End
    state: str
    parts: tuple[Part, ...] = ()  # whose code each address is, while Python's frames are to come

    @property
    def is_certain(self) -> bool:
        """Whether the stack is whole, and was unwound with no heuristic rule."""
        return self.end == End.ROOT and not any(each.is_guessed for each in self.addresses)

    def fits(self, python: PythonStack) -> bool:
        """Whether both have as many calls of the evaluation loop, as far as they are whole."""
        loops = loops_of_greenlet(self.parts, python.loops) or self.parts.count(Part.LOOP)
        if loops < python.loops:
            return self.end != End.ROOT
        return loops == python.loops or not python.is_whole
