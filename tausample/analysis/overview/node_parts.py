"""Says which of the summary's parts of wall time each node counts towards.

With that, the page can divide the time of any ranks and any range as the summary does.
"""

import numpy as np

from tausample.analysis import activities, split
from tausample.analysis.activities import Activity
from tausample.analysis.overview.time_split import PARTS, running_parts
from tausample.profile.measurements import Measurements

_NO_PART = len(PARTS)


def _part(state: str, activity: Activity) -> int:
    """Returns the index of the part that gets the time in one of `split.PARTS` and an activity."""
    if state not in ("user", "kernel"):
        return PARTS.index(state)
    second = np.eye(len(Activity))[activity]
    times = running_parts(second * (state == "user"), second * (state == "kernel"), running=1)
    return PARTS.index(max(times, key=lambda part: times[part]))


def attribution(data: Measurements, *, uses_samples: bool) -> split.Attribution:
    """For each node, the indices in PARTS that its own time is added to and taken from.

    An index past the end of PARTS stands for none.
    """
    states = split.attribution(data.tree, has_waits=data.has_waits, uses_samples=uses_samples)
    by_state = [[_part(state, activity) for activity in Activity] for state in split.PARTS]
    parts = np.array([*by_state, [_NO_PART] * len(Activity)])
    of_nodes = activities.of_nodes(data.tree)
    added_to = parts[states.added_to, of_nodes]
    taken_from = parts[states.taken_from, of_nodes[data.tree.timers()]]
    cancels = added_to == taken_from
    return split.Attribution(
        np.where(cancels, _NO_PART, added_to), np.where(cancels, _NO_PART, taken_from)
    )
