"""The tool's own words. They go to standard error, and failing to write them stops nothing."""

import contextlib
import errno
import io
import os
import sys
import traceback
from pathlib import Path

from tausample.errors import TausampleError
from tausample.printable import printable

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 15.0
_CURES: dict[int | None, str] = {
    errno.EMFILE: " Raise the limit (ulimit -n).",
    errno.ENOSPC: " Free some, or write elsewhere.",
}


def terminal_width() -> int | None:
    """Of standard output; None in a pipe."""
    if not (sys.stdout and sys.stdout.isatty()):
        return None
    columns = os.environ.get("COLUMNS", "")
    return max(int(columns) if columns.isdecimal() else os.get_terminal_size().columns or 80, 40)


class Console:
    def __init__(self) -> None:
        self._is_showing_progress = False
        self._next_line_at = 2 * _QUIET_SECONDS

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
            self.write("".join(traceback.format_exception(error)))
        if isinstance(error, TausampleError):
            self.say(f"error: {error}")
        elif isinstance(error, OSError):
            place = f"{error.filename}: " if error.filename else ""
            self.say(f"error: {place}{error.strerror or error}.{_CURES.get(error.errno, '')}")
        else:
            self.say(f"internal error: {error!r}. TAUSAMPLE_DEBUG=1 shows where; please report it.")

    def conclude(self, recording: Path, profile_directory: Path | None) -> None:
        from tausample.cli.profile_directory import write
        from tausample.cli.receipt import receipt

        self.write(receipt(recording))
        if profile_directory:
            try:
                write(recording, profile_directory)
            except TausampleError as error:
                self.failure(error)
            else:
                self.say(f"wrote TAU profiles to {profile_directory}")
