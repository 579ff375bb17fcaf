"""Splits stacks at the OpenMP runtime, and infers from samples the path that opened a region.

A region's opener is the thread that started it, and its body is the function that the compiler made
of its code.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from tausample.loaders.recording import openmp_code
from tausample.loaders.recording.stacks import Frames, frames_of, whole_stacks
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_UNKNOWN_CALLERS = "[OpenMP callers unknown]"
# The opener is in its region whenever a worker is. If it was seen there for less than this share of
# a worker's time, some of the paths to the region were missed.
_LEAST_SEEN = 0.5


class SplitStack(NamedTuple):
    """A stack, split into the program's frames and the runtime's."""

    is_workers: bool  # it begins in the runtime, as the stack of a worker thread does
    # This leaves out a worker's first frames, and the runtime's that call back into the program.
    program: Frames
    tail: Frames  # the runtime's innermost frames, and the system's beneath them
    # For each call into the runtime: how many of `program` lie above it, and whether it forks.
    entries: tuple[tuple[int, bool], ...]


class Splitter:
    """Splits one file's stacks, and adds to the file the frames that stand for notes."""

    def __init__(self, file: CollectorFile) -> None:
        self._file = file
        self._is_runtime, self._is_system, self._is_fork = (
            functools.cache(functools.partial(test, file))
            for test in (openmp_code.is_runtime, openmp_code.is_system, openmp_code.is_fork)
        )
        self.note = functools.cache(self._note)
        self.of_stack = functools.cache(lambda stack: self.of_frames(frames_of(file, stack)))

    def _note(self, text: str) -> int:
        """Returns a new frame that shows `text`."""
        file = self._file
        module, frame = (max(ids, default=0) + 1 for ids in (file.modules, file.frames))
        file.modules[module], file.frames[frame] = (
            schema.Module(module, schema.ModuleKind.NOTE, text),
            (module, 0, 0, schema.FrameKind.PLACEHOLDER),
        )
        return frame

    def without_line(self, frame: int) -> int:
        """Returns a new frame that stands for this frame's function as a whole."""
        file, new = self._file, max(self._file.frames, default=0) + 1
        file.frames[new] = file.frames.get(frame, schema.NO_FRAME)
        file.names[new] = [scope._replace(line=0) for scope in file.names.get(frame, [])[:1]]
        return new

    def is_waiting(self, split: SplitStack) -> bool:
        """Whether a worker's stack shows that it has no work.

        Having no frame of the program's is not enough: a body that ends in a jump to memset leaves
        none.
        """
        called = next((frame for frame in split.tail if not self._is_runtime(frame)), None)
        return not split.program and (not called or openmp_code.is_for_waiting(self._file, called))

    def of_frames(self, frames: Frames) -> SplitStack:
        first = next((at for at, frame in enumerate(frames) if not self._is_system(frame)), 0)
        is_workers = first > 0 and self._is_runtime(frames[first])
        program: list[int] = []
        tail: list[int] = []
        entries = []
        for frame in frames[first * is_workers :]:
            if self._is_runtime(frame) and not tail and program:
                entries.append((len(program), self._is_fork(frame)))
            if self._is_runtime(frame) or (tail and self._is_system(frame)):
                tail.append(frame)
            else:
                program.append(frame)
                tail = []
        return SplitStack(is_workers, tuple(program), tuple(tail), tuple(entries))


class _Survey:
    """What one process's whole stacks show about its regions."""

    def __init__(self) -> None:
        # By a body's function: the frames that open its region, and each worker's time in it.
        self.lines: dict[Hashable, set[int]] = defaultdict(set)
        self.worked: dict[Hashable, Counter[int]] = defaultdict(Counter)
        # By such a frame: the time on each path to it, and whether that is a worker's.
        self.paths: dict[int, Counter[tuple[bool, Frames]]] = defaultdict(Counter)


class GuessedOpeners:
    """Infers the path to a region where the runtime did not record it.

    The opener runs a region's body too, so its stacks show the lines that open that region.
    """

    def __init__(self, file: CollectorFile, splitter: Splitter) -> None:
        self._file, self._splitter = file, splitter
        self._known: dict[tuple[Hashable, int], Frames] = {}

    def _function(self, frame: int) -> Hashable:
        """Returns a key for the function that a frame lies in."""
        module, address, *_ = self._file.frames.get(frame, schema.NO_FRAME)
        scope = next(iter(self._file.names.get(frame, ())), None)
        if scope is None or (scope.function, scope.address) == (None, None):
            return module, address
        return module, scope.function, scope.file, scope.address

    @functools.cached_property
    def _seen(self) -> dict[int, list[tuple[int, SplitStack, int]]]:
        """For each process: the thread, split stack and time of its whole stacks."""
        seen = defaultdict(list)
        for thread, stack, time in whole_stacks(self._file):
            if record := self._file.threads.get(thread):
                seen[record.process].append((thread, self._splitter.of_stack(stack), time))
        return seen

    def _survey(self, process: int) -> _Survey:
        survey, seen = _Survey(), self._seen[process]
        forks = {p.program[at - 1] for _, p, _ in seen for at, is_fork in p.entries if is_fork}
        for thread, split, time in seen:
            if split.is_workers and split.program:
                survey.worked[self._function(split.program[0])][thread] += time
            line = None
            for at, _ in split.entries:
                if split.program[at - 1] in forks:
                    line = split.program[at - 1]
                    survey.paths[line][split.is_workers, split.program[:at]] += time
                if line and at < len(split.program):
                    survey.lines[self._function(split.program[at])].add(line)
        return survey

    @functools.cached_property
    def _surveys(self) -> dict[int, _Survey]:
        return defaultdict(_Survey, {process: self._survey(process) for process in self._seen})

    def of(self, split: SplitStack, process: int) -> Frames:
        """Returns the frames above a worker's stack, as far as all paths seen agree on them."""
        unknown = (self._splitter.note(_UNKNOWN_CALLERS),)
        if not split.program:
            return unknown
        body, survey = self._function(split.program[0]), self._surveys[process]
        if (body, process) in self._known:
            return self._known[body, process]
        self._known[body, process] = unknown  # for a region that opens itself
        times: Counter[Frames] = Counter()
        for line in survey.lines[body]:
            for (is_workers, path), time in survey.paths[line].items():
                above = self.of(SplitStack(True, path, (), ()), process) if is_workers else ()
                times[above + path] += time
        if times and times.total() >= _LEAST_SEEN * max(survey.worked[body].values(), default=0):
            self._known[body, process] = self._agreed(list(times), unknown)
        return self._known[body, process]

    def _agreed(self, paths: list[Frames], gap: Frames) -> Frames:
        """Returns the common front and back of the paths, with `gap` between them."""
        if len(paths) == 1:
            return paths[0]
        front = _shared_length(paths)
        back = _shared_length([path[front:][::-1] for path in paths])
        parting = {path[front] if front < len(path) - back else 0 for path in paths}
        is_one_function = 0 not in parting and len(set(map(self._function, parting))) == 1
        shared = (self._splitter.without_line(min(parting)),) if is_one_function else ()
        return paths[0][:front] + shared + gap + paths[0][len(paths[0]) - back :]


def _shared_length(paths: list[Frames]) -> int:
    """Returns the length of the paths' common prefix."""
    levels = zip(*paths, strict=False)
    return next((at for at, each in enumerate(levels) if len(set(each)) > 1), min(map(len, paths)))
