"""Prints the tool's own messages to standard error. A failure to write them stops nothing."""

import contextlib
import errno
import importlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tausample.errors import TausampleError
from tausample.text.printable import printable

if TYPE_CHECKING:
    from tausample.cli.output.result_worker import ResultWorker

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 15.0
_HINTS: dict[int | None, str] = {
    errno.EMFILE: " Raise the limit (ulimit -n).",
    errno.ENOSPC: " Free some, or write elsewhere.",
}


def terminal_width() -> int | None:
    """Returns the width of the terminal on standard output; None in a pipe."""
    if not (sys.stdout and sys.stdout.isatty()):
        return None
    columns = os.environ.get("COLUMNS", "")
    return max(int(columns) if columns.isdecimal() else os.get_terminal_size().columns or 80, 40)


class Console:
    """Writes messages, progress, errors and the run summary to standard error."""

    def __init__(self) -> None:
        self._is_showing_progress = False
        self._next_line_at = 2 * _QUIET_SECONDS
        self._worker: ResultWorker | None = None

    def write(self, text: str) -> None:
        clear = "\r\x1b[K" if self._is_showing_progress else ""
        self._is_showing_progress = False
        with contextlib.suppress(AttributeError):
            try:
                sys.stderr.write(clear + text)
                sys.stderr.flush()
            except OSError:
                # Python would try the text again as it exits, and change the status to 120.
                sys.stderr = io.StringIO()

    def say(self, text: str) -> None:
        self.write(f"tausample: {printable(text)}\n")

    def progress(self, step: str, seconds: float) -> None:
        if seconds >= _QUIET_SECONDS and os.isatty(2):
            self.write(f"tausample: {step} ({seconds:.0f} s)")
            self._is_showing_progress = True
        elif seconds >= self._next_line_at:
            self.say(step)
            self._next_line_at = seconds + _SECONDS_BETWEEN_LINES

    def failure(self, error: BaseException) -> None:
        if os.environ.get("TAUSAMPLE_DEBUG"):
            import traceback

            self.write("".join(traceback.format_exception(error)))
        if isinstance(error, TausampleError):
            self.say(f"error: {error}")
        elif isinstance(error, OSError):
            path = f"{error.filename}: " if error.filename else ""
            self.say(f"error: {path}{error.strerror or error}.{_HINTS.get(error.errno, '')}")
        else:
            self.say(f"internal error: {error!r}. TAUSAMPLE_DEBUG=1 shows where; please report it.")

    def write_profiles(self, recording: Path, profile_directory: Path) -> None:
        from tausample.cli.profile_directory import write

        write(recording, profile_directory)

    def prepare_to_conclude(self) -> None:
        """Imports what the run summary needs, for a caller that has time to spare."""
        importlib.import_module("tausample.cli.output.run_summary")
        importlib.import_module("tausample.loaders.summary.summary")
        importlib.import_module("tausample.cli.output.result_worker")

    @contextlib.contextmanager
    def analysing(self, run_seconds: float) -> Iterator[None]:
        """Within this block, `conclude` also gives findings, if the run is worth the wait."""
        from tausample.cli.output import result_worker

        if run_seconds >= result_worker.LEAST_SECONDS:
            with contextlib.suppress(OSError):
                self._worker = result_worker.ResultWorker(run_seconds)
        try:
            yield
        finally:
            worker, self._worker = self._worker, None
            if worker:
                worker.close()

    def conclude(self, recording: Path, profile_directory: Path | None) -> None:
        """Prints the run summary, and writes TAU's profiles if a folder is given for them."""
        from tausample.cli.output import run_summary
        from tausample.loaders.summary.summary import summarize

        if self._worker:
            self._worker.ask(recording)
        summary = summarize(recording)
        results = self._worker.answer() if self._worker else None
        self.write(run_summary.after_recording(summary, results))
        if profile_directory:
            try:
                self.write_profiles(recording, profile_directory)
            except TausampleError as error:
                self.failure(error)
            else:
                self.say(f"wrote TAU profiles to {profile_directory}")
