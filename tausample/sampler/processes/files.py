"""Holds open every file that the target maps, so that deleting or rebuilding it is harmless."""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Callable, Iterator

from tausample.backend.events import Mapped
from tausample.backend.unwind_maps import LoadedTable
from tausample.catalog import binaries
from tausample.catalog.binaries import GENERATED_CODE
from tausample.sampler.system import descriptors, procfs
from tausample.sampler.system.user import as_calling_user
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf import vdso
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.names.perf_map import PerfMap
from tausample.symbolize.unwind.table import UnwindTable

_DELETED = b" (deleted)"
_FILELESS_PREFIXES = (b"//", b"/dev/zero", b"/SYSV", b"/anon_hugepage")
# Past this many, or a quarter of the limit on descriptors, unused files are closed.
_MANY_FILES = 1024


class MappedFile:
    """The contents behind a mapping. `kind` is that of schema.Module."""

    def __init__(self, kind: str, path: str, fd: int | None = None, root: str = "") -> None:
        self.kind, self.path, self.fd = kind, path, fd
        self.search = DebugSearch(root=root)
        self.stat = None if fd is None else os.fstat(fd)
        self.problem = binaries.GONE() if fd is None else None
        self.module: int | None = None  # its id, once the recording has it
        self.perf_map: PerfMap | None = None
        self.table: UnwindTable | None = None
        self.loaded_table: LoadedTable | None = None

    @property
    def was_overwritten(self) -> bool:
        if self.fd is None or self.stat is None:
            return False
        now = os.fstat(self.fd)
        return (now.st_size, now.st_mtime_ns) != (self.stat.st_size, self.stat.st_mtime_ns)

    @functools.cached_property
    def binary(self) -> Binary | None:
        try:
            if self.fd is not None and not self.was_overwritten:
                return Binary(self.fd, self.path, self.search)
        except ElfError as error:
            self.problem = error.problem
        except OSError as error:
            self.problem = binaries.UNREADABLE(reason=error.strerror)
        return None

    def close(self) -> None:
        """Closes the file and its debug file. Nothing may map it any more."""
        os.close(self.fd or -1)
        if binary := vars(self).get("binary"):
            binary.close()
        self.fd = self.table = self.binary = None


def _open_regular(path: bytes) -> int | None:
    """Opens a file for reading; None unless it is regular, as opening a device has effects."""
    for rights in (contextlib.nullcontext, as_calling_user):
        try:
            with rights():
                is_regular = stat.S_ISREG(os.stat(path).st_mode)
                return os.open(path, os.O_RDONLY | os.O_NONBLOCK) if is_regular else None
        except PermissionError:
            continue
        except OSError:
            break
    return None


def _routes(mapped: Mapped, path: bytes) -> Iterator[bytes]:
    """Yields the paths by which a mapped file may be opened, the most reliable first."""
    process = b"/proc/%d" % mapped.tid
    yield process + b"/map_files/%x-%x" % (mapped.start, mapped.end)
    yield process + b"/exe"
    yield process + b"/root" + path
    yield path


def _is_the_mapped_one(fd: int, route: bytes, mapped: Mapped) -> bool:
    found = os.fstat(fd)
    if b"/map_files/" in route:
        # overlayfs may report another inode than stat does.
        with contextlib.suppress(OSError):
            if os.readlink(route) in (mapped.path, mapped.path + _DELETED):
                return True
    # A file made since the mapping can have been given the old one's inode number.
    age = time.time_ns() - found.st_mtime_ns
    return found.st_ino == mapped.inode and not 0 <= age < time.monotonic_ns() - mapped.time


class Files:
    """The files that the profiled processes map, with one MappedFile for each inode."""

    def __init__(self) -> None:
        self._by_inode: dict[tuple[int, int], MappedFile] = {}
        self._by_mapping: dict[tuple[int, int], MappedFile] = {}
        self._fileless: dict[tuple[str, int], MappedFile] = {}
        self._held: list[MappedFile] = []
        own_root = os.stat("/")
        self._roots = {(own_root.st_dev, own_root.st_ino): ""}

    def __iter__(self) -> Iterator[MappedFile]:
        return iter(self._by_inode.values())

    def close(self) -> None:
        self.close_unless(lambda _: False)

    @property
    def are_many(self) -> bool:
        return len(self._held) > min(_MANY_FILES, descriptors.limit() // 4)

    def close_unless(self, is_needed: Callable[[MappedFile], bool]) -> None:
        """Closes the files that are not needed. One that is mapped again is then a new file."""
        for file in self._held:
            if not is_needed(file):
                file.close()
        self._held = [file for file in self._held if file.fd is not None]
        self._by_inode, self._by_mapping = (
            {key: file for key, file in known.items() if file.fd is not None}
            for known in (self._by_inode, self._by_mapping)
        )

    def forget_generated(self, pid: int) -> None:
        self._fileless.pop((GENERATED_CODE, pid), None)

    def behind(self, mapped: Mapped) -> MappedFile:
        """Returns the file behind a mapping. Its `problem` is set if it could not be opened."""
        path = mapped.path.removesuffix(_DELETED)
        if path == vdso.NAME.encode():
            return self._vdso
        if path in (b"[uprobes]", b"[uprobes-trampoline]", b"[vsyscall]"):
            return self._without_file("unknown", os.fsdecode(path))
        if not path.startswith(b"/") or path.startswith(_FILELESS_PREFIXES):
            return self._generated(mapped)
        known = self._by_mapping.get((mapped.device, mapped.inode))
        if known and not known.was_overwritten:
            return known
        if descriptors.are_scarce():
            file = self._without_file("file", os.fsdecode(path))
            file.problem = binaries.NO_DESCRIPTOR()
            return file
        for route in _routes(mapped, path):
            fd = _open_regular(route)
            if fd is not None and _is_the_mapped_one(fd, route, mapped):
                if os.pread(fd, 4, 0) != b"\x7fELF" and path.startswith(b"/memfd:"):
                    os.close(fd)
                    return self._generated(mapped)
                file = self._adopt(fd, os.fsdecode(path), self._root_of(mapped.tid))
                self._by_mapping[mapped.device, mapped.inode] = file
                return file
            if fd is not None:
                os.close(fd)
        return self._without_file("file", os.fsdecode(path))

    def at_path(self, path: str) -> MappedFile | None:
        """Returns a file that need not be mapped yet. It is the same object once it is."""
        fd = _open_regular(os.fsencode(path))
        return None if fd is None else self._adopt(fd, os.path.realpath(path), "")

    def _adopt(self, fd: int, path: str, root: str) -> MappedFile:
        found = os.fstat(fd)
        known = self._by_inode.get((found.st_dev, found.st_ino))
        if known and not known.was_overwritten:
            os.close(fd)
            return known
        file = self._by_inode[found.st_dev, found.st_ino] = MappedFile("file", path, fd, root)
        self._held.append(file)
        return file

    def _root_of(self, tid: int) -> str:
        """Returns a path to the root of a container or chroot, which outlasts its processes."""
        try:
            root = os.stat(f"/proc/{tid}/root")
            if (root.st_dev, root.st_ino) not in self._roots:
                fd = os.open(f"/proc/{tid}/root", os.O_PATH)
                self._roots[root.st_dev, root.st_ino] = f"/proc/self/fd/{fd}"
            return self._roots[root.st_dev, root.st_ino]
        except OSError:
            return ""

    @functools.cached_property
    def _vdso(self) -> MappedFile:
        return MappedFile("vdso", vdso.NAME, vdso.open_own())

    def _generated(self, mapped: Mapped) -> MappedFile:
        file = self._without_file("generated", GENERATED_CODE, mapped.pid)
        if file.perf_map is None:
            status = procfs.fields(f"/proc/{mapped.tid}/status")
            own_pid = status.get("NStgid", str(mapped.pid)).split()[-1]
            file.perf_map = PerfMap(
                f"{self._root_of(mapped.tid)}/tmp/perf-{own_pid}.map",
                int(status["Uid"].split()[-1]) if "Uid" in status else os.geteuid(),
                procfs.start_time(mapped.pid) - 1,
            )
        return file

    def _without_file(self, kind: str, path: str, pid: int = 0) -> MappedFile:
        return self._fileless.setdefault((path, pid), MappedFile(kind, path))
