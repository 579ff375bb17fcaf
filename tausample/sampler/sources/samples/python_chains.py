"""Has BPF walk the Python frames of the processes that have an interpreter, and keeps its chains.

Python chains are the same in all processes, so none can be dropped when a process ends. When there
are many, BPF is told to send again those that it still meets, and the older half is dropped.
"""

import weakref
from collections.abc import Sequence

from tausample.backend.events import PythonRecords
from tausample.backend.python_maps import PythonProgram
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.interpreters import Interpreter
from tausample.sampler.processes.tracker import Process
from tausample.sampler.store.store import Store
from tausample.symbolize.python.stacks import PythonStack

_MOST_BYTES = 32 << 20  # in each half
_BYTES_OF_AN_ENTRY = 256  # without its frames


class PythonChains:
    """The Python chains that BPF has sent, and the native chains that they came with."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._bpf = store.backend.bpf
        self._published: dict[int, Interpreter] = {}  # by image
        self.is_walked = False  # BPF has been told of some interpreter
        self._chains: dict[int, PythonStack] = {}
        self._joined: dict[int, tuple[int, int]] = {}
        self._older_chains, self._older_joined = self._chains.copy(), self._joined.copy()
        self._bytes = self._epoch = 0
        self._described = weakref.WeakSet[MappedFile]()  # executables
        if self._bpf and store.request.expects_python:
            from tausample.sampler.processes import python_programs

            for program in python_programs.named_in(store.command):
                self._expect(program)

    def _expect(self, program: PythonProgram | None) -> None:
        if self._bpf and program:
            self.is_walked = True
            self._bpf.python_maps.expect(program)

    def learn(self, records: PythonRecords) -> None:
        """Takes a batch's records, before its samples."""
        if records.descriptions:
            self._store.python.learn(b"".join(records.descriptions))
        for name, chain in records.chains.items():
            self._chains[name] = PythonStack(chain.frames, chain.is_whole)
            self._bytes += len(chain.frames)
        self._joined |= records.joined
        self._bytes += _BYTES_OF_AN_ENTRY * (len(records.chains) + len(records.joined))

    def find(self, name: int) -> PythonStack | None:
        """Returns the Python chain with a hash."""
        return self._chains.get(name) or self._older_chains.get(name)

    def split(self, callers: int) -> tuple[int, PythonStack | None]:
        """Returns the hash of a sample's native chain, and its Python frames if it has any."""
        if joined := self._joined.get(callers) or self._older_joined.get(callers):
            return joined[0], self.find(joined[1])
        return callers, None

    def stand_in(self, process: Process, native: Sequence[int]) -> PythonStack | None:
        """Returns unknown frames for a stack that runs Python, but of which BPF has sent none."""
        loops = self._store.python.loops_in(process, native)
        return PythonStack.unknown(loops) if loops else None

    def after_batch(self) -> None:
        """Brings BPF's table of interpreters up to date."""
        if self._bpf is None:
            return
        processes = self._store.processes
        for process in processes.changed:
            self.publish(process)
        if not self.is_walked:
            return
        # BPF itself gives an interpreter at a fork or an exec, so any image may have one.
        for image in (*processes.old_images, *(process.image for process in processes.ended)):
            if image is not None:
                self._published.pop(image, None)
                self._bpf.python_maps.drop(image)
        if self.drop_older_half():
            self._bpf.python_maps.send_again()

    def drop_older_half(self) -> bool:
        """Does that if it is due, and returns whether the walker must now send its chains again."""
        epoch = self._store.python.epoch
        if self._bytes <= _MOST_BYTES and self._epoch == epoch:
            return False
        self._older_chains, self._older_joined = self._chains, self._joined
        self._chains, self._joined = {}, {}
        self._bytes, self._epoch = 0, epoch
        return True

    def publish(self, process: Process) -> None:
        """Tells BPF of a process's interpreter, if that has changed."""
        image, space = process.image, process.space
        if self._bpf is None or image is None or not process.live_threads or process.is_held:
            return
        interpreter = self._store.python.interpreter_of(process)
        if interpreter == self._published.get(image):
            return
        if interpreter is None:
            del self._published[image]
            self._bpf.python_maps.drop(image)
        else:
            own = [each for each in space.mappings if each.file is interpreter.file]
            code = own[0].start, own[-1].end
            self._published[image], self.is_walked = interpreter, True
            self._bpf.python_maps.publish(image, interpreter.packed, *code)
            if interpreter.executable and interpreter.executable not in self._described:
                from tausample.sampler.processes import python_programs

                self._described.add(interpreter.executable)
                self._expect(python_programs.describe(interpreter))
