"""PROFILEDIR: TAU's profiles, written when a recording ends."""

import os
import tempfile
from pathlib import Path

from tausample.errors import TausampleError
from tausample.exporters import tau_files
from tausample.sampler.user import as_calling_user

_CURE = "Set PROFILEDIR to a new folder that you may write to."


def check(folder: Path) -> None:
    """Before the run, and not after twelve hours of it. It leaves nothing behind."""
    try:
        with as_calling_user():
            existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
            with tempfile.TemporaryFile(dir=existing):
                if existing == folder:
                    tau_files.earlier_export(folder)
    except OSError as error:
        raise TausampleError(
            f"Cannot write to PROFILEDIR, {folder}: {error.strerror}.", _CURE
        ) from error
    except TausampleError as error:
        raise TausampleError(error.cause, _CURE) from error


def write(recording: Path, folder: Path) -> None:
    from tausample.exporters import tau
    from tausample.loaders.recording import read_measurements
    from tausample.profile import selection

    data = selection.apply(read_measurements(recording), selection.Selection())
    try:
        with as_calling_user():
            tau.export(data, folder)
    except TausampleError as error:
        cure = "`tausample export --format tau` can write them elsewhere."
        raise TausampleError(f"PROFILEDIR got no profiles. {error.cause}", cure) from error
