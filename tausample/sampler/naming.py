"""Stores names beside the addresses that were hit, so that the recording opens anywhere."""

from collections.abc import Callable

from tausample.recording.writer import Writer
from tausample.sampler.files import MappedFile
from tausample.sampler.stacks import Stacks
from tausample.scopes import Scope
from tausample.symbolize.batch import Batch, Request, Result

_OVERWRITTEN = "it was overwritten during the recording, so its addresses have no names"


class _OutOfTimeError(Exception):
    pass


class Naming:
    def __init__(self, stacks: Stacks, writer: Writer) -> None:
        self._stacks, self._writer = stacks, writer
        self._batch: Batch | None = None
        self._frames: dict[MappedFile, dict[int, int]] = {}

    def start(self) -> None:
        """Begins on the addresses that are new since last time, unless it is still busy."""
        if self._batch:
            return
        self._frames = dict(self._stacks.unnamed)
        self._stacks.unnamed.clear()
        self._batch = Batch(
            [
                Request(file.module, file.path, file.fd, sorted(set(frames.values())), file.search)
                for file, frames in self._frames.items()
                if file.module is not None and file.fd is not None and file.binary
            ]
        )

    def advance(self) -> None:
        if self._stacks.kernel_names:
            self._writer.write_names(self._stacks.kernel_names)
            self._stacks.kernel_names = {}
        if self._batch and self._batch.advance():
            self._store(self._batch.results)

    @property
    def is_busy(self) -> bool:
        return self._batch is not None

    def finish(
        self, show_progress: Callable[[str, float], None], is_late: Callable[[], bool]
    ) -> bool:
        """False if it has left some for whoever reads the recording."""

        def on_progress(step: str, seconds: float) -> None:
            if is_late():
                raise _OutOfTimeError
            show_progress(step, seconds)

        while self._batch or self._stacks.unnamed:
            self.start()
            assert self._batch
            try:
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
        problems = {}
        for file, frames in self._frames.items():
            module = file.module or 0
            result = by_module.get(module) or Result(module)
            if file.was_overwritten:
                result = Result(module, problems=[_OVERWRITTEN])
            elif file.perf_map:
                result.scopes = file.perf_map.resolve(frames.values())
            elif file.kind == "file" and file.problem:
                result.problems.append(file.problem)
            names |= {frame: result.scopes.get(address, []) for frame, address in frames.items()}
            if file.binary and file.table is not None:  # naming may not have needed that
                result.problems += file.binary.problems
            if result.problems:
                problems[module] = list(dict.fromkeys(result.problems))
        self._writer.write_names(names, problems)
        self._batch = None
