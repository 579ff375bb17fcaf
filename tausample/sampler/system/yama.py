"""Yama's ptrace_scope 1, as on Ubuntu: only its ancestors, or one it names, may read a process."""

import contextlib
import ctypes
import os

_PR_SET_PTRACER = 0x59616D61


def allows_only_ancestors() -> bool:
    """Returns whether that scope holds for this process."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        return file.read().strip() == "1" and os.geteuid() != 0
    return False


def ptracer_for(pid: int) -> int | None:
    """Returns the pid that another process must name for this one to read it; None if it need not.

    A process can name only one. So one that is open already keeps its choice, which may be "any".
    """
    from tausample.sampler.system import stack_memory  # a rank needs only `name_ptracer`

    if allows_only_ancestors() and stack_memory.system_call_line(pid) is None:
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"):
                return os.getpid()
    return None


def name_ptracer(pid: int) -> None:
    """Lets a process read this one, also after an exec, until the program names another."""
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))
