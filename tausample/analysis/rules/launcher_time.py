"""Tells when the launcher processes, which reports leave out, have done real work."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tausample.text.printable import listed

# mpirun alone stays below one of these.
_LEAST_SHARE, _LEAST_SECONDS = 0.1, 0.15
_LEAST_PART = 0.1  # of the launchers' time, for a program to be named
_MOST_PROGRAMS = 3


@dataclass(frozen=True, kw_only=True)
class LauncherTime:
    """The CPU time of the launcher processes in the whole run, by the kernel's account."""

    seconds: float
    share: float  # of the CPU time of all processes
    programs: list[str]  # those that used most of it, the busiest first

    @property
    def text(self) -> str:
        names = listed(self.programs, _MOST_PROGRAMS)
        return f"{self.share:.0%} of the run's CPU time ({self.seconds:.2f} s, mostly {names})"


def if_large(threads: Iterable[tuple[bool, str, float]]) -> LauncherTime | None:
    """Returns the launchers' time if it is too much to leave out in silence.

    Each thread is whether it is a launcher's, its executable, and its CPU seconds.
    """
    by_program: Counter[str] = Counter()
    whole = 0
    for is_launcher, executable, seconds in threads:
        whole += (time := round(seconds * 1e9))
        if is_launcher:
            by_program[os.path.basename(executable) or "unknown"] += time
    total = by_program.total()
    if total < max(_LEAST_SECONDS * 1e9, _LEAST_SHARE * whole):
        return None
    in_order = by_program.most_common()
    least = min(_LEAST_PART * total, in_order[0][1])
    programs = [name for name, time in in_order if time >= least]
    return LauncherTime(seconds=total / 1e9, share=total / whole, programs=programs)
