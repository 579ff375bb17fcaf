"""The files in the node registry by which a job's collectors coordinate after a SIGTERM."""

import contextlib
import os
import time
from pathlib import Path

from tausample.linux import private_files
from tausample.sampler.cluster.node_registry import FOLDER
from tausample.sampler.collector.deadline import Deadline
from tausample.sampler.system.user import as_calling_user

# It grows by a byte for each SIGTERM that `run` gets in front of the launcher.
_SIGTERMS = Path(FOLDER, "sigterms")
_EXPORTER = Path(FOLDER, "exporter")
_POLL_SECONDS = 2


class Sender:
    """Tells the nodes' collectors of each SIGTERM that `run` gets in front of a launcher.

    The launcher passes the signal to its ranks, but not to their collectors.
    """

    def __init__(self, directory: Path, deadline: Deadline) -> None:
        self._path, self._deadline = directory / _SIGTERMS, deadline
        self._sent: int | None = None
        self._append(b"")  # now, because NFS clients remember that a file is missing

    def _append(self, data: bytes) -> None:
        with contextlib.suppress(OSError), as_calling_user():
            with contextlib.suppress(FileExistsError):
                private_files.write(self._path)
            with self._path.open("ab") as file:
                file.write(data)

    def pass_on(self) -> None:
        """Reports a SIGTERM that is new since the last call."""
        if self._deadline.notice_time != self._sent:
            self._sent = self._deadline.notice_time
            self._append(b".")


class Receiver:
    """A node collector's end of a Sender."""

    def __init__(self, directory: Path, deadline: Deadline) -> None:
        self._path, self._deadline = directory / _SIGTERMS, deadline
        self._seen, self._polled_at = self._count(), time.monotonic()

    def _count(self) -> int:
        # Only opening it makes an NFS client ask the server.
        with contextlib.suppress(OSError), as_calling_user(), self._path.open("rb") as file:
            return os.fstat(file.fileno()).st_size
        return 0

    def poll(self) -> None:
        """Warns the deadline if the Sender has reported a new SIGTERM."""
        if time.monotonic() < self._polled_at + _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        if (count := self._count()) > self._seen:
            self._seen = count
            self._deadline.warn()


class ExportClaim:
    """Chooses the collector that writes a job's early TAU profiles: the first one to ask."""

    def __init__(self, directory: Path) -> None:
        self._path, self._is_held = directory / _EXPORTER, False

    def take(self) -> bool:
        """Returns whether this collector is that one."""
        with contextlib.suppress(OSError), as_calling_user():
            private_files.write(self._path)
            self._is_held = True
        return self._is_held
