"""Fits the size of stack copies to what a program uses, and the rate to what can be read."""

from collections.abc import Sequence

# A smaller copy is tried after this many samples and nanoseconds that would have fitted.
_FIRST_SAMPLES, _FIRST_DURATION = 100, 200_000_000
# Each time that it proves too small, the next try waits this many times as long.
_PATIENCE_GROWTH = 8

_LOSS_WINDOW = 500_000_000
_TOLERATED_SHARE, _LOSSY_WINDOWS = 0.05, 3
_FIRST_LOWERED_DURATION = 10_000_000_000


class CopyFit:
    """The size of copy for one set of events, from those that it has.

    A copy takes its whole size in the ring, however little of it is filled. So a small one lets the
    ring hold more samples, and it also takes less of the program's time. But one that is too small
    cuts stacks, so the size falls only with room to spare, and rises at once.
    """

    def __init__(self, sizes: Sequence[int], now: int) -> None:
        self._sizes = sorted(sizes)
        self.size = self._sizes[-1]
        self._patience = 1
        self.restart(now)

    def restart(self, now: int) -> None:
        """Forgets what was observed, as when another program starts."""
        self._since, self._samples, self._need = now, 0, 0

    def observe(self, *, samples: int, need: int, now: int) -> None:
        """Takes in that so many samples have needed at most `need` bytes."""
        if 4 * need > 3 * self.size and self.size != self._sizes[-1]:
            self.size = self._sizes[-1]
            self._patience *= _PATIENCE_GROWTH
            self.restart(now)
        self._samples, self._need = self._samples + samples, max(self._need, need)
        has_enough = self._samples >= _FIRST_SAMPLES * self._patience
        if has_enough and now - self._since >= _FIRST_DURATION * self._patience:
            roomy = (size for size in self._sizes if size >= 2 * self._need)
            self.size = min(self.size, next(roomy, self.size))
            self.restart(now)


class RateControl:
    """Says when to sample at the lowered rate.

    A single stall is no reason for that, since it is over when it is noticed. Losses that go on
    are. The full rate is tried again after a while, which doubles each time.
    """

    def __init__(self, now: int) -> None:
        self._window_start, self._seen, self._lost = now, 0, 0
        self._lossy_windows = self._lowered_until = 0
        self._duration = _FIRST_LOWERED_DURATION

    def is_lowered(self, *, seen: int, lost: int, now: int) -> bool:
        """Takes the totals of all samples so far and of the lost ones."""
        if now - self._window_start >= _LOSS_WINDOW:
            is_lossy = lost - self._lost > _TOLERATED_SHARE * (seen - self._seen)
            self._lossy_windows = self._lossy_windows + 1 if is_lossy else 0
            self._window_start, self._seen, self._lost = now, seen, lost
        if self._lossy_windows >= _LOSSY_WINDOWS and now >= self._lowered_until:
            self._lowered_until, self._lossy_windows = now + self._duration, 0
            self._duration *= 2
        return now < self._lowered_until
