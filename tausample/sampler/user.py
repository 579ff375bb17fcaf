"""Under sudo, the program and the recording belong to the user who called it."""

import contextlib
import ctypes
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class CallingUser:
    uid: int
    gid: int
    groups: list[int]
    variables: dict[bytes, bytes]  # those that sudo changed to root's

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def calling_user() -> CallingUser | None:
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
    """File access with the caller's rights, which also works on NFS with root squashing."""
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
