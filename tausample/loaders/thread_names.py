"""Names threads after their start routines, which their stacks show."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tausample.cpp_names import in_brief
from tausample.loaders import openmp_code
from tausample.loaders.walks import frames_of, whole_stacks
from tausample.recording import names, schema
from tausample.recording.reader import CollectorFile

_OPENMP_WORKER = "OpenMP worker"
_LONGEST_KERNEL_NAME = 15
_CPP_LIBRARY = re.compile(r"lib(std)?c\+\+[.-]")
# What std::thread and std::async put between the C library and the program's function.
_CPP_PLUMBING = re.compile(r"(\S+ )?std::|execute_native_thread_routine|__gthread|_M_|__invoke")


def _start_routine(file: CollectorFile, stack: int) -> str | None:
    frames = frames_of(file, stack)
    # A coroutine's stack, or that of a child of fork, does not begin in the C library.
    if not frames or not openmp_code.is_system(file, frames[0]):
        return None
    for frame in (frame for frame in frames if not openmp_code.is_system(file, frame)):
        if openmp_code.is_runtime(file, frame):
            return _OPENMP_WORKER
        path = file.modules[file.frames[frame][0]].path
        if _CPP_LIBRARY.match(os.path.basename(path)):
            continue
        for scope in file.names.get(frame) or [names.NAMELESS]:
            if not scope.function:
                return openmp_code.unnamed(path, scope.address)
            if scope.kind != "loop" and not _CPP_PLUMBING.match(scope.function):
                return in_brief(scope.function)
    return None


def _unnamed_threads(file: CollectorFile) -> Iterator[schema.Thread]:
    """Those that still have the name that they were born with."""
    firsts: dict[int, schema.Thread] = {}
    for thread in sorted(file.threads.values(), key=lambda each: each.id):
        if (process := file.processes.get(thread.process)) is None:
            continue
        first = firsts.setdefault(process.id, thread)
        programs = (os.path.basename(path) for path in (process.executable, *process.command[:1]))
        inherited = {first.name, *(name[:_LONGEST_KERNEL_NAME] for name in programs)}
        if thread is not first and thread.tid != process.pid and thread.name in inherited:
            yield thread


def name_by_start_routine(file: CollectorFile) -> None:
    unnamed = {thread.id: thread for thread in _unnamed_threads(file)}
    if not unnamed:
        return
    routine_of = functools.cache(functools.partial(_start_routine, file))
    seen: dict[int, Counter[str]] = defaultdict(Counter)
    for thread, stack, time in whole_stacks(file, unnamed):
        if routine := routine_of(stack):
            seen[thread][routine] += time
    # A tail call or a destructor of thread-local data can stand in its place for a while.
    for thread, times in seen.items():
        unnamed[thread].name = times.most_common(1)[0][0]
