"""One directory for the recordings that a job's nodes make, each on its own.

A node leaves a hidden claim, with the job's number and its host, before it writes anything else.
So a directory that holds files but no claim for this job is some other recording.
"""

import contextlib
import itertools
import os
import socket
from pathlib import Path

from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.sampler.groups import NO_PID
from tausample.sampler.output import safe_name
from tausample.sampler.user import as_calling_user, calling_user

_CLAIM = ".job-"


def _host() -> str:
    return safe_name(socket.gethostname())


def _jobs_among(names: list[str]) -> set[str]:
    return {name.partition("@")[0] for name in names if name.startswith(_CLAIM)}


def _claim(path: Path, job: int) -> bool:
    ours, user = f"{_CLAIM}{job}", calling_user()
    try:
        path.mkdir()
    except FileExistsError:
        if not path.is_dir() or path.stat().st_uid != (user.uid if user else os.geteuid()):
            return False
    if (names := os.listdir(path)) and _jobs_among(names) != {ours}:
        return False
    claim = path / f"{ours}@{_host()}"
    try:
        claim.touch(exist_ok=False)
    except FileExistsError:
        return False
    if _jobs_among(os.listdir(path)) != {ours}:  # another job found it empty too
        claim.unlink()
        return False
    return True


def join(requested: Path | None, job: int) -> Path:
    numbered = (f"job-{job}-{number}" for number in itertools.count(2))
    defaults = (Path(f"{name}.tausample") for name in itertools.chain([f"job-{job}"], numbered))
    for path in [requested] if requested else defaults:
        try:
            with as_calling_user():
                if _claim(path, job):
                    return path
        except OSError as error:
            raise TausampleError(
                f"Cannot create {path}: {error.strerror}.",
                "Give -o a new name inside a directory that you may write to.",
            ) from error
    raise TausampleError(
        f"{requested} already exists, and is never overwritten: only the other nodes of the job "
        "that it is of may add to it.",
        "Give -o a new name, or remove it.",
    )


def leave(directory: Path) -> None:
    """Removes what this node has made."""
    with contextlib.suppress(OSError), as_calling_user():
        (directory / f"{_host()}-{NO_PID}{schema.SUFFIX}").unlink(missing_ok=True)
        for claim in directory.glob(f"{_CLAIM}*@{_host()}"):
            claim.unlink()
        directory.rmdir()
