"""System calls that Python does not wrap."""

import ctypes
import errno
import os
import struct

from tausample.linux import x86_64

_RAW_TRACEPOINT_OPEN, LINK_CREATE, _PERF_EVENT_ATTACH_TYPE = 17, 28, 41

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def _call(number: int, *arguments: bytes | int) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    # perf_event_open waits for a target that is in an exec, and a signal ends that wait.
    while (result := int(libc.syscall(ctypes.c_long(number), *words))) < 0:
        if (code := ctypes.get_errno()) != errno.EINTR:
            raise OSError(code, os.strerror(code))
    return result


def bpf(command: int, attributes: bytes) -> int:
    return _call(x86_64.SYS_BPF, command, attributes, len(attributes))


def link_to_event(program: int, event: int, cookie: int) -> int:
    """Attaches a BPF program to a perf event, and returns the link's descriptor."""
    return bpf(
        LINK_CREATE, struct.pack("IIIIQ", program, event, _PERF_EVENT_ATTACH_TYPE, 0, cookie)
    )


def open_raw_tracepoint(name: str, program: int) -> int:
    """Attaches a BPF program to a raw tracepoint, and returns the link's descriptor."""
    text = ctypes.create_string_buffer(name.encode())
    return bpf(_RAW_TRACEPOINT_OPEN, struct.pack("QI4x", ctypes.addressof(text), program))


def detached_mount(file_system: bytes) -> int:
    """Mounts a file system in no namespace's tree, and returns a descriptor for its root."""
    close_on_exec, create = 1, 6
    context = _call(x86_64.SYS_FSOPEN, file_system, close_on_exec)
    try:
        _call(x86_64.SYS_FSCONFIG, context, create, 0, 0, 0)
        return _call(x86_64.SYS_FSMOUNT, context, close_on_exec, 0)
    finally:
        os.close(context)


def file_system_type(fd: int) -> int:
    """Returns the magic number of the file system that an open file is on."""
    statfs = bytes(bytearray(256))
    _call(x86_64.SYS_FSTATFS, fd, statfs)
    return int.from_bytes(statfs[:8], "little")


def perf_event_open(attributes: bytes, pid: int, cpu: int) -> int:
    close_on_exec = 8
    # The kernel may write to the attributes, so it gets a copy that nothing else refers to.
    writable = bytes(bytearray(attributes))
    return _call(x86_64.SYS_PERF_EVENT_OPEN, writable, pid, cpu, -1, close_on_exec)
