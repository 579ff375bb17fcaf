"""Where slices begin and end."""

import bisect

from tausample.recording.writer import SHORTEST_SLICE

LONGEST_SLICE = 1_500_000_000
# The shortest slice while the ranks leave the collector no CPU. A slice costs a few milliseconds,
# and ranks that compute in step all lose what one of them does.
SHORTEST_ON_A_FULL_NODE = 500_000_000
# The time that a late collector has missed is divided into at most this many slices.
_MOST_LATE_SLICES = 64


class SliceSchedule:
    """The start of the next slice, and when to write it. Times are CLOCK_MONOTONIC."""

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self.advance(start=origin, now=origin)

    def _length_at(self, moment: int) -> int:
        """A short run gets fine slices, and a long one wakes the collector no more than needed."""
        return min(max((moment - self._origin) // 16, self._shortest), LONGEST_SLICE)

    def advance(self, *, start: int, now: int, is_node_full: bool = False) -> None:
        """Begins the next slice at `start`, which is before `now` if all processes have ended."""
        self._shortest = SHORTEST_ON_A_FULL_NODE if is_node_full else SHORTEST_SLICE
        self.start = start
        self.due = now + self._length_at(now)
        self._cuts = [start + self._length_at(start)]

    def cuts_between(self, first: int, last: int) -> list[int]:
        """Returns where a punctual collector would end slices, strictly between two moments."""
        cuts = self._cuts
        while cuts[-1] < last:
            cuts.append(cuts[-1] + self._length_at(cuts[-1]))
        return cuts[bisect.bisect_right(cuts, first) : bisect.bisect_left(cuts, last)]

    def rounded(self, moment: int) -> int:
        """Returns `moment`, or else the cut that it follows by less than an eighth of a slice.

        A punctual collector is always a little late, which is no reason to divide what it reads.
        """
        cuts = self.cuts_between(moment - self._length_at(moment) // 8, moment)
        return cuts[-1] if cuts else moment

    def bounds_until(self, end: int) -> list[int]:
        """Returns the bounds of the slices from `start` to `end`.

        That is one slice, unless the collector is late by a whole slice or more.
        """
        cuts = self.cuts_between(self.start, end)[:-1]  # the remainder joins the slice before it
        step = len(cuts) // _MOST_LATE_SLICES + 1
        return [self.start, *cuts[step - 1 :: step], end]
