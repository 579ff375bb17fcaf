"""Finds the files of a TAU profile, and opens them."""

import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from tausample.errors import TausampleError

ThreadId = tuple[int, int, int]  # node, context and thread

_THREAD_ID = r"\.([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})(?:\.gz)?"
_MERGED = ("tauprofile.xml", "tauprofile.xml.gz")
_BYTES_TO_SNIFF = 4096


class Found(NamedTuple):
    """The files of one TAU profile: a merged file, or a folder of thread files for each metric.

    `passed_over` names the other kinds of profile in the same folder, which are not read.
    """

    merged: Path | None
    folders: list[dict[ThreadId, Path]]
    passed_over: list[str]

    @property
    def paths(self) -> list[Path]:
        return [self.merged] if self.merged else [p for f in self.folders for p in f.values()]


def malformed(path: Path, line: int, problem: str) -> TausampleError:
    """Returns the error for a problem at one line of a profile file."""
    return TausampleError(
        f"{path}, line {line}: {problem}.",
        "If the file was cut or changed, copy it again from where TAU wrote it.",
    )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Opens a profile file as text, unpacking it if need be. Failures become TausampleError."""
    try:
        if not path.is_file():  # a pipe would never end
            raise TausampleError(f"{path} is not a file.", "Move it out of the folder.")
        with path.open("rb") as file:
            opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as text:
            yield text
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TausampleError(f"Cannot unpack {path}: {error}.", "Copy it again.") from error
    except OSError as error:
        raise TausampleError(f"Cannot read {path}: {error.strerror}.") from error


def _thread_id(name: str, stem: str = "profile") -> ThreadId | None:
    match = re.fullmatch(stem + _THREAD_ID, name)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


def _threads_in(folder: Path) -> dict[ThreadId, Path]:
    """Returns each thread's file. A plain file is preferred to its gzipped copy."""
    ids = ((_thread_id(name), name) for name in sorted(os.listdir(folder), reverse=True))
    return dict(sorted({thread_id: folder / name for thread_id, name in ids if thread_id}.items()))


def _in_folder(folder: Path) -> Found | None:
    if any(folder.glob("*.tsr")):
        return None
    threads = _threads_in(folder)
    metrics = [found for each in sorted(folder.glob("MULTI__*/")) if (found := _threads_in(each))]
    merged = next((folder / name for name in _MERGED if (folder / name).exists()), None)
    kinds = {"profile.*": threads, "MULTI__*": metrics, "tauprofile.xml": merged}
    others = [name for name, found in kinds.items() if found][1:]
    if threads or metrics:
        return Found(None, [threads] if threads else metrics, others)
    return Found(merged, [], []) if merged else None


def _as_file(path: Path) -> Found | None:
    with opened(path) as file:
        start = file.read(_BYTES_TO_SNIFF)
    if _thread_id(path.name) or re.match(r"\s*\d+\s+templated_functions", start):
        return Found(None, [{_thread_id(path.name, ".*") or (0, 0, 0): path}], [])
    is_merged = path.name.endswith((".xml", ".xml.gz")) or "<profile_xml" in start
    return Found(path, [], []) if is_merged else None


def find(source: Path) -> Found | None:
    """Returns the TAU profile at `source`, which is a folder or a file; None if there is none."""
    try:
        if source.is_dir():
            return _in_folder(source)
        return _as_file(source) if source.is_file() and source.suffix != ".tsr" else None
    except OSError as error:
        if error.filename == str(source):
            return None  # the reader of recordings reports that, with a hint
        raise TausampleError(f"Cannot read {error.filename}: {error.strerror}.") from error
