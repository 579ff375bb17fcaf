"""Reads the policy file, in which the administrator says what the daemon allows."""

import contextlib
import difflib
import grp
import os
import pwd
import stat
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from tausample.bpf.uprobes import system_files
from tausample.errors import TausampleError
from tausample.text import user_text

DEFAULT_PATH = Path("/etc/tausample/policy.toml")
_MOST_BYTES = 1 << 16
_DECODER_ACCOUNT = "tausample-decoder"
_SPARE_UID = 65533  # reserved, and given to no account, by Debian and by systemd

Limit = Annotated[int, msgspec.Meta(ge=0, lt=1 << 40)]
GroupId = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Rate = Annotated[int, msgspec.Meta(gt=0, lt=1 << 40)]


class Policy(msgspec.Struct, frozen=True):
    """The settings of the policy file. `tausample daemon --help` explains them."""

    groups: tuple[str | GroupId, ...] | None = None  # None for everybody
    kernel_frames: bool = True
    tracepoints: tuple[str, ...] = ()
    kprobes: tuple[str, ...] = ()
    probes_on_user_mounts: bool = False
    decoder_user: str | int | None = None
    max_rate: Rate = 10_000
    max_recordings: Limit = 8
    max_probes: Limit = 500_000
    max_map_megabytes: Limit = 4096
    max_registrations_per_second: Rate = 200
    max_system_library_probes: Limit = system_files.MOST_SITES

    def group_ids(self) -> set[int] | None:
        """Returns the ids of the groups that are served; None if everybody is."""
        if self.groups is None:
            return None
        return {g if isinstance(g, int) else grp.getgrnam(g).gr_gid for g in self.groups}

    def decoder_id(self) -> int:
        """Returns the uid that the decoder runs as."""
        if isinstance(self.decoder_user, int):
            return self.decoder_user
        if self.decoder_user:
            return pwd.getpwnam(self.decoder_user).pw_uid
        with contextlib.suppress(KeyError):
            return pwd.getpwnam(_DECODER_ACCOUNT).pw_uid
        return _SPARE_UID


def _text_of(path: Path) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status, data = os.fstat(file.fileno()), file.read(_MOST_BYTES + 1) or b""
    if not stat.S_ISREG(status.st_mode) or len(data) > _MOST_BYTES:
        raise ValueError(f"it is no plain file of at most {_MOST_BYTES >> 10} KB")
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise TausampleError(
            f"Others than root may write to {path}.", f"Run chown root {path}; chmod go-w {path}."
        )
    return user_text.decode(data, path, "policy file")


def _parse(text: str) -> Policy:
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error
    for name in settings.keys() - set(Policy.__struct_fields__):
        near = difflib.get_close_matches(name, Policy.__struct_fields__, 1)
        raise ValueError(f"{name} is no setting" + "".join(f" (is {n} meant?)" for n in near))
    policy = msgspec.convert(settings, Policy)
    try:
        policy.group_ids()
        if not 0 < policy.decoder_id() < (1 << 32) - 1:
            raise ValueError("decoder_user must be an account without privilege")
    except KeyError as error:
        raise ValueError(f"there is no group or user {error.args[0].split(': ')[-1]}") from None
    return policy


def read(given: Path | None) -> Policy:
    """Returns the policy in a file. Only the file at the default path may be missing."""
    path = given or DEFAULT_PATH
    try:
        return _parse(_text_of(path)) if given or os.path.lexists(path) else Policy()
    except (OSError, ValueError, RecursionError) as error:
        cause = str(getattr(error, "strerror", None) or error).replace("`$.", "`")
        raise TausampleError(
            f"Cannot use {path}: {cause}.", "`tausample daemon --help` lists the settings."
        ) from error
