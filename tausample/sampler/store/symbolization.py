"""Stores the names of addresses, and the hot machine code, so that a recording opens anywhere."""

from collections.abc import Callable

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.recording import schema
from tausample.recording.schema import ModuleKind
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.store.store import Store
from tausample.sampler.system import x86_64_processor
from tausample.scopes import Scope
from tausample.symbolize.names.batch import Batch, Request, Result


class _OutOfTimeError(Exception):
    """Ends a round of symbolization from within its progress callback."""


class Symbolization:
    """Finds the names of new frames in the background, and writes them to the recording."""

    def __init__(self, store: Store) -> None:
        self._stacks, self._writer = store.stacks, store.writer
        self._sample_counts, self._data_sizes = store.sample_counts, store.data_sizes
        self._stored_pieces: set[tuple[int, int]] = set()  # module and address
        self._batch: Batch | None = None
        self._frames: dict[MappedFile, dict[int, int]] = {}
        # By module. What is written replaces the earlier rounds' problems, so it repeats them.
        self._problems: dict[int, list[Note]] = {}

    def start(self) -> None:
        """Begins on the addresses that are new since last time, unless it is still busy."""
        if self._batch:
            return
        hot = self._sample_counts.take_hot_files()
        self._frames = {file: {} for file in hot} | self._stacks.unnamed
        self._stacks.unnamed.clear()
        self._batch = Batch(
            [
                Request(
                    module=file.module,
                    path=file.path,
                    fd=file.fd,
                    addresses=sorted(set(frames.values())),
                    search=file.search,
                    binary=file.binary,
                    heat=hot.get(file),
                )
                for file, frames in self._frames.items()
                if file.module is not None and file.fd is not None and file.binary
            ]
        )

    def advance(self) -> None:
        """Lets the background work go on, and stores its names if it is done."""
        if self._stacks.known_names:
            self._writer.write_names(self._stacks.known_names)
            self._stacks.known_names = {}
        if self._batch and self._batch.advance():
            self._store(self._batch.results)

    def store_finished(self) -> None:
        """Stores the names of the binaries that are done, while the others' go on."""
        if batch := self._batch:
            done, frames = {result.module for result in batch.results}, self._frames
            rest = {f: each for f, each in frames.items() if f.binary and f.module not in done}
            self._frames = {file: frames[file] for file in frames.keys() - rest.keys()}
            self._store(batch.results)
            self._batch, self._frames = batch, rest

    @property
    def is_busy(self) -> bool:
        return self._batch is not None

    def finish(
        self, show_progress: Callable[[str, float], None], is_late: Callable[[], bool]
    ) -> bool:
        """Names all frames. Returns False if `is_late` made it leave some to the readers."""

        def on_progress(step: str, seconds: float) -> None:
            if is_late():
                raise _OutOfTimeError
            show_progress(step, seconds)

        is_complete = False
        while not is_complete:
            is_complete = self._batch is None  # a round that is under way lacks the last samples
            self.start()
            assert self._batch
            try:
                if self._frames:
                    on_progress("naming addresses", 0)
                self._store(self._batch.finish(on_progress))
            except _OutOfTimeError:
                self._batch.cancel()
                done = {result.module for result in self._batch.results}
                self._frames = {
                    file: frames
                    for file, frames in self._frames.items()
                    if file.module in done or not file.binary
                }
                self._store(self._batch.results)
                return False
        return True

    def _store(self, results: list[Result]) -> None:
        by_module = {result.module: result for result in results}
        names: dict[int, list[Scope]] = {}
        problems, pieces = {}, []
        for file, frames in self._frames.items():
            module = file.module or 0
            result = by_module.get(module) or Result(module)
            if file.was_overwritten:
                result = Result(module, problems=[binaries.OVERWRITTEN()])
            elif file.perf_map:
                result.scopes = file.perf_map.resolve(frames.values())
            elif file.kind == ModuleKind.FILE and file.problem:
                result.problems.append(file.problem)
            names |= {frame: result.scopes.get(address, []) for frame, address in frames.items()}
            for piece in result.pieces:
                if (module, piece.address) not in self._stored_pieces:
                    self._stored_pieces.add((module, piece.address))
                    pieces.append((module, piece))
            if file.binary and file.table is not None:  # unwinding has problems of its own
                result.problems += file.binary.problems
            if result.problems:
                earlier = self._problems.get(module, [])
                problems[module] = list(dict.fromkeys([*earlier, *result.problems]))
        self._problems |= problems
        if names or problems:
            self._writer.write_names(names, problems)
        if self._stored_pieces:  # even with no new ones, the size of the data may have grown
            processor, data_bytes = x86_64_processor.describe(), self._data_sizes.largest
            self._writer.write_code(schema.HotCode(processor, pieces, data_bytes))
        self._batch = None
