"""Makes files and folders that only their owner can use, whatever the umask is."""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

_FILE_MODE, _FOLDER_MODE = 0o600, 0o700


def restrict_folder(path: str | Path) -> None:
    """Closes a folder to everybody but its owner.

    The set-group-id bit stays, because quotas of shared file systems go by a file's group.
    """
    with contextlib.suppress(OSError):  # some file systems have no modes
        mode = os.stat(path).st_mode
        if mode & 0o777 != _FOLDER_MODE:
            os.chmod(path, _FOLDER_MODE | mode & stat.S_ISGID)


def make_folder(path: str | Path) -> None:
    """Makes a private folder. Raises FileExistsError if the name is taken."""
    os.mkdir(path, _FOLDER_MODE)
    restrict_folder(path)


def create(path: str | Path, folder_fd: int | None = None) -> BinaryIO:
    """Opens a new file for writing and reading. Raises FileExistsError if the name is taken."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, _FILE_MODE, dir_fd=folder_fd)
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(fd, _FILE_MODE)
    return open(fd, "r+b")


def write(path: str | Path, contents: bytes = b"") -> None:
    """Writes a new file. Raises FileExistsError if the name is taken."""
    with create(path) as file:
        file.write(contents)


def copy_access(original: os.stat_result, fd: int) -> None:
    """Gives a new file the owner, group and mode of the one that it replaces.

    If it cannot have that group, its own group gets no more than everybody had.
    """
    mode = original.st_mode & 0o777
    for owner in (original.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(fd, owner, original.st_gid)
            break
    if os.fstat(fd).st_gid != original.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        os.fchmod(fd, mode)
