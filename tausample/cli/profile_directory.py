"""PROFILEDIR: TAU's profiles, written when a recording ends."""

import os
import tempfile
from pathlib import Path

from tausample.errors import TausampleError
from tausample.exporters.tau import tau_files
from tausample.sampler.system.user import as_calling_user

_HINT = "Set PROFILEDIR to a new folder that you may write to."


def check(folder: Path) -> None:
    """Raises TausampleError before a run if the folder cannot take profiles. It leaves no file."""
    try:
        with as_calling_user():
            existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
            with tempfile.TemporaryFile(dir=existing):
                if existing == folder:
                    tau_files.earlier_export(folder)
    except OSError as error:
        raise TausampleError(
            f"Cannot write to PROFILEDIR, {folder}: {error.strerror}.", _HINT
        ) from error
    except TausampleError as error:
        raise TausampleError(error.cause, _HINT) from error


def write(recording: Path, folder: Path) -> None:
    """Exports a recording to the folder as TAU's profiles."""
    from tausample.exporters.tau import profile_files
    from tausample.loaders.recording.loading import read_measurements
    from tausample.profile import selection

    data = selection.apply(read_measurements(recording), selection.Selection())
    try:
        with as_calling_user():
            profile_files.export(data, folder)
    except TausampleError as error:
        hint = "`tausample export --format tau` can write them elsewhere."
        raise TausampleError(f"PROFILEDIR got no profiles. {error.cause}", hint) from error
