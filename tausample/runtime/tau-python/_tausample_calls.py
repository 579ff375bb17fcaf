"""The runtime's functions, for `pytau` and `tau`. Outside `tausample run` they do nothing.

This folder's modules run in the profiled interpreter. That may be as old as 3.9, and need not have
tausample installed.
"""

from __future__ import annotations

import os
import sys
import time
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GROUP, GROUP_BITS = "TAU_PYTHON", 0x40000
# By name: the result's type and then the arguments', in the letters of `struct`. A string is "s",
# and no result is "x".
_PROTOTYPES = {
    "Tau_get_profiler": "PssLs",
    "Tau_lite_start_timer": "xPi",
    "Tau_lite_stop_timer": "xP",
    "Tau_stop_current_timer": "x",
    "Tau_exit": "xs",
    "Tau_trigger_userevent": "xsd",
    "Tau_metadata": "xss",
    "Tau_set_node": "xi",
    "Tau_enable_instrumentation": "x",
    "Tau_disable_instrumentation": "x",
    "Tau_enable_group": "xL",
    "Tau_disable_group": "xL",
    "Tau_enable_group_name": "xs",
    "Tau_disable_group_name": "xs",
    "Tau_track_memory": "x",
    "Tau_track_memory_here": "x",
    "Tau_enable_tracking_memory": "x",
    "Tau_disable_tracking_memory": "x",
    "Tau_python_lacks": "xs",
    "Tau_python_rows": "LPL",
    "Tau_python_ticks": "L",
}
_WORDS_IN_ROW = 5  # of a struct python_row, in tau/python_calls.c


def _bound_functions() -> dict[str, Any]:
    """Returns the functions of the runtime in this process; none if there is no runtime."""
    if "TAUSAMPLE_COLLECTOR" not in os.environ:
        return {}
    try:
        import ctypes

        find = ctypes.CDLL(None).tausample_tau_function
    except (ImportError, AttributeError) as error:
        lacked = "ctypes" if isinstance(error, ImportError) else "tausample's LD_PRELOAD"
        print(f"tausample: TAU's Python calls do nothing without {lacked}.", file=sys.stderr)
        return {}
    find.restype = ctypes.c_void_p
    by_letter: dict[str, Any] = {
        "x": None,
        "P": ctypes.c_void_p,
        "s": ctypes.c_char_p,
        "L": ctypes.c_ulong,
        "i": ctypes.c_int,
        "d": ctypes.c_double,
    }
    # PYFUNCTYPE keeps the GIL, which would cost more to give up than the call takes.
    return {
        name: ctypes.PYFUNCTYPE(*map(by_letter.__getitem__, letters))(address)
        for name, letters in _PROTOTYPES.items()
        if (address := find(name.encode()))
    }


_bound = _bound_functions()
is_profiled = bool(_bound)
runtime = types.SimpleNamespace(**dict.fromkeys(_PROTOTYPES, lambda *arguments: 0) | _bound)


def encoded(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a string is needed, not {type(text).__name__}")
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def new_timer(name: str, groups: str = GROUP, bits: int = GROUP_BITS) -> int:
    """Returns the runtime's handle for a timer."""
    return runtime.Tau_get_profiler(encoded(name), b"", bits, encoded(groups)) or 0


def lacks(name: str) -> None:
    """Has the run summary say, once, that a call did nothing."""
    runtime.Tau_python_lacks(name.encode())


class Totals:
    """One timer's totals in one thread. Times are in microseconds."""

    def __init__(self) -> None:
        self.calls = self.child_calls = 0
        self.inclusive = self.exclusive = 0.0


def _read_clocks() -> tuple[int, int]:
    """Returns the runtime's ticks and the nanoseconds of one moment, by the best of a few tries."""
    tries = [(time.monotonic_ns(), runtime.Tau_python_ticks(), time.monotonic_ns()) for _ in "123"]
    before, ticks, after = min(tries, key=lambda each: each[2] - each[0])
    return ticks, (before + after) // 2


_first_clocks = _read_clocks()


def _rows() -> dict[int, tuple[int, str | None, int, int]]:
    """Returns the calling thread's rows by context: the parent, name, calls and ticks."""
    import ctypes

    room = runtime.Tau_python_rows(None, 0) + 16  # under `tau.run`, this function adds some
    words = (ctypes.c_ulong * (room * _WORDS_IN_ROW))()
    count = min(runtime.Tau_python_rows(words, room), room)
    rows = {}
    for start in range(0, count * _WORDS_IN_ROW, _WORDS_IN_ROW):
        context, parent, address, calls, ticks = words[start : start + _WORDS_IN_ROW]
        name = ctypes.string_at(address).decode(errors="replace") if address else None
        rows[context] = parent, name, calls, ticks
    return rows


def totals() -> dict[str | None, Totals]:
    """Returns the totals of the timers that the calling thread has started, open ones included.

    Functions that the compiler has instrumented have no name before the run's end, so are None.
    """
    if not is_profiled:
        return {}
    rows = _rows()
    found: dict[str | None, Totals] = {}
    ticks, nanoseconds = _read_clocks()
    tick = (nanoseconds - _first_clocks[1]) / max(ticks - _first_clocks[0], 1) / 1000
    for parent, name, calls, elapsed in rows.values():
        own = found.setdefault(name, Totals())
        own.calls += calls
        own.exclusive += elapsed * tick
        if parent in rows:
            outer = found.setdefault(rows[parent][1], Totals())
            outer.child_calls += calls
            outer.exclusive -= elapsed * tick
        above = parent
        while above in rows and rows[above][1] != name:
            above = rows[above][0]
        if above not in rows:  # a recursive call's time is in the outermost's
            own.inclusive += elapsed * tick
    return found
