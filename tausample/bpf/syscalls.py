"""System calls that Python does not wrap."""

import ctypes
import os

from tausample.bpf import x86_64

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def _call(number: int, *arguments: bytes | int) -> int:
    result: int = libc.syscall(
        ctypes.c_long(number),
        *(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments),
    )
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def bpf(command: int, attributes: bytes) -> int:
    return _call(x86_64.SYS_BPF, command, attributes, len(attributes))


def perf_event_open(attributes: bytes, pid: int, cpu: int) -> int:
    close_on_exec = 8
    # The kernel may write to the attributes, so it gets a copy that nothing else refers to.
    writable = bytes(bytearray(attributes))
    return _call(x86_64.SYS_PERF_EVENT_OPEN, writable, pid, cpu, -1, close_on_exec)
