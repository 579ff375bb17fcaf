"""Compares what ranks ran between two moments at which they met.

An episode ends when most of the ranks that were waiting go on. The late ranks are those that waited
least in it, and a delay is the time that they had at some stack beyond the mean rank. That names
the extra work wherever in the episode it lay, and whichever rank had it.

The samples have the columns rank (from 0), moment, time, context, stack, end and is_waiting.
"""

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table

# Ranks are sampled at different moments, so what lies within so many periods counts as together.
_BLUR = 2
# A rank is late if its waiting lies within this share of the way from the least to the mean.
_LATE = 0.25
_PLACE = ["context", "stack", "end"]


def _long_waits(samples: Table, period: float) -> tuple[Array, Array]:
    """Returns the sorted starts, and the sorted ends, of the waits that span several samples."""
    order = np.lexsort([samples["moment"], samples["rank"]])
    ranks, moments, is_waiting = (samples[name][order] for name in ("rank", "moment", "is_waiting"))
    goes_on = is_waiting[1:] & is_waiting[:-1] & (ranks[1:] == ranks[:-1])
    starts = moments[is_waiting & ~np.append(False, goes_on)]
    ends = moments[is_waiting & ~np.append(goes_on, False)]
    is_long = ends - starts > (_BLUR - 0.5) * period
    return np.sort(starts[is_long]), np.sort(ends[is_long])


def ends(samples: Table, period: float) -> Array:
    """Returns the moments at which episodes end, in order."""
    starts, stops = _long_waits(samples, period)
    earlier = stops.searchsorted(stops - _BLUR * period)
    released = stops.searchsorted(stops, "right") - earlier
    found = stops[2 * released >= starts.searchsorted(stops) - earlier]
    return np.asarray(found[np.diff(found, append=np.inf) > _BLUR * period])


def delays(samples: Table, episode_ends: Array, period: float) -> Table:
    """Returns the delays of all episodes together, in the columns context, stack, end and time."""
    ranks, episodes = samples["rank"], episode_ends.searchsorted(samples["moment"])
    count = int(ranks.max(initial=0)) + 1
    cells, shape = episodes * count + ranks, (len(episode_ends) + 1, count)
    waited = samples["time"] * samples["is_waiting"]
    waiting = np.bincount(cells, waited, shape[0] * count).reshape(shape)
    least = waiting.min(axis=1, keepdims=True)
    lag = waiting.mean(axis=1, keepdims=True) - least
    is_late = waiting <= least + _LATE * lag
    weights = (is_late / is_late.sum(axis=1, keepdims=True) - 1 / count) * (lag > period)
    weighted = np.rint(weights.ravel()[cells] * (samples["time"] - waited)).astype(np.int64)
    rows = {name: samples[name] for name in _PLACE} | {"time": weighted}
    sums = tables.sum_by(tables.take(rows, weighted != 0), _PLACE)
    return tables.take(sums, sums["time"] != 0)
