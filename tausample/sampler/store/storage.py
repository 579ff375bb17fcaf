"""Where a collector's files lie, and what happens when they are deleted or have no room."""

import contextlib
import dataclasses
import time
from pathlib import Path

from tausample.catalog.collector import END_NOT_WRITTEN
from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.recording.trace_writer import TraceWriter
from tausample.recording.writer import Writer
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.store.recording_folder import RecordingFolder
from tausample.sampler.store.spool import Spool
from tausample.sampler.store.tracing import Tracing
from tausample.sampler.system.user import as_calling_user

# A file that came back at once could make the `rm -r` that is deleting its folder fail.
_SECONDS_BEFORE_RESTORING = 2.0
# Samples would be lost while a larger trace is copied, so that waits for the end.
_MOST_TRACE_BYTES_COPIED = 64 << 20


class Storage:
    """Owns the collector's file, and keeps it in the recording through deletions and full disks."""

    def __init__(
        self,
        *,
        options: Options,
        path: Path,
        header: schema.Header,
        status: schema.Status,
        say: Messages,
    ) -> None:
        self._status, self._say, self._has_told_of_disk = status, say, False
        self._spool = Spool(options.spool, path, header, options.traces) if options.spool else None
        self.writer = Writer(self._spool.path if self._spool else path, header, as_calling_user)
        self._folder, self._is_joined = RecordingFolder(path), header.joined
        self._trace: TraceWriter | None = None
        self._missing_since: float | None = None
        self._expects_nodes = self._was_deleted = False

    @property
    def directory(self) -> Path:
        """The recording's folder. It changes if it is deleted and cannot get its name back."""
        return self._folder.path

    def look_after(self, trace: Tracing | None) -> None:
        """Restores deleted files and deals with a full disk. Call it after each slice."""
        self._trace = trace.writer if trace else None
        if self._expects_nodes:
            self._folder.hold_other_files()
        if self._status.ended:
            with contextlib.suppress(TausampleError):  # it is tried again at the close
                self._restore_for_good()
        elif not self._missing_writers(is_final=False):
            self._missing_since = None
        elif self._missing_since is None:
            self._missing_since = time.monotonic()
        elif time.monotonic() > self._missing_since + _SECONDS_BEFORE_RESTORING:
            self._missing_since = None
            with contextlib.suppress(OSError):
                self._restore(is_final=False)
        self.make_room(trace)

    def expect_nodes(self) -> None:
        """Readies the folder when a launcher starts: other nodes need it and its job files."""
        self._expects_nodes = not self._is_joined
        with contextlib.suppress(OSError):
            self._restore(is_final=False)

    def _missing_writers(self, is_final: bool) -> list[Writer | TraceWriter]:
        writers: list[Writer | TraceWriter] = [self.writer]
        if self._trace and (is_final or self._trace.status.bytes <= _MOST_TRACE_BYTES_COPIED):
            writers.append(self._trace)
        return [each for each in writers if not each.is_in_place]

    def _restore(self, is_final: bool) -> None:
        """Writes again what has been deleted.

        The folders above are made only at the end, since the program may mean to make them itself.
        """
        missing, before = self._missing_writers(is_final), self.directory
        if self._spool and missing:
            self._spool.make_folder_again(makes_parents=is_final)
            for each in missing:
                each.write_again(each.path)
        if not self._spool.has_stub if self._spool else missing:
            self._folder.make_again(makes_parents=is_final)
            self._move_into_folder(missing, before)

    def _move_into_folder(self, missing: list[Writer | TraceWriter], before: Path) -> None:
        if self._spool:
            self._spool.deliver_to(self.directory)
        else:
            for each in missing:
                each.write_again(self.directory / each.path.name)
        if self.directory != before:
            self._say.say(
                f"warning: {before} was deleted during the run, and that name cannot be used "
                f"again. The recording is in {self.directory}."
            )
        elif not (self._was_deleted or self._is_joined):
            self._say.say(f"{before} was deleted during the run, and has been written again.")
        self._was_deleted = True

    def _restore_for_good(self) -> None:
        """Writes again what has been deleted, in a temporary folder if there is no other way."""
        before = self.directory
        try:
            self._restore(is_final=True)
        except OSError as error:
            try:
                self._folder.make_temporary()
                self._move_into_folder([self.writer, *filter(None, [self._trace])], before)
            except OSError:
                raise TausampleError(
                    f"{before} was deleted during the run, and cannot be written again: "
                    f"{error.strerror}.",
                    "Give -o a place that the program leaves alone.",
                ) from error
        if self._was_deleted:
            self._folder.write_other_files_again()

    def make_room(self, trace: Tracing | None) -> None:
        """If the disk is full, cuts the trace back, as the profile matters more, or else warns."""
        writer, status = self.writer, self._status
        if writer.failure and trace and (traced := trace.give_way(str(writer.failure.strerror))):
            status.trace = dataclasses.asdict(traced)
            writer.write_status(status)
        if writer.failure and not (self._has_told_of_disk or status.ended):
            self._has_told_of_disk = True
            self._say.say(
                f"warning: cannot write to {writer.path}: {writer.failure.strerror}. "
                "Recording goes on in memory; nothing is lost if room is made in time."
            )

    @property
    def is_out_of_room(self) -> bool:
        return self.writer.is_too_far_behind

    def copy_spool(self) -> bool:
        """Copies the spool to the recording in case we are killed, and returns whether it did.

        A failure is reported only at the last copy.
        """
        with contextlib.suppress(TausampleError):
            self._restore_for_good()
        if self._spool:
            with contextlib.suppress(OSError):
                self._spool.copy(self.writer.unwritten)
                return True
        return False

    def empty_spool(self) -> None:
        spool, self._spool = self._spool, None
        if spool:
            spool.deliver()

    def _settle_unwritten(self, trace: Tracing | None, duration: int) -> None:
        """Makes a last attempt to write what is waiting in memory, or records that it is lost."""
        writer, status = self.writer, self._status
        writer.catch_up()
        self.make_room(trace)
        if not writer.failure:
            return
        if self.copy_spool() and self._spool:
            writer.give_up(None)
            self._spool.remove()
            self._spool = None
            return
        note = END_NOT_WRITTEN(
            folder=writer.path.parent, error=writer.failure.strerror, seconds=duration / 1e9
        )
        status.notes.insert(0, note)
        status.counters.pop("cpu_time", None)  # it is of the whole run, which the file lacks
        writer.give_up(status)

    def close(self, trace: Tracing | None, duration: int) -> None:
        self._restore_for_good()
        self._settle_unwritten(trace, duration)
        self.writer.close()
        if trace:
            trace.close()
        self.empty_spool()
