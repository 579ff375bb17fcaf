"""Makes a recording's folder again after the program has deleted it, as `git clean` does."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tausample.linux import private_files
from tausample.recording import copies, schema, trace_file
from tausample.sampler.cluster.node_registry import NodeRegistry
from tausample.sampler.store import job_output
from tausample.sampler.system import descriptors
from tausample.sampler.system.user import as_calling_user


def _job_files(folder: Path) -> list[Path]:
    """Returns the hidden files by which the collectors of one job know their folder."""
    return [*NodeRegistry(folder).lasting_files(), *job_output.claims_in(folder)]


def _job_key(path: Path) -> str:
    """Returns a job file's name without the host, which a node's claim has after the job."""
    return path.name.partition("@")[0]


class RecordingFolder:
    """The folder of a recording, and what it takes to make the folder again.

    `own_file` is the collector's file. Its folder must exist.
    """

    def __init__(self, own_file: Path) -> None:
        self.path, self._own_name = own_file.parent, own_file.name
        self._first_path, self._working_directory = self.path, Path()
        self._others: dict[str, tuple[int, BinaryIO]] = {}  # by name: the inode, and the open file
        self._job_files: dict[Path, bytes] = {}
        with as_calling_user():
            self._owner = self.path.stat().st_uid
            for path in _job_files(self.path):
                with contextlib.suppress(OSError):
                    self._job_files[path.relative_to(self.path)] = path.read_bytes()
        with contextlib.suppress(OSError):
            self._working_directory = Path.cwd()

    def _may_use(self, folder: Path) -> bool:
        """Returns False if another user or another recording has taken the folder's name."""
        if folder.lstat().st_uid != self._owner or not folder.is_dir():
            return False
        recorded = {path.name for path in folder.glob(f"*{schema.SUFFIX}")}
        theirs = {_job_key(path) for path in _job_files(folder)}
        # The empty ones are named after the job. The launcher environment has one name in all.
        ours = {_job_key(path) for path, contents in self._job_files.items() if not contents}
        return not (recorded or theirs) or self._own_name in recorded or bool(ours & theirs)

    def _names(self) -> Iterator[Path]:
        first = self._first_path
        yield from (self.path, first)
        first = first.resolve() if first.name in ("", "..") else first
        yield from (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))

    def _return_to_working_directory(self, makes_parents: bool) -> None:
        """Enters the working directory anew if it was deleted too, since relative paths need it."""
        try:
            os.getcwd()
        except FileNotFoundError:
            if makes_parents and not self.path.is_absolute():
                self._working_directory.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):
                os.chdir(self._working_directory)

    def make_again(self, makes_parents: bool) -> None:
        """Makes the folder under its old name if that is free, else with a number. Sets `path`."""
        with as_calling_user():
            self._return_to_working_directory(makes_parents)
            if makes_parents:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            for path in self._names():
                try:
                    private_files.make_folder(path)
                except FileExistsError:
                    if not self._may_use(path):
                        continue
                    private_files.restrict_folder(path)
                self.path = path
                break
            # The job's key comes first, so that other nodes never take the folder for another's.
            for name, contents in sorted(self._job_files.items(), key=lambda item: item[1]):
                with contextlib.suppress(FileExistsError):
                    private_files.make_folder((self.path / name).parent)
                if not (self.path / name).exists():
                    copies.replace(self.path / name, [contents]).close()

    def make_temporary(self) -> None:
        """Moves to a temporary folder: the last resort, when none can be made in the old place."""
        with as_calling_user():
            self.path = Path(tempfile.mkdtemp(prefix="tausample-", suffix=".tausample"))
            private_files.restrict_folder(self.path)

    def hold_other_files(self) -> None:
        """Keeps other nodes' files open, because their collectors may end before a deletion."""
        own_stem, suffixes = Path(self._own_name).stem, (schema.SUFFIX, trace_file.SUFFIX)
        with contextlib.suppress(OSError), as_calling_user(), os.scandir(self.path) as entries:
            for entry in entries:
                stem, suffix = os.path.splitext(entry.name)
                inode, old = self._others.get(entry.name, (None, None))
                if suffix not in suffixes or stem == own_stem or inode == entry.inode():
                    continue
                if entry.is_file() and not descriptors.are_scarce():
                    self._others[entry.name] = entry.inode(), Path(entry.path).open("rb")  # noqa: SIM115
                    if old:
                        old.close()

    def write_other_files_again(self) -> None:
        """Restores other nodes' missing files. A running collector later replaces its own."""
        for name, (_, file) in self._others.items():
            with contextlib.suppress(OSError), as_calling_user():
                if not (self.path / name).exists():
                    copies.replace(self.path / name, copies.blocks_of(file)).close()
