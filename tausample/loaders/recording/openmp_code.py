"""Tells the frames of an OpenMP runtime and of the C library from the program's."""

import os
import re
from collections.abc import Sequence

from tausample.catalog.openmp import PARALLEL_REGION, TASK, is_runtime_file
from tausample.profile.tree import Site
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import NO_FRAME, FrameKind, Module, ModuleKind

# For a runtime that is linked statically.
_RUNTIME_FUNCTION = re.compile(r"(GOMP|gomp|__kmpc?|__kmp_api_GOMP)_")
_FORK = re.compile(r"(__kmp_api_)?GOMP_(parallel|teams_reg)|__kmpc?_fork_(call|teams)")
_C_LIBRARY_FILE = re.compile(r"(libc|libpthread|ld-linux|ld-musl|lib[at]san)[.-]")
_THREAD_START = re.compile(r"_*clone3?|start_thread")
_WAITING = re.compile(r".*(syscall|sched_|pthread_|futex|lll_|gettime)")
# What gcc and clang call the function that they make of a construct's body.
_GCC_BODY, _CLANG_BODY = re.compile(r"\._omp_fn\.\d+"), re.compile(r"\.omp_")


def _kind(file: CollectorFile, frame: int) -> int:
    return file.frames.get(frame, NO_FRAME)[3]


def _module(file: CollectorFile, frame: int) -> Module | None:
    return file.modules.get(file.frames.get(frame, NO_FRAME)[0])


def _is_in_vdso(file: CollectorFile, frame: int) -> bool:
    return bool((module := _module(file, frame)) and module.kind == ModuleKind.VDSO)


def _file_and_function(file: CollectorFile, frame: int) -> tuple[str, str]:
    """Returns the names of a frame's binary and function, or empty ones if it has no binary."""
    module, scopes = _module(file, frame), file.names.get(frame)
    is_native = _kind(file, frame) in (FrameKind.NATIVE, FrameKind.FAULTS)
    if not is_native or not module or module.kind == ModuleKind.VDSO:
        return "", ""
    return os.path.basename(module.path), (scopes and scopes[0].function) or ""


def is_runtime(file: CollectorFile, frame: int) -> bool:
    """Whether a frame lies in an OpenMP runtime."""
    module, function = _file_and_function(file, frame)
    return is_runtime_file(module) or bool(_RUNTIME_FUNCTION.match(function))


def has_runtime(file: CollectorFile) -> bool:
    """Whether any frame lies in an OpenMP runtime. It tests one frame of each function."""
    examples = {
        (module, scopes[0].function if (scopes := file.names.get(frame)) else None): frame
        for frame, (module, *_) in file.frames.items()
    }
    return any(is_runtime(file, frame) for frame in examples.values())


def is_fork(file: CollectorFile, frame: int) -> bool:
    """Whether a frame is in the runtime's function that starts a parallel region."""
    return bool(_FORK.match(_file_and_function(file, frame)[1]))


def is_system(file: CollectorFile, frame: int) -> bool:
    """Whether a frame lies in the C library or the kernel, or stands for no code at all."""
    module, function = _file_and_function(file, frame)
    if _kind(file, frame) in (FrameKind.GENERATED, FrameKind.PYTHON):
        return False
    return not module or bool(_C_LIBRARY_FILE.match(module) or _THREAD_START.fullmatch(function))


def is_for_waiting(file: CollectorFile, frame: int) -> bool:
    """Whether a system frame is one of those that a runtime is in while it has no work."""
    if _kind(file, frame) == FrameKind.KERNEL or _is_in_vdso(file, frame):
        return True
    return bool(_WAITING.match(_file_and_function(file, frame)[1]))


def unnamed(module: str | None, address: int | None) -> str:
    """Returns a name for code that has no symbol, as in `libx.so+0x4d50`."""
    return os.path.basename(module or "UNKNOWN") + ("" if address is None else f"+{address:#x}")


def position(timer: Site, sites: Sequence[Site]) -> Site:
    """Returns the label that tells where a construct stands, among those of its timer's frame.

    That is the innermost, if the frame is a call. But gcc's regions and tasks are known by the
    first instruction of their body, which may belong to any function that is inlined there.
    """
    is_body = timer.function in (PARALLEL_REGION, TASK) and _GCC_BODY.search(
        sites[0].function or ""
    )
    return sites[0] if is_body else sites[-1]


def source_function(site: Site) -> str | None:
    """Returns the function that a construct was written in, if its call site tells."""
    if not site.function:
        return unnamed(site.module, site.address)
    if _CLANG_BODY.match(site.function):
        return None
    # With no line, only the body's number tells a function's regions apart.
    return _GCC_BODY.sub("", site.function) if site.line else site.function
