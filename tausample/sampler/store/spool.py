"""--spool: the collector's file stays on the node, and a copy replaces a stub in the recording."""

import contextlib
import itertools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tausample.catalog.collector import STILL_IN_SPOOL
from tausample.errors import TausampleError
from tausample.linux import private_files
from tausample.recording import copies, schema, trace_file
from tausample.recording.writer import Writer
from tausample.sampler.system.user import as_calling_user


class Spool:
    """A private folder on the node that holds the collector's files until they are delivered."""

    def __init__(
        self, folder: Path, destination: Path, header: schema.Header, traces: bool
    ) -> None:
        try:
            with as_calling_user():
                folder.mkdir(parents=True, exist_ok=True)
                own = Path(tempfile.mkdtemp(prefix="tausample-", dir=folder)).absolute()
                private_files.restrict_folder(own)
        except OSError as error:
            raise TausampleError(
                f"Cannot write to the spool {folder}: {error.strerror}.",
                "Give --spool a folder on the node that you may write to.",
            ) from error
        self.path, self._header, self._traces = own / destination.name, header, traces
        self._destination = destination
        self._write_stub()

    @property
    def _copy_command(self) -> str:
        """The shell command that delivers the files by hand."""
        files = [self.path, trace_file.path_beside(self.path)] if self._traces else [self.path]
        target = self._destination.parent if self._traces else self._destination
        return shlex.join(["cp", *map(str, files), str(target.absolute())])

    def _write_stub(self) -> None:
        note = STILL_IN_SPOOL(
            file=self._destination.name, host=self._header.host, command=self._copy_command
        )
        with contextlib.closing(Writer(self._destination, self._header, as_calling_user)) as stub:
            stub.write_status(schema.Status(notes=[note]))

    @property
    def has_stub(self) -> bool:
        """Whether the stub, or a copy that has replaced it, is still in the recording."""
        with as_calling_user():
            return os.path.exists(self._destination)

    def deliver_to(self, directory: Path) -> None:
        """Leaves a new stub in a recording's folder that has been made again."""
        self._destination = directory / self._destination.name
        if not self.has_stub:
            self._write_stub()

    def make_folder_again(self, makes_parents: bool) -> None:
        with as_calling_user():
            if makes_parents:
                self.path.parent.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                private_files.make_folder(self.path.parent)

    def copy(self, unwritten: Iterable[bytes] = ()) -> None:
        """Copies the files to the recording, adding the `unwritten` that a full spool refused."""
        with as_calling_user(), self.path.open("rb") as file:
            contents = itertools.chain(copies.blocks_of(file), unwritten)
            copies.replace(self._destination, contents).close()
            if (trace := trace_file.path_beside(self.path)).exists():
                self._copy_new_part(trace, trace_file.path_beside(self._destination))

    def _copy_new_part(self, trace: Path, copy: Path) -> None:
        """Appends to the trace's copy. A trace only grows, and is readable wherever it is cut."""
        with contextlib.suppress(FileExistsError):
            private_files.write(copy)
        with trace.open("rb") as source, copy.open("ab") as file:
            file.writelines(copies.blocks_of(source, file.tell()))
            file.flush()
            os.fsync(file.fileno())

    def deliver(self) -> None:
        """Moves the files to the recording. The originals go only once the copies are on disk."""
        try:
            self.copy()
        except OSError as error:
            raise TausampleError(
                f"Cannot copy the spool to {os.path.dirname(self._destination)}: {error.strerror}. "
                f"Nothing is lost: {self.path.parent} is a recording itself.",
                f"On {self._header.host}, run: {self._copy_command}",
            ) from error
        self.remove()

    def remove(self) -> None:
        with as_calling_user():
            shutil.rmtree(self.path.parent, ignore_errors=True)
