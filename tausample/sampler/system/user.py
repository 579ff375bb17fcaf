"""Under sudo, the program and the recording belong to the user who called it."""

import contextlib
import ctypes
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CallingUser:
    """The user who has run tausample through sudo."""

    uid: int
    gid: int
    groups: list[int]
    variables: dict[bytes, bytes]  # those that sudo changed to root's

    def become(self) -> None:
        """Gives up root for good, and takes this user's ids."""
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def calling_user() -> CallingUser | None:
    """Returns the user behind sudo; None if this process was not started through sudo."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() != 0 or not (uid.isdecimal() and gid.isdecimal() and int(uid)):
        return None
    try:
        entry = pwd.getpwuid(int(uid))
    except KeyError:
        return CallingUser(int(uid), int(gid), [], {})
    name, home = os.fsencode(entry.pw_name), os.fsencode(entry.pw_dir)
    variables = {b"USER": name, b"LOGNAME": name, b"HOME": home}
    return CallingUser(int(uid), int(gid), os.getgrouplist(entry.pw_name, int(gid)), variables)


@contextlib.contextmanager
def as_calling_user() -> Iterator[None]:
    """Accesses files with the calling user's rights, which also works with NFS root squashing."""
    user = calling_user()
    if user is None:
        yield
        return
    libc, groups = ctypes.CDLL(None), os.getgroups()
    os.setgroups(user.groups)
    gid, uid = libc.setfsgid(user.gid), libc.setfsuid(user.uid)
    try:
        yield
    finally:
        libc.setfsuid(uid)
        libc.setfsgid(gid)
        os.setgroups(groups)


def as_reader_of(directory: Path) -> contextlib.AbstractContextManager[None]:
    """Takes the calling user's rights only if root may not read a folder, as with squashing."""
    return contextlib.nullcontext() if os.access(directory, os.R_OK) else as_calling_user()
