"""One directory for the recordings that a job's nodes make, each on its own.

A node leaves a hidden claim, with the job's number and its host, before it writes anything else.
So a directory that holds files but no claim for this job is some other recording.
"""

import contextlib
import os
import socket
from pathlib import Path

from tausample.linux import private_files
from tausample.sampler.system import output
from tausample.sampler.system.process_groups import NO_PID
from tausample.sampler.system.user import as_calling_user, calling_user

_CLAIM = ".job-"


def _host() -> str:
    return output.safe_name(socket.gethostname())


def _jobs_among(names: list[str]) -> set[str]:
    return {name.partition("@")[0] for name in names if name.startswith(_CLAIM)}


def claims_in(directory: Path) -> list[Path]:
    """Returns one claim for each job that has any in a directory, preferring this node's."""
    claims = sorted(directory.glob(f"{_CLAIM}*"), key=lambda p: p.name.endswith(f"@{_host()}"))
    return list({path.name.partition("@")[0]: path for path in claims}.values())


def _claim(path: Path, job: int) -> bool:
    """Makes or joins the job's directory at `path`. Returns False if the name is taken."""
    ours, user = f"{_CLAIM}{job}", calling_user()
    try:
        private_files.make_folder(path)
    except FileExistsError:
        if not path.is_dir() or path.stat().st_uid != (user.uid if user else os.geteuid()):
            return False
    if (names := os.listdir(path)) and _jobs_among(names) != {ours}:
        return False
    private_files.restrict_folder(path)  # the user may have made it
    claim = path / f"{ours}@{_host()}"
    try:
        private_files.write(claim)
    except FileExistsError:
        return False
    if _jobs_among(os.listdir(path)) != {ours}:  # another job found it empty too
        claim.unlink()
        return False
    return True


def join(requested: Path | None, job: int) -> Path:
    """Returns the directory for a job's recordings, with this node's claim in it."""

    def make(path: Path) -> None:
        if not _claim(path, job):
            raise FileExistsError

    return output.create(requested, f"job-{job}", make)


def leave(directory: Path) -> None:
    """Removes what this node has made."""
    with contextlib.suppress(OSError), as_calling_user():
        (directory / output.file_name(NO_PID)).unlink(missing_ok=True)
        for claim in directory.glob(f"{_CLAIM}*@{_host()}"):
            claim.unlink()
        directory.rmdir()
