"""Reads the small text files that users write, however their editors saved them."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path

from tausample.errors import TausampleError
from tausample.sampler.user import as_calling_user

MAX_BYTES = 4 << 20
_LONGEST_LINE = 8192
# What pasting from a web page or a word processor brings along.
_PLAIN = str.maketrans("\t\u00a0\u202f\u201c\u201d", '   ""', "\ufeff\u200b\x1a")


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if data[1:2] == b"\0" and data[:1] != b"\0":
        return data.decode("utf-16-le", "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_text(path: Path, what: str) -> str:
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
    text = _decoded(data)
    if len(data) > MAX_BYTES or "\0" in text:
        raise TausampleError(
            f"{path} is no {what}: it is not text, or is over {MAX_BYTES >> 20} MB.",
            "Check its name.",
        )
    return text.translate(_PLAIN).replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(path: Path, what: str, most: int) -> Iterator[tuple[int, str]]:
    """Stripped, and without the blank ones and those that begin with #."""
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
