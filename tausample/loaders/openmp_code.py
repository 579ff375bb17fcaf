"""Tells the frames of an OpenMP runtime and of the C library from the program's."""

import os
import re

from tausample.profile.tree import Site
from tausample.recording.reader import CollectorFile

IMPLICIT_TASK = "OpenMP_Implicit_Task"
_RUNTIME_FILE = re.compile(r"lib(gomp|omp|iomp5)[.-]")
# For a runtime that is linked statically.
_RUNTIME_FUNCTION = re.compile(r"(GOMP|gomp|__kmpc?|__kmp_api_GOMP)_")
_FORK = re.compile(r"(__kmp_api_)?GOMP_(parallel|teams_reg)|__kmpc?_fork_(call|teams)")
_C_LIBRARY_FILE = re.compile(r"(libc|libpthread|ld-linux|ld-musl|lib[at]san)[.-]")
_THREAD_START = re.compile(r"_*clone3?|start_thread")
_WAITING = re.compile(r".*(syscall|sched_|pthread_|futex|lll_|gettime)")
# What gcc and clang call the function that they make of a construct's body.
_GCC_BODY, _CLANG_BODY = re.compile(r"\._omp_fn\.\d+"), re.compile(r"\.omp_")


def _kind(file: CollectorFile, frame: int) -> str | None:
    module = file.modules.get(file.frames.get(frame, (0,))[0])
    return module.kind if module else None


def _file_and_function(file: CollectorFile, frame: int) -> tuple[str, str]:
    if _kind(file, frame) != "file":
        return "", ""
    module, scopes = file.modules[file.frames[frame][0]], file.names.get(frame)
    return os.path.basename(module.path), (scopes and scopes[0].function) or ""


def is_runtime(file: CollectorFile, frame: int) -> bool:
    module, function = _file_and_function(file, frame)
    return bool(_RUNTIME_FILE.match(module) or _RUNTIME_FUNCTION.match(function))


def has_runtime(file: CollectorFile) -> bool:
    """Asks about one frame of each function."""
    examples = {
        (module, scopes[0].function if (scopes := file.names.get(frame)) else None): frame
        for frame, (module, _, _) in file.frames.items()
    }
    return any(is_runtime(file, frame) for frame in examples.values())


def is_fork(file: CollectorFile, frame: int) -> bool:
    return bool(_FORK.match(_file_and_function(file, frame)[1]))


def is_system(file: CollectorFile, frame: int) -> bool:
    """The C library, the kernel, or no code at all."""
    module, function = _file_and_function(file, frame)
    if _kind(file, frame) == "generated":
        return False
    return not module or bool(_C_LIBRARY_FILE.match(module) or _THREAD_START.fullmatch(function))


def is_for_waiting(file: CollectorFile, frame: int) -> bool:
    """Of the system's frames, those that a runtime is in while it has no work."""
    return _kind(file, frame) in ("kernel", "vdso") or bool(
        _WAITING.match(_file_and_function(file, frame)[1])
    )


def unnamed(module: str | None, address: int | None) -> str:
    return os.path.basename(module or "UNKNOWN") + ("" if address is None else f"+{address:#x}")


def source_function(site: Site) -> str | None:
    """The function that a construct was written in, if its site tells."""
    if not site.function:
        return unnamed(site.module, site.address)
    if _CLANG_BODY.match(site.function):
        return None
    # With no line, only the body's number tells a function's regions apart.
    return _GCC_BODY.sub("", site.function) if site.line else site.function
