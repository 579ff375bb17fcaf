"""What each user holds, in memory that the listener shares with its workers and nobody else."""

import contextlib
import fcntl
import mmap
import os
import time
from collections.abc import Iterator

import numpy as np

from tausample.daemon import protocol
from tausample.daemon.policy import Policy
from tausample.errors import TausampleError
from tausample.printable import counted
from tausample.tables import Array

MAX_CONNECTIONS = 1024
_BURST_SECONDS = 5
_ROW = np.dtype(
    [(name, "i8") for name in protocol.Recording.__struct_fields__ if name != "started"]
    + [(name, "i8") for name in ("is_taken", "is_recording", "slots_id")]
    # A registration moves `paid_until` on, and has to wait while that is too far ahead.
    + [("started", "f8"), ("paid_until", "f8")]
)
_END_ONE = "End one of yours (`tausample status` lists them), or ask the administrator."


class Ledger:
    """A row for each connection."""

    def __init__(self) -> None:
        self._fd = os.memfd_create("tausample-ledger")
        os.ftruncate(self._fd, MAX_CONNECTIONS * _ROW.itemsize)
        self._memory = mmap.mmap(self._fd, 0)
        self.rows = np.frombuffer(self._memory, _ROW)

    def keep_from_children(self) -> None:
        self._memory.madvise(mmap.MADV_DONTFORK)

    def of_user(self, uid: int) -> Array:
        rows: Array = self.rows[(self.rows["uid"] == uid) & (self.rows["is_taken"] != 0)]
        return rows

    def recordings(self, uid: int) -> list[protocol.Recording]:
        """Root sees everybody's."""
        rows = self.of_user(uid) if uid else self.rows
        rows = np.sort(rows[rows["is_recording"] != 0], order="started")
        names = protocol.Recording.__struct_fields__
        return [protocol.Recording(*(row[name].item() for name in names)) for row in rows]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel lets go of it for a worker that dies."""
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)


class Account:
    """One connection's row, and the limits that it shares with its user's other ones."""

    def __init__(self, ledger: Ledger, index: int, policy: Policy, bytes_kept: int) -> None:
        """`bytes_kept` are in maps of the user's earlier recordings that are still held open."""
        self.ledger, self.row = ledger, ledger.rows[index]
        self._policy, self._bytes_kept = policy, bytes_kept

    def _users_rows(self) -> Array:
        return self.ledger.of_user(self.row["uid"])

    def _claim(self, column: str, amount: int, most: int, refusal: str) -> None:
        with self.ledger.locked():
            taken = self._users_rows()[column].sum()
            if taken + amount > most:
                cure = _END_ONE if taken > self.row[column] else "Ask the administrator."
                raise TausampleError(f"The site's policy allows each user {refusal}.", cure)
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
        """Waits, if the user has had too many of late. Each holds up every fork on the machine."""
        cost = 1 / self._policy.max_registrations_per_second
        with self.ledger.locked():
            now = time.monotonic()
            paid_until = self.row["paid_until"] = max(now, *self._users_rows()["paid_until"]) + cost
        time.sleep(max(paid_until - now - _BURST_SECONDS, 0))
