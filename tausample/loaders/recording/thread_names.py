"""Names threads after their start routines, which their stacks show."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tausample.catalog import openmp
from tausample.loaders.recording import openmp_code
from tausample.loaders.recording.stacks import frames_of, whole_stacks
from tausample.recording import names, schema
from tausample.recording.reader import CollectorFile
from tausample.text import python_paths
from tausample.text.cpp_names import in_brief
from tausample.text.printable import encodable

_LONGEST_KERNEL_NAME = 15
_CPP_LIBRARY = re.compile(r"lib(std)?c\+\+[.-]")
# What std::thread and std::async put between the C library and the program's function.
_CPP_PLUMBING = re.compile(r"(\S+ )?std::|execute_native_thread_routine|__gthread|_M_|__invoke")
_CPP_CALLABLE = re.compile(r"_Invoker<std::tuple<(.+?) ?> ?> ?>::_M_run")


def routine_at(file: CollectorFile, frame: int) -> str:
    """Returns the name of the start routine that a frame of the kind ESTIMATE stands for."""
    path = file.modules[file.frames[frame][0]].path
    outermost, *_ = file.names.get(frame) or [names.NAMELESS]
    if openmp.is_runtime_file(path):
        return openmp.WORKER
    if not outermost.function:
        return encodable(openmp_code.unnamed(path, outermost.address))
    if not _CPP_PLUMBING.match(outermost.function):
        return outermost.function
    if callable_type := _CPP_CALLABLE.search(outermost.function):
        return f"std::thread of {callable_type[1]}"
    return outermost.function


def _is_python_plumbing(path: str) -> bool:
    """Whether a file is one of those that lie between a Python thread's start and its target."""
    return python_paths.package(path) in ("threading", "concurrent")


def _start_routine(file: CollectorFile, stack: int) -> str | None:
    """Returns the name of the program's outermost function in a thread's whole stack."""
    frames = frames_of(file, stack)
    module, _, _, kind = file.frames.get(frames[0], schema.NO_FRAME) if frames else schema.NO_FRAME
    if kind == schema.FrameKind.ESTIMATE and module in file.modules:
        return in_brief(routine_at(file, frames[0]))
    # A coroutine's stack, or that of a child of fork, does not begin in the C library.
    if not frames or not (
        kind == schema.FrameKind.PYTHON or openmp_code.is_system(file, frames[0])
    ):
        return None
    for frame in (frame for frame in frames if not openmp_code.is_system(file, frame)):
        if openmp_code.is_runtime(file, frame):
            return openmp.WORKER
        path = file.modules[file.frames[frame][0]].path
        if _CPP_LIBRARY.match(os.path.basename(path)) or _is_python_plumbing(path):
            continue
        for scope in file.names.get(frame) or [names.NAMELESS]:
            if not scope.function:
                return openmp_code.unnamed(path, scope.address)
            if scope.kind != "loop" and not _CPP_PLUMBING.match(scope.function):
                return in_brief(scope.function)
    return None


def _unnamed_threads(file: CollectorFile) -> Iterator[schema.Location]:
    """Yields the threads, other than main ones, that still have the name they inherited."""
    firsts: dict[int, schema.Location] = {}
    for thread in sorted(file.threads.values(), key=lambda each: each.id):
        if (process := file.processes.get(thread.process)) is None:
            continue
        first = firsts.setdefault(process.id, thread)
        programs = (os.path.basename(path) for path in (process.executable, *process.command[:1]))
        inherited = {first.name, *(name[:_LONGEST_KERNEL_NAME] for name in programs)}
        if thread is not first and thread.tid != process.pid and thread.name in inherited:
            yield thread


def name_by_start_routine(file: CollectorFile) -> None:
    """Renames each thread that the program has not named, after its start routine."""
    unnamed = {thread.id: thread for thread in _unnamed_threads(file)}
    if not unnamed:
        return
    routine_of = functools.cache(functools.partial(_start_routine, file))
    seen: dict[int, Counter[str]] = defaultdict(Counter)
    for thread, stack, time in whole_stacks(file, unnamed):
        if routine := routine_of(stack):
            seen[thread][routine] += time
    # The commonest wins: a tail call or a thread-local destructor can replace the routine briefly.
    for thread, times in seen.items():
        unnamed[thread].name = times.most_common(1)[0][0]
