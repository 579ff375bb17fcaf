"""Reads the text files that users write: select files, tau.conf, layouts and BCC programs."""

import os
from collections.abc import Iterator
from pathlib import Path

from tausample.errors import TausampleError
from tausample.sampler.system.user import as_calling_user
from tausample.text import user_text

MAX_BYTES = 4 << 20
_LONGEST_LINE = 8192


def _read_bytes(path: Path, what: str) -> bytes:
    try:
        with as_calling_user():
            # A FIFO that nobody writes to would block an ordinary open.
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        with open(fd, "rb") as file:
            os.set_blocking(fd, True)
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TausampleError(
            f"Cannot read the {what} {path}: {error.strerror}.", "Check its name and permissions."
        ) from error
    if len(data) > MAX_BYTES:
        raise TausampleError(
            f"{path} is no {what}: it is over {MAX_BYTES >> 20} MB.", "Check its name."
        )
    return data


def read_text(path: Path, what: str) -> str:
    """Returns a file's text, with "\\n" for every line end. Errors call the file a `what`."""
    return user_text.decode(_read_bytes(path, what), path, what)


def numbered_lines(path: Path, what: str, most: int) -> Iterator[tuple[int, str]]:
    """Yields a file's stripped lines with their numbers, except blank lines and # comments."""
    lines = enumerate(map(str.strip, read_text(path, what).split("\n")), 1)
    found = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if len(found) > most:
        raise TausampleError(
            f"{path} has over {most:,} lines, the limit for a {what}.", "Shorten it."
        )
    for number, line in found:
        if len(line) > _LONGEST_LINE:
            raise TausampleError(
                f"{path}:{number}: this line has over {_LONGEST_LINE:,} characters.", "Shorten it."
            )
        yield number, line
