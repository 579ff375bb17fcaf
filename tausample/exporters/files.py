"""Opens the files of an export, so that a failure leaves none half written."""

import contextlib
import io
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from tausample.errors import TausampleError
from tausample.exporters.readers import EVERYBODY, Readers
from tausample.exporters.tau import tau_files
from tausample.linux import private_files


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error with a hint. A closed pipe is passed on."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TausampleError(
            f"Cannot write {path}: {error.strerror}.", "Give -o a place that you may write to."
        ) from error


def spare_measurements(path: Path) -> None:
    """Raises an error if `path` is a file of a recording, or a profile that TAU wrote."""
    with explained(path):
        # .tst is a common suffix, so such a file counts only beside its collector's .tsr file.
        is_trace = path.suffix == ".tst" and path.with_suffix(".tsr").exists()
        is_recorded = path.suffix == ".tsr" or is_trace
        if is_recorded or tau_files.is_taus_own(path):
            what = "a recording's file" if is_recorded else "a profile that TAU wrote"
            raise TausampleError(
                f"{path} is {what}, which is never overwritten.", "Give -o another name."
            )


def _restrict_stream(stream: BinaryIO, readers: Readers) -> None:
    """Closes a stream to all but `readers`, if it leads to a file and not a pipe or terminal."""
    if not readers.is_everybody and stat.S_ISREG((found := os.fstat(stream.fileno())).st_mode):
        readers.restrict(stream.fileno(), found.st_mode)


def _create_draft(draft: Path, target: Path, readers: Readers) -> BinaryIO:
    """Creates the temporary file that will replace `target`, with its final permissions.

    It is never more readable than that, since whoever opened it early could go on reading.
    """
    if readers.is_everybody and not target.exists():
        return draft.open("xb")
    file = private_files.create(draft)
    try:
        if readers.is_everybody:
            private_files.copy_access(target.stat(), file.fileno())
        elif target.exists():
            old = target.stat()
            with contextlib.suppress(OSError):
                os.fchown(file.fileno(), -1, old.st_gid)
            has_its_group = os.fstat(file.fileno()).st_gid == old.st_gid
            readers.restrict(file.fileno(), old.st_mode if has_its_group else old.st_mode & 0o700)
        else:
            os.umask(umask := os.umask(0o077))
            readers.restrict(file.fileno(), 0o666 & ~umask)
    except OSError:
        file.close()
        raise
    return file


@contextlib.contextmanager
def binary_file(path: Path, readers: Readers = EVERYBODY) -> Iterator[BinaryIO]:
    """Opens an output that replaces `path` once it is complete. `-` is standard output.

    Only `readers` and its owner will be able to read the file.
    """
    if str(path) == "-":
        with explained(path):
            _restrict_stream(sys.stdout.buffer, readers)
        yield sys.stdout.buffer
        return
    with explained(path):
        if path.exists() and (not path.is_file() or str(path).startswith(("/dev/", "/proc/"))):
            with path.open("ab") as stream:
                _restrict_stream(stream, readers)
                yield stream
            return
        target = path.resolve()
        draft = target.with_name(f".tausample.{os.urandom(8).hex()}")
        try:
            with _create_draft(draft, target, readers) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def text_file(path: Path, readers: Readers = EVERYBODY) -> Iterator[TextIO]:
    """Like `binary_file`, for text in UTF-8."""
    with binary_file(path, readers) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a temporary folder to fill, which is then renamed to `path`."""
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tausample.") as private:
            (draft := Path(private, "draft")).mkdir()
            yield draft
            draft.rename(path)
