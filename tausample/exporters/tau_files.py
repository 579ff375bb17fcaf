"""Tells our TAU profiles from those that TAU wrote, which are never replaced."""

import re
from pathlib import Path

from tausample.errors import TausampleError

OUR_MARK = "tausample Export"
_PROFILE_FILE = re.compile(r"profile\.\d+\.\d+\.\d+")


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<name>{OUR_MARK}</name>".encode() in file.readline() + file.readline()


def as_word(metric: str) -> str:
    return re.sub(r'[\s/\\?%*:|"<>=]', "_", metric)


def folder_of(metric: str) -> str:
    """Where each metric's files go, if there are several."""
    return f"MULTI__{as_word(metric)}"


def earlier_export(folder: Path) -> list[Path]:
    present = [*folder.iterdir(), *folder.glob("MULTI__*/*")]
    found = [path for path in present if _PROFILE_FILE.fullmatch(path.name)]
    if not all(map(_is_ours, found)):
        raise TausampleError(
            f"{folder} holds TAU profiles that tausample did not write.", "Give -o a new folder."
        )
    return found
