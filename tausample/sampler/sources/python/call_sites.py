"""Lets each process's runtime read its Python frames, and names the lines that it then reports."""

from collections.abc import Collection, Mapping

from tausample.backend.events import Batch
from tausample.columns.tables import Array
from tausample.runtime.python import LETTER, reader
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena, PythonLine
from tausample.sampler.sources.python.settings import PythonSettings
from tausample.sampler.store.store import Store

_LONGEST_DESCRIPTION = 1 << 16


class _Lines:
    """The Python lines of one arena."""

    def __init__(self, store: Store, memory: memoryview) -> None:
        self._store, self.section = store, reader.PythonLines(memory)
        self._known: dict[int, PythonLine] = {}
        self.is_announced = False
        self.losses_counted = 0

    def __call__(self, word: int) -> PythonLine:
        if word not in self._known:
            from tausample.symbolize.python.descriptions import HEADER

            code = self.section.code_of(word)
            key, _, name_size, file_size, table_size, *_ = HEADER.unpack_from(code)
            size = min(HEADER.size + name_size + file_size + table_size, _LONGEST_DESCRIPTION)
            self._store.python.learn(bytes(code[:size]))
            frame = self._store.python.frame(key, reader.instruction_of(word))
            self._known[word] = PythonLine(frame, is_users=not self.section.is_library(word))
        return self._known[word]


class PythonCallSiteSource(ArenaSource):
    """The source of the Python lines that stand for call sites, and in the heap's paths."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return PythonSettings.of(store.options).is_on

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._keeps_interpreter = PythonSettings.of(store.options).keeps_interpreter_frames
        self._lines: dict[Process, _Lines] = {}

    def sections(self, process: Process) -> Mapping[str, int]:
        return {LETTER: reader.SECTION.itemsize}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        owner.python_line = self._lines[owner.process] = _Lines(
            self.store, owner.arena.section(LETTER)
        )
        self._announce(owner.process)

    def _announce(self, process: Process) -> None:
        lines = self._lines.get(process)
        if not lines or lines.is_announced:
            return
        if interpreter := self.store.python.interpreter_of(process):
            ranges = [(*each, True) for each in interpreter.loop_ranges]
            ranges += [(*each, False) for each in interpreter.code_ranges]
            lines.section.announce(interpreter.packed, ranges, self._keeps_interpreter)
            lines.is_announced = True

    def after_batch(self, batch: Batch) -> None:
        """A program may load libpython after it has got its arena."""
        for process in self.store.processes.changed:
            self._announce(process)

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        lines = self._lines[owner.process]
        if (
            lines.is_announced
            and (new := lines.section.calls_without_line - lines.losses_counted) > 0
        ):
            self.store.losses["python_call_sites_lost"] += new
            lines.losses_counted += new

    def detach(self, owner: ProcessArena) -> None:
        del self._lines[owner.process]
