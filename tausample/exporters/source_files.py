"""Finds and reads the program's source files, for the source view and the page."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tausample.text.python_paths import is_made_up

_LARGEST_FILE = 64 << 20


def find(file: str, directories: Sequence[Path]) -> Path | None:
    """Returns where a source file is, or None.

    The user's `directories` come first, each with the longest tail of the path that is there.
    """
    if is_made_up(file):
        return None
    parts = Path(file).parts[1:] if os.path.isabs(file) else Path(file).parts
    moved = [Path(folder, *parts[at:]) for at in range(len(parts)) for folder in directories]
    found = (path for path in [*moved, Path(file)] if os.path.isfile(path))
    return next((path for path in found if path.stat().st_size <= _LARGEST_FILE), None)


def _lines_of(path: Path) -> list[str]:
    """Returns a file's lines as compilers count them: a form feed ends no line.

    A byte that is not UTF-8, as in an old comment, is shown as a replacement character.
    """
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    return re.split(r"\r\n|\n|\r", text.rstrip("\r\n"))


def text_of(file: str, path: Path | None, built: float, is_python: bool) -> tuple[list[str], str]:
    """Returns the lines of `file`, which was found at `path`, and a remark about them.

    `built` is when the binary was written, or for Python when the run began, in seconds since the
    epoch.
    """
    if is_python and is_made_up(file):
        return [], "This code was not read from a file."
    if path is None:
        return [], "The source is not here; --source-dir says where it is."
    try:
        is_newer = path == Path(file) and path.stat().st_mtime > built
        remark = f"It is newer than the {'run' if is_python else 'binary'}; lines may be off."
        remark = remark if is_newer else ""
        return _lines_of(path), remark
    except OSError as error:
        return [], f"The source cannot be read: {error.strerror}."
