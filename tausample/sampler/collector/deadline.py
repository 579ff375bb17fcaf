"""The time that is left after a SIGTERM.

That signal is a batch system's last warning: by Slurm's default, SIGKILL follows after 30 s.
"""

import signal
import time

# The signal by which a supervisor tells its collector that it has passed SIGTERM to the program.
NOTICE = signal.SIGPWR
SECOND = 1_000_000_000
# Counted from the SIGTERM: when symbolization and the wait for nodes end, and SIGKILL is due.
_SYMBOLIZATION, _WAITING, _KILL = 18 * SECOND, 22 * SECOND, 30 * SECOND
# Counted from the recording's end: the least that those two get, if the program ends late.
_LEAST_SYMBOLIZATION, _LEAST_WAITING = 4 * SECOND, 8 * SECOND


class Deadline:
    """Remembers SIGTERMs, and says when the work at a recording's end must be cut short."""

    def __init__(self) -> None:
        self._warned_at: int | None = None
        self._finishing_since = 0
        # When the job as a whole last got a SIGTERM. Repeats before SIGKILL is due do not count.
        self.notice_time: int | None = None

    def warn(self, is_for_the_job: bool = True) -> None:
        """Notes a SIGTERM. One that was only seen to kill some process may not be for the job."""
        now = time.monotonic_ns()
        if self._warned_at is None or now > self._warned_at + _KILL:
            self._warned_at = now
        if is_for_the_job and not self.expects_kill:
            self.notice_time = self._warned_at = now

    def forget_if_survived(self) -> None:
        """Forgets a SIGTERM that no SIGKILL has followed in time."""
        if self._warned_at is not None and time.monotonic_ns() > self._warned_at + _KILL:
            self._warned_at = None

    def start_finishing(self) -> None:
        """Notes that recording has stopped, and the work at its end begins."""
        self._finishing_since = time.monotonic_ns()

    @property
    def expects_kill(self) -> bool:
        """Whether the job has got a SIGTERM, and the SIGKILL that would follow is not yet due."""
        return self.notice_time is not None and time.monotonic_ns() <= self.notice_time + _KILL

    def _is_past(self, after_sigterm: int, after_end: int) -> bool:
        if self._warned_at is None:
            return False
        limit = max(self._warned_at + after_sigterm, self._finishing_since + after_end)
        return time.monotonic_ns() > limit

    @property
    def is_past_for_symbolization(self) -> bool:
        """Whether symbolization must give up."""
        return self._is_past(_SYMBOLIZATION, _LEAST_SYMBOLIZATION)

    @property
    def is_past_for_waiting(self) -> bool:
        """Whether the wait for other nodes' collectors must give up."""
        return self._is_past(_WAITING, _LEAST_WAITING)
