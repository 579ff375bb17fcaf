"""Ctrl-C, as an exception that unwinds the command once and is never printed or lost.

An exception from a signal handler can surface anywhere. An import may turn it into another error
or print it, and a finalizer drops it. So the signal is also remembered.
"""

import contextlib
import os
import signal
import sys
import time
from typing import NoReturn

# Tools such as `timeout` send a signal twice, and the second must not cut the cleanup short.
_REPEAT_SECONDS = 1.0


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, for which click would print a line of its own."""


class _State:
    came_at: float | None = None
    catcher = 0  # the pid of the process that has called catch()


def has_come() -> bool:
    return _State.came_at is not None


def is_cause_of(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt | Interrupted) or has_come()


def check() -> None:
    """Raises Interrupted for a Ctrl-C whose exception was swallowed."""
    if has_come():
        raise Interrupted


def _on_signal(*_: object) -> None:
    if os.getpid() != _State.catcher:  # a forked helper, which must not unwind its parent's work
        die()
    now = time.monotonic()
    if _State.came_at is None or now > _State.came_at + _REPEAT_SECONDS:
        _State.came_at = now
        sys.excepthook = lambda *_: None
        sys.unraisablehook = _on_dropped_exception
        raise Interrupted


def _on_dropped_exception(dropped: "sys.UnraisableHookArgs") -> None:
    def raise_at_next_call(frame: object, event: str, argument: object) -> None:
        if event == "call":
            raise Interrupted  # this also removes the hook

    if dropped.exc_type is Interrupted:
        sys.setprofile(raise_at_next_call)


def catch() -> None:
    """From now on Ctrl-C raises Interrupted in this process, unless the caller has it ignored."""
    _State.catcher = os.getpid()
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _on_signal)


def stop_catching() -> None:
    """From now on Ctrl-C just kills: while Python exits, there is nobody to catch an exception."""
    if callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def dismiss() -> None:
    """For a command that has dealt with Ctrl-C, and is about to end as usual."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _State.came_at = None


def say_so() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    erase_echo = b"\r\x1b[K" if os.isatty(2) else b""
    with contextlib.suppress(OSError):
        os.write(2, erase_echo + b"tausample: interrupted.\n")


def die() -> NoReturn:
    """A shell leaves its loop or script only if the command died of the signal."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.raise_signal(signal.SIGINT)
    os._exit(128 + signal.SIGINT)  # a container's first process is immune
