"""Reads what layout.h describes. The program can write anything there."""

import numpy as np

from tausample.columns.tables import Array, Table
from tausample.runtime.reader.arena import Arena
from tausample.runtime.waiting import LETTER

LOGGED_CALLS, AWAITED_SHIFT = 8192, 56
LOGGED_CALL = np.dtype(
    [
        *((name, "u8") for name in ("group", "number", "context", "subject", "ticks")),
        *((name, "u2") for name in ("entry", "rarity")),
        ("members", "u4"),
    ]
)
CALL_LOG = np.dtype([("length", "u8"), ("calls", LOGGED_CALL, LOGGED_CALLS)])


def decoded(subjects: Array) -> Table:
    """Returns the columns `awaited` and `size`, which the subjects of rows hold."""
    return {"awaited": subjects >> AWAITED_SHIFT, "size": subjects % (1 << AWAITED_SHIFT)}


class CallLog:
    """One arena's log of collectives, and how far it has been read."""

    def __init__(self, arena: Arena) -> None:
        log = np.frombuffer(arena.section(LETTER), CALL_LOG, 1)
        self._length, self._calls, self._read = log["length"], log["calls"][0], 0

    def new_calls(self, thread_ids: Array, is_last: bool) -> Table:
        """Returns the calls since the last reading, with their thread's id and the log's fields.

        It stops at a call that is half written or whose thread is not known yet, unless `is_last`.
        """
        if (end := min(int(self._length[0]), LOGGED_CALLS)) <= self._read:
            return {}
        is_whole = self._calls["members"][self._read : end] != 0
        calls = self._calls[self._read : end].copy()
        threads = np.append(thread_ids, [0])[np.minimum(calls["entry"], len(thread_ids))]
        is_ready = is_whole & (threads != 0)
        if not is_last:
            is_ready = np.logical_and.accumulate(is_ready)
        self._read += int(is_ready.sum())
        fields = {name: calls[name][is_ready] for name in LOGGED_CALL.names or ()}
        return fields | {"thread": threads[is_ready]}
