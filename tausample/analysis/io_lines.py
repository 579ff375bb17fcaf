"""Finds the lines of the user's code that do I/O, from the stacks of samples and waits."""

from collections import Counter, defaultdict

import numpy as np

from tausample.analysis import user_code
from tausample.analysis.activities import Activity
from tausample.analysis.findings.case import Case
from tausample.profile.tree import BLOCKED, HELD, SAMPLE, Site


def by_timer(case: Case) -> dict[int, Counter[Site]]:
    """Returns each line's nanoseconds in I/O calls, by the node of the timer that they were in."""
    tree, times = case.data.tree, case.by_node["exclusive"]
    is_meant = (case.activities == Activity.IO) & tree.is_kind(SAMPLE, BLOCKED) & (times > 0)
    # The profiler's own reads and writes are not the line's.
    is_meant &= np.array([site.function != HELD.function for site in tree.sites])
    timers, found = tree.timers(with_kernel=False), defaultdict[int, Counter[Site]](Counter)
    for node in np.flatnonzero(is_meant & (case.user_frames != user_code.NO_FRAME)).tolist():
        line = user_code.as_written(tree, int(case.user_frames[node]))
        found[int(timers[node])][line] += int(times[node])
    return dict(found)
