"""The files that a client has passed, and the places in them that may be probed."""

import fcntl
import os
import stat
from pathlib import Path

import numpy as np

from tausample.bpf import syscalls
from tausample.daemon import peers
from tausample.daemon.decoder import Decoder
from tausample.daemon.vetting import ProbeRefusedError
from tausample.tables import Array

_FUSE, _OVERLAY = 0x65735546, 0x794C7630


def is_on_user_mount(fd: int, client_pid: int) -> bool:
    """While the kernel reads a page to probe, nothing on the machine can fork.

    So a user must not be the one to serve that page, by FUSE or by an overlay on top of it.
    """
    mount = peers.field_of(f"/proc/self/fdinfo/{fd}", "mnt_id")
    for line in os.fsdecode(Path(f"/proc/{client_pid}/mountinfo").read_bytes()).split("\n"):
        if line.partition(" ")[0] == mount:
            kind, *_, options = line.rpartition(" - ")[2].split(" ")
            return kind.startswith("fuse") and "user_id=0" not in options.split(",")
    return syscalls.file_system_type(fd) in (_FUSE, _OVERLAY)  # it is a container's


class ProbedFile:
    def __init__(self, fd: int) -> None:
        """Takes a copy of a descriptor, which has to show that the client may read the file."""
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        is_readable = flags & os.O_ACCMODE == os.O_RDONLY and not flags & os.O_PATH
        if not is_readable or not stat.S_ISREG(os.fstat(fd).st_mode):
            raise ProbeRefusedError("it is not a plain file that is open for reading")
        self.fd = os.dup(fd)
        self._state = self._present_state()
        self._verdicts: dict[tuple[int, int], bool] = {}

    def _present_state(self) -> tuple[int, int]:
        status = os.fstat(self.fd)
        return status.st_size, status.st_mtime_ns

    @property
    def has_changed(self) -> bool:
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
        """A mask over an array of layouts.PROBE."""
        places = probes[["offset", "semaphore"]].tolist()
        if not all(place in self._verdicts for place in places):
            verdicts = decoder.confirmed(self.fd, probes).tolist()
            self._verdicts.update(zip(places, verdicts, strict=True))
        return np.array([not self._verdicts[place] for place in places], bool)
