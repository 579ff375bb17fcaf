"""A SIGTERM is a batch system's last warning: by Slurm's default, SIGKILL follows after 30 s."""

import signal
import time

# By which a supervisor tells its collector of a SIGTERM that it has passed on to the program.
NOTICE = signal.SIGPWR
_RECORDING, _NAMING, _WAITING, _KILL = (seconds * 1_000_000_000 for seconds in (10, 18, 22, 30))


class Deadline:
    def __init__(self) -> None:
        self._warned_at: int | None = None
        self.ends_recording = False

    def _age(self) -> int:
        return 0 if self._warned_at is None else time.monotonic_ns() - self._warned_at

    def warn(self, ends_recording: bool = True) -> None:
        if self._warned_at is None or self._age() > _KILL:
            self._warned_at = time.monotonic_ns()
        self.ends_recording |= ends_recording

    def forget_if_survived(self) -> None:
        if not self.ends_recording and self._age() > _KILL:
            self._warned_at = None

    @property
    def is_past_for_recording(self) -> bool:
        return self.ends_recording and self._age() > _RECORDING

    @property
    def is_past_for_naming(self) -> bool:
        return self._age() > _NAMING

    @property
    def is_past_for_waiting(self) -> bool:
        return self._age() > _WAITING
