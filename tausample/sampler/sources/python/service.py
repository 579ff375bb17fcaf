"""The store's service for Python frames. store/services.py describes each call."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.interpreters import Interpreter, Interpreters
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.python.native_parts import NativeParts
from tausample.sampler.sources.python.settings import PythonSettings
from tausample.sampler.store.services import Joined, PythonFrames
from tausample.sampler.store.store import Store
from tausample.symbolize.python.interleaving import Part
from tausample.symbolize.python.stacks import PythonStack

if TYPE_CHECKING:
    from tausample.sampler.sources.python.joining import Joining
    from tausample.sampler.sources.python.naming import Naming


class _Known(NamedTuple):
    """What a process's address space was found to have, at one version and number of mappings."""

    version: int
    mapping_count: int
    parts: NativeParts | None  # None without an interpreter


class PythonService(PythonFrames):
    """Follows each process's interpreter. Until there is one, it imports and reads nothing more."""

    is_on = True

    def __init__(self, store: Store, settings: PythonSettings) -> None:
        super().__init__(store.stacks)
        self._store, self.keeps_interpreter = store, settings.keeps_interpreter_frames
        self._interpreters = Interpreters(store.notes.add)
        self._known: dict[Process, _Known] = {}

    @functools.cached_property
    def _naming(self) -> "Naming":
        from tausample.sampler.sources.python.naming import Naming

        return Naming(self._stacks, self._store.losses)

    @functools.cached_property
    def _joining(self) -> "Joining":
        from tausample.sampler.sources.python.joining import Joining

        return Joining(self._stacks, self._naming, self.keeps_interpreter)

    @property
    def epoch(self) -> int:
        return self._naming.codes.epoch if "_naming" in vars(self) else 0

    def _parts_of(self, process: Process) -> NativeParts | None:
        space, known = process.space, self._known.get(process)
        is_same = known is not None and known.version == space.version
        if known and is_same and (known.parts or known.mapping_count == len(space.mappings)):
            return known.parts
        parts = None
        if not process.is_held and (found := self.interpreter_in(space, process.record.executable)):
            parts = NativeParts(found, space, self._stacks, self.keeps_interpreter)
        if space.mappings:  # an ended process has none
            self._known[process] = _Known(space.version, len(space.mappings), parts)
        return parts

    def forget(self, process: Process) -> None:
        self._known.pop(process, None)

    def interpreter_of(self, process: Process) -> Interpreter | None:
        parts = self._parts_of(process)
        return None if parts is None else parts.interpreter

    def interpreter_in(self, space: AddressSpace, executable: str) -> Interpreter | None:
        return self._interpreters.find(space, executable)

    def learn(self, descriptions: bytes) -> None:
        if descriptions:
            self._naming.codes.learn(descriptions)

    def frame(self, key: int, instruction: int, is_estimate: bool = False) -> int:
        return self._naming.frame(key, instruction, is_estimate)

    def stack(
        self,
        process: Process,
        native: Sequence[int],
        end: int,
        python: PythonStack | None,
        is_estimate: bool = False,
    ) -> Joined:
        joined = None
        if python and python.frames and (parts := self._parts_of(process)):
            joined = self._joining.join(parts, native, end, python, is_estimate)
        return joined or super().stack(process, native, end, None)

    def loops_in(self, process: Process, native: Sequence[int]) -> int:
        parts = self._parts_of(process)
        return parts.loops_in(native) if parts else 0

    def is_interpreters(self, process: Process, address: int) -> bool:
        parts = self._parts_of(process)
        return parts is not None and parts.part_at(address) <= Part.INTERPRETER

    def read(
        self, process: Process, tid: int, *, may_have_woken: bool = False
    ) -> PythonStack | None:
        if (interpreter := self.interpreter_of(process)) is None:
            return None
        reading = interpreter.read_stack(self._store.inspector, pid=process.record.pid, tid=tid)
        if reading is None:
            return None
        if reading.stack is None and not may_have_woken:
            self._store.losses["python_walks_dropped"] += 1
        self.learn(reading.descriptions)
        return reading.stack
