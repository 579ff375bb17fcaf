"""Writes an export so that a failure leaves nothing half made."""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from tausample.errors import TausampleError
from tausample.exporters import tau_files


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TausampleError(
            f"Cannot write {path}: {error.strerror}.", "Give -o a place that you may write to."
        ) from error


def spare_measurements(path: Path) -> None:
    """Refuses to let an output replace what only another run could bring back."""
    with explained(path):
        # .tst is a common suffix, so that one is spared only beside its collector's file.
        is_trace = path.suffix == ".tst" and path.with_suffix(".tsr").exists()
        is_recorded = path.suffix == ".tsr" or is_trace
        if is_recorded or tau_files.is_taus_own(path):
            what = "a recording's file" if is_recorded else "a profile that TAU wrote"
            raise TausampleError(
                f"{path} is {what}, which is never overwritten.", "Give -o another name."
            )


@contextlib.contextmanager
def binary_file(path: Path) -> Iterator[BinaryIO]:
    """`-` is standard output."""
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    with explained(path):
        if path.exists() and (not path.is_file() or str(path).startswith(("/dev/", "/proc/"))):
            with path.open("ab") as stream:
                yield stream
            return
        target = path.resolve()
        draft = target.with_name(f".tausample.{os.urandom(8).hex()}")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    with binary_file(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which then takes the name `path`."""
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tausample.") as private:
            (draft := Path(private, "draft")).mkdir()
            yield draft
            draft.rename(path)
