"""Works out who may read a set of files, so that only they can read an export of their text."""

import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_ACL = "system.posix_acl_access"
# As in linux/posix_acl_xattr.h: a version, and then entries of a tag, permissions and an id.
_ACL_HEADER_BYTES, _ACL_ENTRY = 4, struct.Struct("<HHI")
_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP = 0x02, 0x04, 0x08


def _acl_entries(file: Path | int) -> list[tuple[int, int, int]]:
    try:
        return list(_ACL_ENTRY.iter_unpack(os.getxattr(file, _ACL)[_ACL_HEADER_BYTES:]))
    except OSError:
        return []


class Readers(NamedTuple):
    """Who may read a file besides its owner: everybody, one group, or nobody."""

    most_private: Path | None = None  # the file that narrows them most; None for everybody
    group: int | None = None

    @property
    def is_everybody(self) -> bool:
        return self.most_private is None

    def restrict(self, fd: int, mode: int) -> None:
        """Gives an open file as much of `mode` as lets in only these readers."""
        # With an ACL, the group's bits would also let in the users and groups that it names.
        is_for_group = os.fstat(fd).st_gid == self.group and not _acl_entries(fd)
        allowed = stat.S_IRWXU | (stat.S_IRWXG if is_for_group else 0)
        os.fchmod(fd, mode & allowed)


EVERYBODY = Readers()


def _with_permission(path: Path, permission: int, file: Path) -> Readers:
    """Returns who has `permission` on `path`, which is `file` or a folder above it."""
    try:
        found = path.stat()
    except OSError:
        return Readers(file)
    entries = _acl_entries(path)
    denied = {tag for tag, granted, _ in entries if not granted & permission}
    if not found.st_mode >> 3 & permission or denied & {_NAMED_USER, _OWNING_GROUP}:
        return Readers(file)
    if found.st_mode & permission and _NAMED_GROUP not in denied:
        return EVERYBODY
    return Readers(file, found.st_gid)


def readers_of(files: Iterable[Path]) -> Readers:
    """Returns who may read all of the files, and enter the folders that they are in."""
    readers = EVERYBODY
    for file in files:
        real = file.resolve()
        steps = [(real, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in real.parents)]
        for path, permission in steps:
            own = _with_permission(path, permission, file)
            if own.is_everybody:
                continue
            if own.group is None or not (readers.is_everybody or readers.group == own.group):
                return Readers(file)
            readers = own if readers.is_everybody else readers
    return readers
