"""Visits a recording's files one at a time, so that no process holds more than one."""

import contextlib
import functools
import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tausample.crew import Crew
from tausample.loaders import late_names
from tausample.loaders.late_names import Answers, Wanted
from tausample.recording import reader
from tausample.recording.chunks import Extent
from tausample.recording.reader import CollectorFile

T = TypeVar("T")
R = TypeVar("R")
# Less than this is read in the time that another process would take to start and answer.
_BYTES_FOR_A_PROCESS = 2 << 20
# The memory that reading a file takes, for each of its bytes.
_EXPANSION = 40


def _spare_memory() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text()):
            return int(found[1]) << 10
    return 1 << 62


def paths_for(source: str | os.PathLike[str], crew: Crew) -> list[Path]:
    """The recording's files. The crew grows to suit them."""
    sizes = reader.sizes_of_files(source)
    worth = min(len(sizes), sum(sizes.values()) // _BYTES_FOR_A_PROCESS)
    if worth > 1:
        crew.grow_to(min(worth, _spare_memory() // (_EXPANSION * max(sizes.values()))))
    return list(sizes)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """A file is many small objects that live as long as it does, and would be scanned in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)  # its caches form cycles, which must not hold it past the next one
        if was_enabled:
            gc.enable()


@_without_collecting()
def _survey(path: Path) -> tuple[CollectorFile, Wanted]:
    file = reader.read_file(path, skims=True)
    return file.outline(), Wanted.of(file, late_names.unnamed(file))


@_without_collecting()
def _visit(
    function: Callable[[CollectorFile, T], R],
    answers: Answers,
    task: tuple[tuple[Path, Extent | None], T],
) -> R:
    (path, extent), extra = task
    file = reader.read_file(path, extent=extent)
    late_names.fill_in(file, answers)
    return function(file, extra)


class NodeFiles:
    """`outlines` are from a first, quick reading. A running job may rewrite a file after it."""

    def __init__(self, source: str | os.PathLike[str], crew: Crew) -> None:
        self._crew, self._paths = crew, paths_for(source, crew)
        self.outlines: list[CollectorFile] = []
        wanted = Wanted()
        if len(self._paths) == 1:  # nothing is gained by reading it twice
            self.outlines.append(reader.read_file(self._paths[0]))
            late_names.fill_in(self.outlines[0])
        else:
            for outline, addresses in crew.map(_survey, self._paths):
                self.outlines.append(outline)
                wanted.add(addresses)
        reader.insist_on_contents(source, self.outlines)
        self._answers = late_names.resolve(wanted)

    def visit(self, function: Callable[[CollectorFile, T], R], extras: Iterable[T]) -> Iterator[R]:
        """Calls `function` with each file, whole and named, and its element of `extras`."""
        if len(self._paths) == 1:
            return map(function, self.outlines, extras)
        tasks = zip(((each.path, each.extent) for each in self.outlines), extras, strict=True)
        return self._crew.map(functools.partial(_visit, function, self._answers), tasks)
