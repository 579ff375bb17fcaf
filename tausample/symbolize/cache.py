"""Keeps what is slow to make on disk, for this user alone. Any failure costs only time."""

import contextlib
import os
import re
import stat
import struct
import time
import zlib
from collections.abc import Iterator

MOST_BYTES = 256 << 20
_ENTRY = re.compile(r"[0-9a-f-]+\.symcache(\.draft[0-9a-f]+)?")
_TRAILER = struct.Struct("<QI")  # the length of the contents; a checksum of the key and them
_OLDEST_DRAFT_SECONDS = 3600


def _is_private(found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_folder(path: str) -> None:
    """Never in another user's folder: under sudo, HOME may still be the caller's."""
    parent = os.path.dirname(path)
    if {os.lstat(parent).st_uid, os.stat(parent).st_uid} <= {0, os.geteuid()}:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)


@contextlib.contextmanager
def _folder(may_create: bool) -> Iterator[int]:
    """A descriptor, so that the folder cannot be swapped once it has been checked."""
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


def load(key: str) -> bytes | None:
    """`key` is of hexadecimal digits and dashes."""
    with contextlib.suppress(OSError), _folder(may_create=False) as folder:
        fd = os.open(f"{key}.symcache", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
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


def store(key: str, contents: bytes) -> None:
    if len(contents) > MOST_BYTES // 2:
        return
    # Not named by pid: the nodes of a job share a home.
    name, flags = f"{key}.symcache", os.O_WRONLY | os.O_CREAT | os.O_EXCL
    draft = f"{name}.draft{os.urandom(8).hex()}"
    with contextlib.suppress(OSError), _folder(may_create=True) as folder:
        try:
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                file.writelines([contents, _trailer(key, contents)])
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        _trim(folder)
