"""The processes of a cgroup and of those beneath it, in either version of the interface."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tausample.errors import TausampleError
from tausample.linux.syscalls import libc
from tausample.sampler.system import procfs

_IN_MODIFY, _IN_CREATE, _IN_DELETE = 0x2, 0x100, 0x200
# inotify does not tell of a process that is born into a cgroup, so there is polling as well.
_WATCHED_INTERVAL, POLLING_INTERVAL = 0.25, 0.05


class _Mount(NamedTuple):
    root: str
    mount_point: str
    controllers: frozenset[str] | None  # None for version 2


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), field))


@functools.cache
def _mounts() -> list[_Mount]:
    found = []
    for line in procfs.read("/proc/self/mountinfo").splitlines():
        ours, _, (kind, *_, options) = (part.split(b" ") for part in line.partition(b" - "))
        if kind in (b"cgroup", b"cgroup2"):
            controllers = frozenset(os.fsdecode(options).split(",")) if kind == b"cgroup" else None
            found.append(_Mount(_unescaped(ours[3]), _unescaped(ours[4]), controllers))
    return found


def directory_of(path: str, controller: str = "") -> Path | None:
    """Returns where a path from /proc/PID/cgroup is mounted. Version 2 has no `controller`."""
    for root, mount_point, controllers in _mounts():
        is_its_mount = controller in controllers if controllers else not controller
        if is_its_mount and Path(path).is_relative_to(root):
            return mount_point / Path(path).relative_to(root)
    return None


def of_process(pid: int) -> Iterator[tuple[str, str]]:
    """Yields a process's path in each hierarchy, with one of that hierarchy's controllers."""
    for line in os.fsdecode(procfs.read(f"/proc/{pid}/cgroup")).split("\n")[:-1]:
        _, controllers, path = line.split(":", 2)
        yield path, controllers.partition(",")[0]


class Watcher:
    """Lists cgroups' processes, and makes `fd` readable when one is moved in."""

    def __init__(self) -> None:
        fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.fd: int | None = fd if fd >= 0 else None
        self.interval = POLLING_INTERVAL

    def pids_under(self, top: Path | None) -> set[int]:
        """Returns the processes in a cgroup and beneath it, and watches all those cgroups."""
        with contextlib.suppress(BlockingIOError):
            while self.fd is not None and os.read(self.fd, 1 << 16):
                pass
        self.interval, pids = _WATCHED_INTERVAL, set[int]()
        directories = [str(top)] if top else []
        for directory in directories:
            # The watch comes before the reading, so that nothing falls between them.
            mask = _IN_MODIFY | _IN_CREATE | _IN_DELETE
            if self.fd is None or libc.inotify_add_watch(self.fd, os.fsencode(directory), mask) < 0:
                self.interval = POLLING_INTERVAL
            pids.update(map(int, procfs.read(f"{directory}/cgroup.procs").split()))
            with contextlib.suppress(OSError), os.scandir(directory) as entries:
                directories += [entry.path for entry in entries if entry.is_dir()]
        return pids - {0}  # those of another PID namespace


class Cgroup:
    """A cgroup and those beneath it, as a `process_groups.Group`.

    `path` is its directory, or its version 2 name as /proc/PID/cgroup has it.
    """

    def __init__(self, path: Path) -> None:
        candidates = filter(None, [path, directory_of(os.path.join("/", path))])
        directory = next((p for p in candidates if os.path.isfile(p / "cgroup.procs")), None)
        if directory is None or not os.access(directory / "cgroup.procs", os.R_OK):
            raise TausampleError(
                f"{path} is not a cgroup that you may read.",
                "Give a directory under /sys/fs/cgroup; /proc/PID/cgroup names a process's.",
            )
        self._directory = directory.resolve()
        self.name, self.short_name = f"cgroup {self._directory}", self._directory.name
        self.metadata = {"Cgroup": str(self._directory)}
        self._watcher = Watcher()
        self.wake_fd = self._watcher.fd
        self._was_in_use = False

    @property
    def interval(self) -> float:
        return self._watcher.interval

    def check(self) -> None:
        """Accepts any cgroup: the recording waits for an empty one to get processes."""

    def pids(self) -> set[int]:
        pids = self._watcher.pids_under(self._directory) - {os.getpid()}
        self._was_in_use |= bool(pids)
        return pids

    def has_ended(self, waits: bool) -> bool:
        return not self._directory.exists() or (self._was_in_use and not waits and not self.pids())
