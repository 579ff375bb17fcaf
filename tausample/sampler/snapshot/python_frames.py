"""Reads threads' Python frames from outside, and joins them to their native ones."""

from collections.abc import Sequence

from tausample.catalog.notes import Note
from tausample.catalog.python import UNKNOWN_CODE
from tausample.recording.schema import End
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.interpreters import Interpreter, Interpreters
from tausample.sampler.snapshot.observations import Address, Observation, PythonLine
from tausample.sampler.system import procfs
from tausample.sampler.system.inspector import Inspector
from tausample.symbolize.python.descriptions import Codes, Place
from tausample.symbolize.python.interleaving import interleave
from tausample.symbolize.python.stacks import FRAME, PythonStack

_TRIES = 4  # to read a running thread twice alike


def _without_innermost_instruction(stack: PythonStack) -> tuple[object, ...]:
    return stack.frames and FRAME.unpack_from(stack.frames)[0], stack.frames[FRAME.size :]


class PythonFrames:
    """The Python frames of one snapshot. `notes` says why some interpreters have none."""

    def __init__(self, gap: Address, keeps_interpreter: bool) -> None:
        """`gap` stands for native frames that are lost."""
        self.notes: list[Note] = []
        self._gap, self._keeps_interpreter = gap, keeps_interpreter
        self._interpreters, self._inspector = Interpreters(self.notes.append), Inspector()
        self._by_pid: dict[int, Interpreter | None] = {}
        self._codes = Codes()

    def interpreter_of(self, pid: int, tid: int, space: AddressSpace) -> Interpreter | None:
        if pid not in self._by_pid:
            self._by_pid[pid] = self._interpreters.find(space, procfs.executable(tid))
        return self._by_pid[pid]

    def forget(self, pid: int) -> None:
        """Forgets a process that has called exec."""
        self._by_pid.pop(pid, None)

    def is_closed(self, interpreter: Interpreter, pid: int, tid: int) -> bool:
        """Whether a process's memory cannot be read."""
        return not self._inspector.read(pid, tid, interpreter.runtime, 1)

    def read(self, interpreter: Interpreter, pid: int, tid: int) -> PythonStack | None:
        """Returns a thread's frames. They are right only if it has not run meanwhile."""
        reading = interpreter.read_stack(self._inspector, pid=pid, tid=tid)
        if reading is None:
            return None
        self._codes.learn(reading.descriptions)
        return reading.stack

    def read_running(self, interpreter: Interpreter, pid: int, tid: int) -> PythonStack | None:
        """Returns the frames of a thread that may run, if two readings agree on all the calls."""
        earlier = None
        for _ in range(_TRIES):
            stack = self.read(interpreter, pid, tid)
            calls = stack and _without_innermost_instruction(stack)
            if stack and calls == earlier:
                return stack
            earlier = calls
        return None

    def joined(
        self, interpreter: Interpreter, native: Observation, python: PythonStack, is_guessed: bool
    ) -> Observation:
        """Returns an observation with Python's frames, and without the interpreter's."""

        def line(key: int, instruction: int) -> Address | PythonLine:
            code = self._codes.get(key)
            place = code.place_of(instruction) if code else Place(UNKNOWN_CODE, "", 0)
            return PythonLine(place, is_guessed)

        found = interleave(
            list(zip(native.parts, native.addresses, strict=True)),
            python.runs(line),
            is_native_whole=native.end == End.ROOT,
            is_python_whole=python.is_whole,
            is_embedded=interpreter.is_embedded,
            keeps_interpreter=self._keeps_interpreter,
            gap=self._gap,
        )
        if found is None:
            return native
        end = End.ROOT if found.is_whole else native.end if python.is_whole else End.DEPTH
        return Observation(tuple(reversed(found.frames)), end, native.state)

    def of_running(
        self,
        interpreter: Interpreter,
        samples: Sequence[Observation],
        readings: Sequence[PythonStack | None],
        state: str,
    ) -> list[Observation]:
        """Returns the observations of a thread that was sampled, and read at other moments.

        If every reading has the same instruction, the thread stays in one native call, and the
        samples show what that does. Otherwise only the readings count.
        """
        if not (stacks := [each for each in readings if each and each.frames]):
            return list(samples)
        is_steady = len(readings) > 1 and len(set(readings)) == 1
        if is_steady and (fitting := [each for each in samples if each.fits(stacks[0])]):
            return [self.joined(interpreter, each, stacks[0], is_guessed=False) for each in fitting]
        nothing = Observation((), End.COPY, state)
        return [self.joined(interpreter, nothing, each, is_guessed=True) for each in stacks]
