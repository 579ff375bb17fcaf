"""Copies and replaces a recording's files through descriptors, which outlast a deletion."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tausample.linux import private_files

_BLOCK_BYTES = 1 << 20
# Other errors, such as a server that does not answer, do not show that a file is gone.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.EACCES)


def is_at(file: BinaryIO, path: Path) -> bool:
    """Whether `path` still leads to the open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except OSError as error:
        return error.errno not in _GONE


def blocks_of(file: BinaryIO, offset: int = 0) -> Iterator[bytes]:
    while block := os.pread(file.fileno(), _BLOCK_BYTES, offset):
        offset += len(block)
        yield block


def write_at(file: BinaryIO, offset: int, data: bytes) -> None:
    """Writes all of `data`, with no buffer in between."""
    rest = memoryview(data)
    while rest:
        written = os.pwrite(file.fileno(), rest, offset)
        rest, offset = rest[written:], offset + written


def replace(path: Path, contents: Iterable[bytes], like: os.stat_result | None = None) -> BinaryIO:
    """Puts a new file at `path` in one step, and returns it open.

    It is private, unless it is to have the owner and mode of the file `like`.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    file, size = private_files.create(draft), 0
    try:
        if like:
            private_files.copy_access(like, file.fileno())
        for block in contents:
            write_at(file, size, block)
            size += len(block)
        os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        file.close()
        draft.unlink(missing_ok=True)
        raise
    return file
