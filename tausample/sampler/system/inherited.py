"""What this process inherited from its caller, kept so that the program can inherit it in turn.

Only what Python's start, our own work or a fork would change is here. The launcher and the
runtime's join() tell what Python has overwritten by now; see launcher/signal_state.h.
"""

import contextlib
import ctypes
import functools
import os
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tausample.linux import x86_64_signals as signals

_VARIABLE = b"TAUSAMPLE_INHERITED"
_IGNORED_BY_PYTHON = signals.bit(signal.SIGPIPE) | signals.bit(signal.SIGXFSZ)
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
# From linux/prctl.h.
_PR_SET_PDEATHSIG, _PR_GET_PDEATHSIG, _PR_SET_NAME = 1, 2, 15
_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37

_libc = ctypes.CDLL(None, use_errno=True)


def _read_setting(option: int) -> int:
    value = ctypes.c_int()
    _libc.prctl(option, ctypes.byref(value))
    return value.value


def _entries_in(file: str | int) -> list[bytes]:
    with open(file, "rb") as opened:
        opened.seek(0)
        return opened.read().split(b"\0")[:-1]


def _own_entries() -> list[bytes]:
    """Returns this process's original environment. Python may add LC_CTYPE to os.environ."""
    try:
        return _entries_in("/proc/self/environ")
    except OSError:
        return [b"=".join(each) for each in os.environb.items()]


def _take_description(entries: list[bytes]) -> list[int] | None:
    """Removes the variable that was set for this process, and returns its fields after the pid."""
    for entry in reversed(entries):
        name, _, value = entry.partition(b"=")
        if name == _VARIABLE:
            with contextlib.suppress(ValueError):
                pid, ignored, blocked, *copy = (int(field, 16) for field in value.split(b","))
                if pid == os.getpid():
                    entries.remove(entry)
                    return [ignored, blocked, *copy]
    return None


class Inherited:
    """The environment, signal state, timers and scheduling with which this process started."""

    def __init__(self) -> None:
        self._entries = _own_entries()
        os.environb.pop(_VARIABLE, None)
        if description := _take_description(self._entries):
            self._ignored, self._blocked, *copy = description
            if copy:
                with contextlib.suppress(OSError):
                    self._entries = _entries_in(copy[0])
                _libc.prctl(_PR_SET_NAME, b"tausample")  # for ps; the script has another name
        else:  # as under `python -m tausample`
            self._ignored = signals.ignored() & ~_IGNORED_BY_PYTHON
            self._blocked = signals.blocked()
        self._timers: dict[int, tuple[float, float]] = {}
        # A fork resets these.
        self._pid = os.getpid()
        self._parent_death_signal = _read_setting(_PR_GET_PDEATHSIG)
        self._is_subreaper = _read_setting(_PR_GET_CHILD_SUBREAPER)
        self._policy, self._priority = os.sched_getscheduler(0), os.sched_getparam(0)
        self._nice = os.getpriority(os.PRIO_PROCESS, 0)

    @property
    def environment(self) -> dict[bytes, bytes]:
        """The inherited variables. A name that occurs twice has its first value, as in getenv."""
        found: dict[bytes, bytes] = {}
        for name, equals, value in (entry.partition(b"=") for entry in self._entries):
            if name and equals:
                found.setdefault(name, value)
        return found

    def stop_timers(self) -> None:
        """Stops the inherited interval timers, which `execute` starts again for the program."""
        for timer in _TIMERS:
            left, interval = signal.setitimer(timer, 0)
            if left:
                self._timers[timer] = left, interval

    def stop_adopting_orphans(self) -> None:
        """Stops being a subreaper, which would get back a process that it tries to detach."""
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))

    def restore_mask(self) -> None:
        """Restores the inherited signal mask."""
        signals.set_blocked(self._blocked)

    def restore_signals(self) -> None:
        """Restores the inherited signal dispositions and mask."""
        for number in signals.NUMBERS:
            wanted = signal.SIG_IGN if self._ignored & signals.bit(number) else signal.SIG_DFL
            # Setting one may discard a pending signal, which is right for our own children's.
            if signals.disposition(number) != wanted or number == signal.SIGCHLD:
                signals.set_disposition(number, wanted)
        self.restore_mask()

    def _undo_fork(self) -> None:
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(self._parent_death_signal))
        if self._policy & os.SCHED_RESET_ON_FORK:
            with contextlib.suppress(PermissionError):
                os.sched_setscheduler(0, self._policy, self._priority)
                os.setpriority(os.PRIO_PROCESS, 0, self._nice)

    def _as_entries(self, environment: Mapping[bytes, bytes]) -> Iterator[bytes]:
        """Yields NAME=VALUE in the original order, with the entries that a dict cannot hold."""
        original = self.environment
        for entry in self._entries:
            name = entry.partition(b"=")[0]
            if environment.get(name) == original.get(name):
                yield entry
            elif name in original and name in environment:
                yield name + b"=" + environment[name]
        yield from (b"=".join(each) for each in environment.items() if each[0] not in original)

    def execute(self, path: str, command: Sequence[str], variables: Mapping[bytes, bytes]) -> int:
        """Becomes the program, with all that was inherited. Returns the errno if that fails."""
        arguments = _c_array(map(os.fsencode, command))
        entries = _c_array(self._as_entries(variables))
        self.restore_signals()
        if os.getpid() != self._pid:
            self._undo_fork()
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(self._is_subreaper))
        for timer, (left, interval) in self._timers.items():
            signal.setitimer(timer, left, interval)
        _libc.execve(os.fsencode(path), arguments, entries)
        return ctypes.get_errno()


def _c_array(words: Iterable[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    listed = [*words, None]
    return (ctypes.c_char_p * len(listed))(*listed)


@functools.cache
def state() -> Inherited:
    """Returns the inherited state. The first call reads it, and must come before any change."""
    return Inherited()


def reserve_closed_streams() -> None:
    """Keeps our own files off descriptors 0 to 2. The program finds them closed again."""
    while (fd := os.open(os.devnull, os.O_RDWR | os.O_CLOEXEC)) <= 2:
        pass
    os.close(fd)
