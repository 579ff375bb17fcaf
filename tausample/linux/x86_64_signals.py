"""Signal masks and dispositions by system call, since the C library hides signals 32 and 33.

A set of signals is a number, with bit N - 1 for signal N.
"""

import ctypes
import signal

NUMBERS = range(1, 65)
_SYS_RT_SIGACTION, _SYS_RT_SIGPROCMASK = 13, 14
_SET_BYTES = ctypes.c_long(8)
_Action = ctypes.c_ulong * 4  # the handler, flags, restorer and mask

_libc = ctypes.CDLL(None)


def bit(number: int) -> int:
    return 1 << (number - 1)


def _call(system_call: int, first: int, new: object, old: object) -> None:
    _libc.syscall(ctypes.c_long(system_call), ctypes.c_long(first), new, old, _SET_BYTES)


def disposition(number: int) -> int:
    """Returns SIG_DFL, SIG_IGN or a handler's address."""
    action = _Action()
    _call(_SYS_RT_SIGACTION, number, None, action)
    return int(action[0])


def set_disposition(number: int, handler: signal.Handlers) -> None:
    _call(_SYS_RT_SIGACTION, number, _Action(handler), None)


def ignored() -> int:
    return sum(bit(number) for number in NUMBERS if disposition(number) == signal.SIG_IGN)


def blocked() -> int:
    mask = ctypes.c_ulong()
    _call(_SYS_RT_SIGPROCMASK, signal.SIG_BLOCK, None, ctypes.byref(mask))
    return mask.value


def set_blocked(mask: int) -> None:
    _call(_SYS_RT_SIGPROCMASK, signal.SIG_SETMASK, ctypes.byref(ctypes.c_ulong(mask)), None)
