"""Writes an export so that a failure leaves nothing half made."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tausample.errors import TausampleError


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


@contextlib.contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    """`-` is standard output."""
    if str(path) == "-":
        yield sys.stdout
        return
    with explained(path):
        if path.exists() and (not path.is_file() or str(path).startswith(("/dev/", "/proc/"))):
            with path.open("a", encoding="utf-8") as stream:
                yield stream
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with draft.open("x", encoding="utf-8") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
