"""Stops processes that cannot make the start-up handshake, while their uprobes are attached.

It uses ptrace, because the parent is not told of such a stop, and because the kernel lets the
process go on if the collector dies. Where ptrace is refused, the process just runs on.
"""

import ctypes
import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tausample.linux.syscalls import libc

_SYS_PTRACE = 101
_PEEK_USER, _POKE_USER, _SEIZE, _INTERRUPT = 3, 6, 0x4206, 0x4207
_RAX, _ORIGINAL_RAX = 10 * 8, 15 * 8  # offsets in struct user_regs_struct
_RESTART_UNLESS_HANDLED = 514  # the kernel's ERESTARTNOHAND
# The calls that fail with EINTR after a mere stop, by signal(7) and ptrace(2).
_NOT_RESTARTED = (
    {0, 1, 19, 20}  # read, write, readv and writev
    | {42, 43, 44, 45, 46, 47, 288, 299, 307}  # connect, accept, and the sends and receives
    | {65, 220, 128, 208}  # semop, semtimedop, rt_sigtimedwait and io_getevents
    | {232, 281, 441}  # the epoll_waits
)
_PATIENCE_SECONDS = 1.0


def _ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> bool:
    return bool(libc.syscall(*map(ctypes.c_long, (_SYS_PTRACE, request, pid, address, data))) == 0)


def _register(pid: int, offset: int) -> int | None:
    """Returns a traced process's register; None unless the process has stopped."""
    word = ctypes.c_long()
    return word.value if _ptrace(_PEEK_USER, pid, offset, ctypes.addressof(word)) else None


def _stop(pid: int) -> bool:
    return _ptrace(_SEIZE, pid) and _ptrace(_INTERRUPT, pid)


def _is_still_running(pid: int) -> bool:
    """Returns whether a traced process has yet to stop.

    The event is left unreaped, so a signal that it stopped for is still delivered.
    """
    try:
        return not os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False


def _hide_the_stops(pids: list[int]) -> None:
    """Has the kernel restart a system call that the stop has made fail."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for pid in pids:
        while _is_still_running(pid) and time.monotonic() < deadline:
            time.sleep(0.001)
        if _register(pid, _ORIGINAL_RAX) in _NOT_RESTARTED and _register(pid, _RAX) == -errno.EINTR:
            _ptrace(_POKE_USER, pid, _RAX, -_RESTART_UNLESS_HANDLED)


class Holds:
    """The processes that are stopped at present.

    The tracer is a thread of its own, because its end releases every process, whatever its state.
    """

    def __init__(self) -> None:
        self._tracer: ThreadPoolExecutor | None = None
        self.pids: list[int] = []
        self._since = 0.0
        self.seconds = 0.0  # during which some process was held

    def add(self, pid: int) -> None:
        """Stops the main thread, which is the only one in a program that is just starting."""
        if self._tracer is None:
            self._tracer, self._since = ThreadPoolExecutor(1, "hold"), time.monotonic()
        if pid not in self.pids and self._tracer.submit(_stop, pid).result():
            self.pids.append(pid)

    def release(self) -> None:
        """Lets all held processes go on."""
        if self._tracer is None:
            return
        self._tracer.submit(_hide_the_stops, self.pids)
        tid = self._tracer.submit(threading.get_native_id).result()
        self._tracer.shutdown()
        while os.path.exists(f"/proc/self/task/{tid}"):  # Python is done with it earlier
            time.sleep(0.0002)
        if self.pids:
            self.seconds += time.monotonic() - self._since
        self._tracer, self.pids = None, []
