"""The files that a client has passed, and which offsets in them are safe to probe."""

import fcntl
import os
import stat
from pathlib import Path

import numpy as np

from tausample.bpf.uprobes import system_files
from tausample.columns.tables import Array
from tausample.daemon import peers
from tausample.daemon.decoder import Decoder
from tausample.daemon.validation import ProbeRefusedError
from tausample.linux import syscalls

_FUSE, _OVERLAY = 0x65735546, 0x794C7630


def is_on_user_mount(fd: int, client_pid: int) -> bool:
    """Returns whether a user could be serving the file, by FUSE or by an overlay on top of that.

    While the kernel reads a page to put a probe in it, nothing on the machine can fork. A user who
    serves that page could make the read last for ever.
    """
    mount = peers.field_of(f"/proc/self/fdinfo/{fd}", "mnt_id")
    for line in os.fsdecode(Path(f"/proc/{client_pid}/mountinfo").read_bytes()).split("\n"):
        if line.partition(" ")[0] == mount:
            kind, *_, options = line.rpartition(" - ")[2].split(" ")
            return kind.startswith("fuse") and "user_id=0" not in options.split(",")
    # The mount is not the client's, so it belongs to a container.
    return syscalls.file_system_type(fd) in (_FUSE, _OVERLAY)


class ProbedFile:
    """One of a client's files, with the decoder's verdicts on offsets in it."""

    def __init__(self, fd: int) -> None:
        """Takes a copy of a descriptor, which has to show that the client may read the file."""
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        is_readable = flags & os.O_ACCMODE == os.O_RDONLY and not flags & os.O_PATH
        if not is_readable or not stat.S_ISREG(os.fstat(fd).st_mode):
            raise ProbeRefusedError("it is not a plain file that is open for reading")
        self.fd = os.dup(fd)
        self.is_system_file = system_files.has(fd)
        self._state = self._present_state()
        self._verdicts: dict[tuple[int, int], bool] = {}

    def _present_state(self) -> tuple[int, int]:
        status = os.fstat(self.fd)
        return status.st_size, status.st_mtime_ns

    @property
    def has_changed(self) -> bool:
        """Whether the file has been written to since it was passed, which voids the verdicts."""
        try:
            return self._present_state() != self._state
        except OSError:
            return True

    @property
    def verdict_count(self) -> int:
        return len(self._verdicts)

    def forget_verdicts(self) -> None:
        self._verdicts = {}

    def unconfirmed(self, probes: Array, decoder: Decoder) -> Array:
        """Returns a mask of the probes, in an array of layouts.PROBE, that the decoder rejects."""
        offsets = probes[["offset", "semaphore"]].tolist()
        if not all(pair in self._verdicts for pair in offsets):
            verdicts = decoder.confirmed(self.fd, probes).tolist()
            self._verdicts.update(zip(offsets, verdicts, strict=True))
        return np.array([not self._verdicts[pair] for pair in offsets], bool)
