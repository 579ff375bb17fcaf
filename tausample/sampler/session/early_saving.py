"""After a SIGTERM, saves what is otherwise left to a recording's end, while the recording goes on.

That is the names, the sources' totals, the closing warnings, the copy of a spool and the TAU
profiles in PROFILEDIR. SIGKILL may come at any time from then on, so the saving is repeated.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from tausample import interrupts
from tausample.sampler.collector.collector import SYMBOLIZATION_INTERVAL, Collector
from tausample.sampler.collector.deadline import SECOND
from tausample.sampler.settings.options import Messages

# Most programs end at once, and their names are then found in one pass.
_GRACE = SECOND
_SHORTEST_PAUSE = 2 * SECOND
_SYMBOLIZATION_POLL = SECOND // 50
# Counted from the SIGTERM. Each later export comes at twice the time of the one before.
_FIRST_EXPORT = 8 * SECOND
_PR_SET_PDEATHSIG = 1


class _Export:
    """A child that writes the TAU profiles, which takes too long for the collector's loop."""

    def __init__(self, recording: Path, folder: Path, say: Messages) -> None:
        parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._pid = os.fork()
            if not self._pid:
                self._write(parent, recording, folder, say)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @staticmethod
    def _write(parent: int, recording: Path, folder: Path, say: Messages) -> NoReturn:
        """Runs in the child. A failure is left for the export at the recording's end to report."""
        try:
            # It holds the collector's descriptors, and so its probes.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            signal.set_wakeup_fd(-1)
            interrupts.catch()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            if os.getppid() == parent:
                os.nice(5)
                say.write_profiles(recording, folder)
        finally:
            os._exit(0)

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def close(self) -> None:
        os.kill(self._pid, signal.SIGINT)  # it then removes its drafts
        os.waitpid(self._pid, 0)


class EarlySaving:
    """Saves in rounds after a SIGTERM. Schedule `step` in the collector's loop.

    `saw_the_program` gives the argument of `Collector.save_early`. `may_export` tells whether this
    is the one collector of its job that writes to PROFILEDIR. `on_saved` is called after the first
    round.
    """

    def __init__(
        self,
        collector: Collector,
        say: Messages,
        *,
        saw_the_program: Callable[[], bool] = lambda: True,
        may_export: Callable[[], bool] = lambda: True,
        on_saved: Callable[[], None] = lambda: None,
    ) -> None:
        self._collector, self._say = collector, say
        self._saw_the_program, self._may_export = saw_the_program, may_export
        self._on_saved = on_saved
        self._notice_time: int | None = None
        self._rounds: Iterator[int] = iter(())
        self._due: int | None = None
        self._export: _Export | None = None

    def step(self) -> int | None:
        """Does what is due, and returns when it is next due, on the monotonic clock."""
        notice_time = self._collector.deadline.notice_time
        if notice_time is not None and notice_time != self._notice_time:
            self._notice_time, self._rounds = notice_time, self._save_in_rounds(notice_time)
            self._due = notice_time + _GRACE
        if self._due is not None and time.monotonic_ns() >= self._due:
            self._due = next(self._rounds)
        return self._due

    def _save_in_rounds(self, notice_time: int) -> Iterator[int]:
        """Yields the time at which to go on. Rounds get rarer the longer the program survives."""
        export_age, is_first = _FIRST_EXPORT, True
        while True:
            started = time.monotonic_ns()
            self._save_all_but_names()
            held_up = time.monotonic_ns() - started
            yield from self._store_names()
            if is_first and self._collector.is_all_written:
                self._on_saved()
            is_first = False
            age = time.monotonic_ns() - notice_time
            if age >= export_age and self._start_export():
                export_age = 2 * age
            pause = max(_SHORTEST_PAUSE, 10 * held_up, min(age // 16, SYMBOLIZATION_INTERVAL))
            yield time.monotonic_ns() + pause

    def _save_all_but_names(self) -> None:
        self._collector.save_early(self._saw_the_program())

    def _store_names(self) -> Iterator[int]:
        """Symbolizes, and yields the times at which to go on.

        Names are stored as they come, so that a binary which is slow to read delays no others.
        """
        collector = self._collector
        # A round that is under way already lacks the latest addresses.
        for _ in range(1 if collector.advance_symbolization() else 2):
            collector.start_symbolization()
            stored_at = time.monotonic_ns()
            while not collector.advance_symbolization():
                if time.monotonic_ns() > stored_at + _SHORTEST_PAUSE:
                    collector.store_finished_names()
                    self._save_all_but_names()
                    stored_at = time.monotonic_ns()
                yield time.monotonic_ns() + _SYMBOLIZATION_POLL
        collector.copy_spool()

    def _start_export(self) -> bool:
        folder = self._collector.options.profile_directory
        if not folder or (self._export and not self._export.has_ended()) or not self._may_export():
            return False
        self._end_export()
        with contextlib.suppress(OSError):  # there is no room for another process
            self._export = _Export(self._collector.directory, folder, self._say)
        return self._export is not None

    def _end_export(self) -> None:
        export, self._export = self._export, None
        if export:
            export.close()

    def close(self) -> None:
        """Ends an export that is under way, to make way for the recording's real end."""
        self._end_export()
