"""Visits a recording's files one at a time, so that no process holds more than one."""

import contextlib
import functools
import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tausample.loaders.recording import symbolization
from tausample.loaders.recording.symbolization import Answers, Wanted
from tausample.loaders.workers import WorkerPool
from tausample.recording import reader
from tausample.recording.chunks import Extent
from tausample.recording.reader import CollectorFile

T = TypeVar("T")
R = TypeVar("R")
# Fewer bytes than this are read in the time that a worker would take to start and answer.
_BYTES_FOR_A_PROCESS = 2 << 20
# The memory that reading a file takes, for each of its bytes.
_EXPANSION = 40


def _spare_memory() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text()):
            return int(found[1]) << 10
    return 1 << 62


def paths_for(source: str | os.PathLike[str], pool: WorkerPool) -> list[Path]:
    """Returns the recording's files, and grows the pool to suit their sizes and the memory."""
    sizes = reader.sizes_of_files(source)
    worth = min(len(sizes), sum(sizes.values()) // _BYTES_FOR_A_PROCESS)
    if worth > 1:
        pool.grow_to(min(worth, _spare_memory() // (_EXPANSION * max(sizes.values()))))
    return list(sizes)


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Turns the garbage collector off while files are read.

    A file is many small objects that live as long as it does, and would be scanned in vain.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)  # a file's caches form cycles, which must not keep it beyond the next file
        if was_enabled:
            gc.enable()


@without_garbage_collection()
def _survey(path: Path) -> tuple[CollectorFile, Wanted]:
    file = reader.read_file(path, skims=True)
    return file.outline(), Wanted.of(file, symbolization.unnamed(file))


@without_garbage_collection()
def _visit(
    function: Callable[[CollectorFile, T], R],
    answers: Answers,
    task: tuple[tuple[Path, Extent | None], T],
) -> R:
    (path, extent), extra = task
    file = reader.read_file(path, extent=extent)
    symbolization.fill_in(file, answers)
    return function(file, extra)


class NodeFiles:
    """The files of a recording, one for each collector.

    `outlines` come from a first, quick reading. A running job may rewrite a file after that.
    """

    def __init__(self, source: str | os.PathLike[str], pool: WorkerPool) -> None:
        self._pool, self._paths = pool, paths_for(source, pool)
        self.outlines: list[CollectorFile] = []
        wanted = Wanted()
        if len(self._paths) == 1:  # nothing is gained by reading it twice
            self.outlines.append(reader.read_file(self._paths[0]))
            symbolization.fill_in(self.outlines[0])
        else:
            for outline, addresses in pool.map(_survey, self._paths):
                self.outlines.append(outline)
                wanted.add(addresses)
        reader.insist_on_contents(source, self.outlines)
        self._answers = symbolization.resolve(wanted)

    def visit(self, function: Callable[[CollectorFile, T], R], extras: Iterable[T]) -> Iterator[R]:
        """Yields `function(file, extra)` for each file, which is read whole and symbolized."""
        if len(self._paths) == 1:
            return map(function, self.outlines, extras)
        tasks = zip(((each.path, each.extent) for each in self.outlines), extras, strict=True)
        return self._pool.map(functools.partial(_visit, function, self._answers), tasks)
