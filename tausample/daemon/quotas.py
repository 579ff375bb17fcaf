"""Quota accounting: what each user holds, and the limits of the policy.

The table is in memory that the listener shares with its workers, and with nobody else.
"""

import contextlib
import fcntl
import mmap
import os
import time
from collections.abc import Iterator

import numpy as np

from tausample.columns.tables import Array
from tausample.daemon import protocol
from tausample.daemon.policy import Policy
from tausample.errors import TausampleError
from tausample.linux import special_files
from tausample.text.printable import counted

MAX_CONNECTIONS = 1024
_BURST_SECONDS = 5
_ROW = np.dtype(
    [(name, "i8") for name in protocol.Recording.__struct_fields__ if name != "started"]
    + [(name, "i8") for name in ("is_taken", "is_recording", "slots_id")]
    # Each registration of uprobes moves `paid_until` further on, and has to wait while that time is
    # too far in the future.
    + [("started", "f8"), ("paid_until", "f8")]
)
_END_ONE = "End one of yours (`tausample status` lists them), or ask the administrator."


class QuotaTable:
    """What each connection holds, in a row for each."""

    def __init__(self) -> None:
        self._fd = special_files.memfd_create("tausample-quotas")
        os.ftruncate(self._fd, MAX_CONNECTIONS * _ROW.itemsize)
        self._memory = mmap.mmap(self._fd, 0)
        self.rows = np.frombuffer(self._memory, _ROW)

    def keep_from_children(self) -> None:
        """Leaves the table out of later forks, such as the decoder."""
        self._memory.madvise(mmap.MADV_DONTFORK)

    def of_user(self, uid: int) -> Array:
        """Returns a copy of the rows of a user's connections."""
        rows: Array = self.rows[(self.rows["uid"] == uid) & (self.rows["is_taken"] != 0)]
        return rows

    def recordings(self, uid: int) -> list[protocol.Recording]:
        """Returns a user's recordings in progress; for root, everybody's."""
        rows = self.of_user(uid) if uid else self.rows
        rows = np.sort(rows[rows["is_recording"] != 0], order="started")
        names = protocol.Recording.__struct_fields__
        return [protocol.Recording(*(row[name].item() for name in names)) for row in rows]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the table's lock. The kernel releases it if the worker dies."""
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)


class Account:
    """One connection's row, and the limits that it shares with its user's other connections."""

    def __init__(self, table: QuotaTable, index: int, policy: Policy, bytes_kept: int) -> None:
        """`bytes_kept` are in maps of the user's earlier recordings that are still held open."""
        self.table, self.row = table, table.rows[index]
        self._policy, self._bytes_kept = policy, bytes_kept

    def _users_rows(self) -> Array:
        return self.table.of_user(self.row["uid"])

    def _claim(self, column: str, amount: int, most: int, refusal: str) -> None:
        """Adds to a column of the row.

        Raises TausampleError if the user's sum would pass `most`.
        """
        with self.table.locked():
            taken = self._users_rows()[column].sum()
            if taken + amount > most:
                cure = _END_ONE if taken > self.row[column] else "Ask the administrator."
                raise TausampleError(f"The daemon's policy allows each user {refusal}.", cure)
            self.row[column] += amount

    def begin_recording(self, target: int, rate: int) -> None:
        most = self._policy.max_recordings
        self.row["target"], self.row["started"] = target, time.time()
        self._claim("is_recording", 1, most, f"{counted(most, 'recording')} at a time")
        most = self._policy.max_rate
        self._claim("rate", rate, most, f"{most:,} samples a second over all recordings")

    def end_recording(self) -> None:
        for column in ("is_recording", "rate", "map_bytes", "probes"):
            self.row[column] = 0

    def reserve_memory(self, size: int) -> None:
        most = self._policy.max_map_megabytes
        refusal = f"{most:,} MB of BPF maps, and this recording would add {size >> 20:,}"
        self._claim("map_bytes", size, (most << 20) - self._bytes_kept, refusal)

    def reserve_probes(self, count: int) -> None:
        most = self._policy.max_probes
        self._claim("probes", count, most, f"{counted(most, 'probe')} over all processes")

    def pay_for_registration(self) -> None:
        """Waits if the user has registered uprobes too often of late.

        Each registration holds up every fork on the machine.
        """
        cost = 1 / self._policy.max_registrations_per_second
        with self.table.locked():
            now = time.monotonic()
            paid_until = self.row["paid_until"] = max(now, *self._users_rows()["paid_until"]) + cost
        time.sleep(max(paid_until - now - _BURST_SECONDS, 0))
