"""--spool: the collector's file stays on the node, and a copy replaces a stub in the recording."""

import contextlib
import itertools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tausample.errors import TausampleError
from tausample.recording import schema, trace_file
from tausample.recording.writer import Writer, replace_file
from tausample.sampler.user import as_calling_user

_BLOCK_BYTES = 1 << 20


class Spool:
    def __init__(
        self, folder: Path, destination: Path, header: schema.Header, traces: bool
    ) -> None:
        try:
            with as_calling_user():
                folder.mkdir(parents=True, exist_ok=True)
                own = Path(tempfile.mkdtemp(prefix="tausample-", dir=folder)).absolute()
        except OSError as error:
            raise TausampleError(
                f"Cannot write to the spool {folder}: {error.strerror}.",
                "Give --spool a folder on the node that you may write to.",
            ) from error
        self.path, self._destination = own / destination.name, destination
        files = [self.path, *[trace_file.path_beside(self.path)] * traces]
        target = destination.parent if traces else destination
        copying = shlex.join(["cp", *map(str, files), str(target.absolute())])
        self._cure = f"On {header.host}, run: {copying}"
        note = f"{destination.name} is still in its spool, and copied at the end. If that is past: "
        with contextlib.closing(Writer(destination, header, as_calling_user)) as stub:
            stub.write_status(schema.Status(notes=[note + self._cure]))

    def copy(self, unwritten: Iterable[bytes] = ()) -> None:
        """With what a full spool had no room for."""
        with as_calling_user(), self.path.open("rb") as file:
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            replace_file(self._destination, itertools.chain(blocks, unwritten))
        if (trace := trace_file.path_beside(self.path)).exists():
            self._copy_new_part(trace, trace_file.path_beside(self._destination))

    def _copy_new_part(self, trace: Path, copy: Path) -> None:
        """A trace only grows, and is readable up to any cut."""
        with as_calling_user(), trace.open("rb") as source, copy.open("ab") as file:
            source.seek(file.tell())
            shutil.copyfileobj(source, file, _BLOCK_BYTES)
            file.flush()
            os.fsync(file.fileno())

    def deliver(self) -> None:
        """The original goes only once its copy is on the disk."""
        try:
            self.copy()
        except OSError as error:
            raise TausampleError(
                f"Cannot copy the spool to {os.path.dirname(self._destination)}: {error.strerror}. "
                f"Nothing is lost: {self.path.parent} is a recording itself.",
                self._cure,
            ) from error
        self.remove()

    def remove(self) -> None:
        with as_calling_user():
            shutil.rmtree(self.path.parent, ignore_errors=True)
