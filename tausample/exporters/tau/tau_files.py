"""Tells our TAU profiles from those that TAU wrote, which are never replaced."""

import re
from pathlib import Path

from tausample.catalog.tau_marks import OUR_MARK
from tausample.errors import TausampleError

MERGED_MARK = f"<!-- {OUR_MARK} -->"
_PROFILE_FILE = re.compile(r"profile\.\d+\.\d+\.\d+")


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<name>{OUR_MARK}</name>".encode() in file.readline() + file.readline()


def is_taus_own(path: Path) -> bool:
    """Whether a file is a TAU profile in either format, and not our export."""
    if not path.is_file() or str(path).startswith(("/dev/", "/proc/")):
        return False
    with path.open("rb") as file:
        start = file.read(200)
    if start.startswith(b"\x1f\x8b"):
        return bool(re.search(r"(tauprofile\.xml|profile(\.\d+){3})\.gz$", path.name))
    if start.startswith(b"<profile_xml>"):
        return MERGED_MARK.encode() not in start
    return bool(re.match(rb"\d+ templated_functions", start)) and not _is_ours(path)


def as_word(metric: str) -> str:
    """Returns a metric's name in a form that is fit for a heading or a file name."""
    return re.sub(r'[\s\0/\\?%*:|"<>=]', "_", metric)


def folder_of(metric: str) -> str:
    """Returns the folder for a metric's files, which is used if there are several metrics."""
    return f"MULTI__{as_word(metric)}"


def earlier_export(folder: Path) -> list[Path]:
    """Returns the profile files in a folder. Raises TausampleError if any is TAU's own."""
    present = [*folder.iterdir(), *folder.glob("MULTI__*/*")]
    found = [path for path in present if _PROFILE_FILE.fullmatch(path.name)]
    if not all(map(_is_ours, found)):
        raise TausampleError(
            f"{folder} holds TAU profiles that tausample did not write.", "Give -o a new folder."
        )
    return found
