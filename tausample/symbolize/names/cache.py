"""A private disk cache of what is slow to make of a binary. Any failure costs only time."""

import contextlib
import os
import re
import stat
import struct
import time
import zlib
from collections.abc import Iterable, Iterator

from tausample.linux import private_files

MOST_BYTES = 256 << 20
# The kinds of entry, which are the files' suffixes: converted DWARF, and functions' loops.
DWARF, LOOPS = "symcache", "loops"
_ENTRY = re.compile(rf"[0-9a-f-]+\.({DWARF}|{LOOPS})(\.draft[0-9a-f]+)?")
_TRAILER = struct.Struct("<QI")  # the length of the contents; a checksum of the key and them
_OLDEST_DRAFT_SECONDS = 3600


def _is_private(found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_folder(path: str) -> None:
    """Makes a folder, but never in another user's: under sudo, HOME may still be the caller's."""
    parent = os.path.dirname(path)
    if {os.lstat(parent).st_uid, os.stat(parent).st_uid} <= {0, os.geteuid()}:
        with contextlib.suppress(FileExistsError):
            private_files.make_folder(path)


@contextlib.contextmanager
def _folder(may_create: bool) -> Iterator[int]:
    """Opens the cache's folder. As a descriptor, it cannot be swapped once it has been checked."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    if not os.path.isabs(base):
        raise FileNotFoundError
    path = os.path.join(os.path.normpath(base), "tausample")
    if may_create:
        for each in (os.path.dirname(path), path):
            if not os.path.lexists(each):
                _make_folder(each)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _is_private(os.fstat(fd)):
            raise PermissionError
        yield fd
    finally:
        os.close(fd)


def _trailer(key: str, contents: bytes) -> bytes:
    return _TRAILER.pack(len(contents), zlib.crc32(contents, zlib.crc32(key.encode())))


def key_of(build_id: str, identity: Iterable[int]) -> str:
    """Returns the key for a binary, and for the numbers that tell which files an entry is from."""
    return "-".join([build_id, *(f"{number:x}" for number in identity)])


def load(key: str, kind: str = DWARF) -> bytes | None:
    """Returns what is stored under a key of hexadecimal digits and dashes, if it is intact."""
    with contextlib.suppress(OSError), _folder(may_create=False) as folder:
        fd = os.open(f"{key}.{kind}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            found = os.fstat(fd)
            size = found.st_size - _TRAILER.size
            if not (stat.S_ISREG(found.st_mode) and _is_private(found) and 0 < size < MOST_BYTES):
                return None
            contents = os.pread(fd, size, 0)
            if os.pread(fd, _TRAILER.size, size) != _trailer(key, contents):
                return None
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(fd)
            return contents
        finally:
            os.close(fd)
    return None


def _trim(folder: int) -> None:
    """Removes what has gone unused longest, and the drafts of writers that were killed."""
    entries = []
    for name in filter(_ENTRY.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):  # another process is trimming too
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if ".draft" in name and found.st_mtime < time.time() - _OLDEST_DRAFT_SECONDS:
                os.unlink(name, dir_fd=folder)
            else:
                entries.append((found.st_mtime_ns, found.st_size, name))
    room = MOST_BYTES
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=folder)


def store(key: str, contents: bytes, kind: str = DWARF) -> None:
    """Stores contents under a key, unless they are too large, and trims the cache."""
    if len(contents) > MOST_BYTES // 2:
        return
    # Not named by pid: the nodes of a job share a home.
    name = f"{key}.{kind}"
    draft = f"{name}.draft{os.urandom(8).hex()}"
    with contextlib.suppress(OSError), _folder(may_create=True) as folder:
        # Trimming reads the whole folder, which is too much for an entry that only grows a little.
        is_new = not os.access(name, os.F_OK, dir_fd=folder)
        try:
            with private_files.create(draft, folder) as file:
                file.writelines([contents, _trailer(key, contents)])
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        if is_new:
            _trim(folder)
