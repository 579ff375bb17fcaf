"""Takes stacks apart at the OpenMP runtime, and finds a region's opener from samples alone."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from tausample.loaders import openmp_code
from tausample.loaders.walks import Frames, frames_of, whole_stacks
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_UNKNOWN_CALLERS = "[OpenMP callers unknown]"
# An opener is in its region all the time that a worker is. Far less means that some went unseen.
_LEAST_SEEN = 0.5


class Part(NamedTuple):
    is_workers: bool
    # Without a worker's first frames, and the runtime's frames that call back into the program.
    program: Frames
    tail: Frames  # the runtime's innermost frames, and the system's beneath them
    # For each call into the runtime: how many of `program` lie above it, and whether it forks.
    entries: tuple[tuple[int, bool], ...]


class Parts:
    def __init__(self, file: CollectorFile) -> None:
        self._file = file
        self._is_runtime, self._is_system, self._is_fork = (
            functools.cache(functools.partial(test, file))
            for test in (openmp_code.is_runtime, openmp_code.is_system, openmp_code.is_fork)
        )
        self.note = functools.cache(self._note)
        self.of_stack = functools.cache(lambda stack: self.of_frames(frames_of(file, stack)))

    def _note(self, text: str) -> int:
        file = self._file
        module, frame = (max(ids, default=0) + 1 for ids in (file.modules, file.frames))
        file.modules[module], file.frames[frame] = (
            schema.Module(module, "note", text),
            (module, 0, 0),
        )
        return frame

    def without_line(self, frame: int) -> int:
        """A new frame, for the same function as a whole."""
        file, new = self._file, max(self._file.frames, default=0) + 1
        file.frames[new] = file.frames.get(frame, (0, 0, 0))
        file.names[new] = [scope._replace(line=0) for scope in file.names.get(frame, [])[:1]]
        return new

    def is_waiting(self, part: Part) -> bool:
        """A body that ends in a jump to memset leaves no frame of the program's either."""
        called = next((frame for frame in part.tail if not self._is_runtime(frame)), None)
        return not part.program and (not called or openmp_code.is_for_waiting(self._file, called))

    def of_frames(self, frames: Frames) -> Part:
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
        return Part(is_workers, tuple(program), tuple(tail), tuple(entries))


class _Survey:
    def __init__(self) -> None:
        # By a body's function: the frames that open its region, and each worker's time in it.
        self.lines: dict[Hashable, set[int]] = defaultdict(set)
        self.worked: dict[Hashable, Counter[int]] = defaultdict(Counter)
        # By such a frame: the time on each path to it, and whether that is a worker's.
        self.paths: dict[int, Counter[tuple[bool, Frames]]] = defaultdict(Counter)


class GuessedOpeners:
    """The opener runs a region's body too, so its stacks show the lines that open that region."""

    def __init__(self, file: CollectorFile, parts: Parts) -> None:
        self._file, self._parts = file, parts
        self._known: dict[tuple[Hashable, int], Frames] = {}

    def _function(self, frame: int) -> Hashable:
        module, address, _ = self._file.frames.get(frame, (0, 0, 0))
        scope = next(iter(self._file.names.get(frame, ())), None)
        if scope is None or (scope.function, scope.address) == (None, None):
            return module, address
        return module, scope.function, scope.file, scope.address

    @functools.cached_property
    def _seen(self) -> dict[int, list[tuple[int, Part, int]]]:
        """By process: thread, stack and time."""
        seen = defaultdict(list)
        for thread, stack, time in whole_stacks(self._file):
            if record := self._file.threads.get(thread):
                seen[record.process].append((thread, self._parts.of_stack(stack), time))
        return seen

    def _survey(self, process: int) -> _Survey:
        survey, seen = _Survey(), self._seen[process]
        forks = {p.program[at - 1] for _, p, _ in seen for at, is_fork in p.entries if is_fork}
        for thread, part, time in seen:
            if part.is_workers and part.program:
                survey.worked[self._function(part.program[0])][thread] += time
            line = None
            for at, _ in part.entries:
                if part.program[at - 1] in forks:
                    line = part.program[at - 1]
                    survey.paths[line][part.is_workers, part.program[:at]] += time
                if line and at < len(part.program):
                    survey.lines[self._function(part.program[at])].add(line)
        return survey

    @functools.cached_property
    def _surveys(self) -> dict[int, _Survey]:
        return defaultdict(_Survey, {process: self._survey(process) for process in self._seen})

    def of(self, part: Part, process: int) -> Frames:
        """Only as much of the path as all that were seen to open its region agree on."""
        unknown = (self._parts.note(_UNKNOWN_CALLERS),)
        if not part.program:
            return unknown
        body, survey = self._function(part.program[0]), self._surveys[process]
        if (body, process) in self._known:
            return self._known[body, process]
        self._known[body, process] = unknown  # for a region that opens itself
        times: Counter[Frames] = Counter()
        for line in survey.lines[body]:
            for (is_workers, path), time in survey.paths[line].items():
                above = self.of(Part(True, path, (), ()), process) if is_workers else ()
                times[above + path] += time
        if times and times.total() >= _LEAST_SEEN * max(survey.worked[body].values(), default=0):
            self._known[body, process] = self._agreed(list(times), unknown)
        return self._known[body, process]

    def _agreed(self, paths: list[Frames], gap: Frames) -> Frames:
        if len(paths) == 1:
            return paths[0]
        front = _shared_length(paths)
        back = _shared_length([path[front:][::-1] for path in paths])
        parting = {path[front] if front < len(path) - back else 0 for path in paths}
        is_one_function = 0 not in parting and len(set(map(self._function, parting))) == 1
        shared = (self._parts.without_line(min(parting)),) if is_one_function else ()
        return paths[0][:front] + shared + gap + paths[0][len(paths[0]) - back :]


def _shared_length(paths: list[Frames]) -> int:
    levels = zip(*paths, strict=False)
    return next((at for at, each in enumerate(levels) if len(set(each)) > 1), min(map(len, paths)))
