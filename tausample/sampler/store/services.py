"""What four of the sources do for the others and for the session.

No source imports another, so each of the four puts its service into the store. Until then, or if
that source is off, the store has the classes Arenas, Probing and PythonFrames, which do nothing.
"""

import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tausample.backend.events import StackCopySample
from tausample.recording.schema import End
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.interpreters import Interpreter
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.store.context_log import ContextLog
from tausample.sampler.store.stacks import Stacks
from tausample.symbolize.python.stacks import PythonStack


class Unwinder(Protocol):
    """The service of the samples' source, which is always on."""

    def finish(self, space: AddressSpace, sample: StackCopySample) -> tuple[list[int], End]:
        """Returns a stack copy's run-time addresses, innermost first, and why the walk ended."""


class Arenas:
    """The service of the runtime's source. An arena is the memory that a process measures into."""

    def serve(self, connection: socket.socket, process: Process) -> None:
        """Answers a process's request for an arena."""

    def note_giving_up(self, process: Process, environment: bytes) -> None:
        """Takes in that a process, which may have ended, had no answer in time and went on."""

    def log_of(self, thread: Thread) -> ContextLog | None:
        """Returns a thread's log of contexts. There is none if the backend reports contexts."""
        return None

    def read_pauses(self, process: Process) -> None:
        """Brings a process's pause clock up to date."""


class Probing:
    """The service of the uprobes' source."""

    is_available = False
    needs_handshake = False  # new processes should wait until their probes are attached

    @property
    def times_libraries(self) -> bool:
        """Whether uprobes time calls of MPI, OpenSHMEM or OpenMP."""
        return False

    def update(self, process: Process) -> None:
        """Attaches the probes that a process should have by now, and detaches the others."""

    def answer_handshake(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        """Attaches probes to a process that is waiting in its start-up handshake."""

    def attach_before_exec(self, process: Process, path: str) -> MappedFile | None:
        """Attaches probes for the program that a held process will exec, and returns its file."""
        return None

    def insist_on_matches(self) -> None:
        """Raises TausampleError if a pattern has matched nothing in the files seen so far."""

    def is_timed(self, file: MappedFile, address: int) -> bool:
        """Returns whether a uprobe times the function at one of a file's own addresses."""
        return False

    def explain_breakpoint(self, process: Process, address: int) -> str | None:
        """Returns the reason for a fatal breakpoint, if it is the copy of a uprobe."""
        return None


class Joined(NamedTuple):
    """A stack with its Python frames, and why it ends where it does."""

    stack: int
    end: int
    is_lasting: bool = True  # the same walks will always give it; not if a name was missing


class PythonFrames:
    """The service of the source of Python frames."""

    is_on = False
    keeps_interpreter = False  # its native frames stay among the Python ones

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks

    @property
    def epoch(self) -> int:
        """Rises when old descriptions have been dropped. Walkers must then send theirs again."""
        return 0

    def interpreter_of(self, process: Process) -> Interpreter | None:
        """Returns a process's interpreter by its present mappings, if its frames can be read."""
        return None

    def interpreter_in(self, space: AddressSpace, executable: str) -> Interpreter | None:
        """The same for any address space, such as one that has just been read from /proc."""
        return None

    def learn(self, descriptions: bytes) -> None:
        """Takes descriptions of code objects, back to back, before their keys are used."""

    def frame(self, key: int, instruction: int, is_estimate: bool = False) -> int:
        """Returns the frame for an instruction of a code object."""
        return 0

    def stack(
        self,
        process: Process,
        native: Sequence[int],
        end: int,
        python: PythonStack | None,
        is_estimate: bool = False,
    ) -> Joined:
        """Returns one stack for a thread's native and Python frames, without the interpreter's.

        `native` has run-time addresses, innermost first, and `end` says why their walk ended.
        """
        return Joined(self._stacks.user_stack(process.space, native), end)

    def loops_in(self, process: Process, native: Sequence[int]) -> int:
        """Returns how many calls of the evaluation loop are among run-time addresses."""
        return 0

    def is_interpreters(self, process: Process, address: int) -> bool:
        """Returns whether a run-time address is in the interpreter's own code."""
        return False

    def read(
        self, process: Process, tid: int, *, may_have_woken: bool = False
    ) -> PythonStack | None:
        """Reads the frames of a thread that is stopped or blocked. May raise TimeoutError.

        A walk that does not hold together is counted as a loss, unless the thread `may_have_woken`.
        """
        return None
