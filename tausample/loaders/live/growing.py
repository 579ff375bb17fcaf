"""A recording that its collectors are still writing."""

import contextlib
import os
import shlex
import socket
import time
from pathlib import Path

from tausample.catalog.collector import STILL_IN_SPOOL
from tausample.errors import TausampleError
from tausample.loaders.live.naming import Meanwhile, Namer, Rounds
from tausample.loaders.live.tail import Tail
from tausample.loaders.live.window import Window
from tausample.loaders.recording import loading
from tausample.profile.measurements import Measurements
from tausample.recording import reader

# A collector writes a slice every 1.5 s or sooner.
_SILENT_SECONDS = 6.0


def _is_locked(inode: int | None) -> bool:
    """Whether a process of this host has locked a file, as a collector does.

    Trying the lock would tell too, but could keep it from the collector.
    """
    with contextlib.suppress(OSError):
        return f":{inode} " in Path("/proc/locks").read_text()
    return True


def _is_silent(tail: Tail) -> bool:
    return not tail.file.status.ended and time.monotonic() > tail.grown_at + _SILENT_SECONDS


def _is_abandoned(tail: Tail) -> bool:
    header = tail.file.header
    is_from_here = header is None or header.host == socket.gethostname()
    return _is_silent(tail) and is_from_here and not _is_locked(tail.inode)


def _spooled_file(tail: Tail) -> Path | None:
    """Returns the file that a stub of --spool stands for, if it lies on this host."""
    header = tail.file.header
    for note in tail.file.status.notes:
        if note.code == STILL_IN_SPOOL.code and header and header.host == socket.gethostname():
            with contextlib.suppress(ValueError, LookupError):
                path = Path(shlex.split(str(note.values["command"]))[1])
                return path if path.name == tail.file.path.name and os.path.isfile(path) else None
    return None


class GrowingRecording:
    """Follows all of a recording's files, and loads their last `seconds`."""

    def __init__(self, source: Path, seconds: float, namer: Namer) -> None:
        self._source, self._span, self._rounds = source, round(seconds * 1e9), Rounds(namer)
        self._tails: dict[Path, Tail] = {}
        self._has_news = False
        self.read_on()

    def _paths(self) -> list[Path]:
        try:
            return list(reader.sizes_of_files(self._source))
        except TausampleError:
            # A job makes its folder before its files, and may delete both while it runs.
            is_new = self._source.is_dir() and not any(self._source.glob("[!.]*"))
            if self._tails or is_new:
                return []
            raise

    def read_on(self) -> None:
        """Takes in what has been written since the last call."""
        for path in self._paths():
            self._tails.setdefault(path, Tail(path, self._span))
        for path, tail in self._tails.items():
            self._has_news |= tail.read_on()
            if tail.file.path == path and (spooled := _spooled_file(tail)):
                tail.close()
                self._tails[path] = Tail(spooled, self._span)
                self._has_news |= self._tails[path].read_on()

    @property
    def has_news(self) -> bool:
        """Whether there are slices that `load` has not returned yet."""
        return self._has_news

    @property
    def seconds(self) -> float:
        """How long the run has lasted so far."""
        return max((tail.end for tail in self._tails.values()), default=0) / 1e9

    @property
    def ending(self) -> str | None:
        """Why the recording has ended; None while any of its collectors goes on."""
        tails = self._tails.values()
        if not tails or not all(tail.file.status.ended or _is_abandoned(tail) for tail in tails):
            return None
        reasons = (tail.file.status.ended or "its collector was killed" for tail in tails)
        return "; ".join(dict.fromkeys(reasons))

    @property
    def silent_hosts(self) -> list[str]:
        """The hosts whose collectors have not ended, but have written nothing for a while."""
        files = (tail.file for tail in self._tails.values() if _is_silent(tail))
        return sorted({file.header.host if file.header else file.path.name for file in files})

    def load(self, meanwhile: Meanwhile) -> Measurements | None:
        """Returns the last seconds of the collectors that are at work, or else of those that were.

        That is None if there is no slice yet.
        """
        tails = [tail for tail in self._tails.values() if tail.end]
        at_work = [tail for tail in tails if not (tail.file.status.ended or _is_silent(tail))]
        self._has_news = False
        for tail in tails:
            tail.forget_ended()
        windows = [Window(tail) for tail in at_work or tails]
        self._rounds.name_if_worthwhile(windows, meanwhile)
        files = [window.as_file() for window in windows]
        # The others' processes keep their places, so that no rank changes its number.
        others = [tail for tail in tails if at_work and tail not in at_work]
        files += (Window(tail, is_empty=True).as_file() for tail in others)
        return loading.of_files(files) if files else None

    def close(self) -> None:
        for tail in self._tails.values():
            tail.close()
