"""Where a collector's file lies, and what gives way when there is no room for it."""

import contextlib
import dataclasses
from pathlib import Path

from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.options import Messages, Options
from tausample.sampler.spool import Spool
from tausample.sampler.tracing import Tracing
from tausample.sampler.user import as_calling_user


class Storage:
    def __init__(
        self,
        options: Options,
        path: Path,
        header: schema.Header,
        status: schema.Status,
        say: Messages,
    ) -> None:
        self._status, self._say, self._has_told_of_disk = status, say, False
        self._spool = Spool(options.spool, path, header, options.traces) if options.spool else None
        self.writer = Writer(self._spool.path if self._spool else path, header, as_calling_user)

    def make_room(self, trace: Tracing | None) -> None:
        """When the disk is full, the profile goes before the trace."""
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
        """In case we are killed. A failure shows at the last copy."""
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
        status.notes.insert(
            0,
            f"Cannot write to {writer.path.parent}: {writer.failure.strerror}. The recording lacks "
            f"the end of its {duration / 1e9:.1f} s; the program went on. "
            "Make room, or give -o or --spool another place.",
        )
        status.counters.pop("cpu_time", None)  # of the whole run
        writer.give_up(status)

    def close(self, trace: Tracing | None, duration: int) -> None:
        self._settle_unwritten(trace, duration)
        self.writer.close()
        if trace:
            trace.close()
        self.empty_spool()
