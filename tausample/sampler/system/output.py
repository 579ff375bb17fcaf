"""Makes the recording's directory, and removes it if no recording comes of it."""

import contextlib
import itertools
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path

from tausample.errors import TausampleError
from tausample.linux import private_files
from tausample.sampler.system.user import as_calling_user


def safe_name(text: str) -> str:
    """Returns a form of `text` that is fit for a file's name."""
    return re.sub(r"[^\w.+-]", "_", text[:64], flags=re.ASCII).lstrip(".-") or "program"


def create(
    requested: Path | None, program: str, make: Callable[[Path], None] = private_files.make_folder
) -> Path:
    """Makes the recording's directory: `requested`, or else the first free name after `program`.

    `make` makes one directory, and raises FileExistsError for a name that is taken.
    """
    stem = safe_name(os.path.basename(program))
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    defaults = (Path(f"{name}.tausample") for name in itertools.chain([stem], numbered))
    for path in [requested] if requested else defaults:
        try:
            with as_calling_user():
                make(path)
            return path
        except FileExistsError:
            continue
        except OSError as error:
            raise TausampleError(
                f"Cannot create {path}: {error.strerror}.",
                "Give -o a new name inside a directory that you may write to.",
            ) from error
    raise TausampleError(
        f"{requested} already exists, and is never overwritten.",
        "Give -o a new name, or remove it.",
    )


def file_name(pid: int) -> str:
    """Returns the name of this node's file in a recording that starts from the process `pid`."""
    return f"{safe_name(socket.gethostname())}-{pid}.tsr"


def discard(directory: Path, files: str = "*.tsr") -> None:
    """Removes a failed recording's files, and its directory unless that holds anything else."""
    from tausample.recording import trace_file  # and numpy, which a rank's start can do without

    with contextlib.suppress(OSError), as_calling_user():
        for file in directory.glob(files):
            file.unlink()
            trace_file.path_beside(file).unlink(missing_ok=True)
        directory.rmdir()
