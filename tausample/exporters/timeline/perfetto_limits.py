"""Fits a track to the depth of slices that Perfetto's importer takes.

It drops a slice that lies 512 deep, and then takes that slice's end for the end of an outer one. It
also stacks all instants of one time on top of each other, and MPI_Waitall's messages have one time.
"""

from dataclasses import replace

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.exporters.timeline.trace_events import is_arrival
from tausample.profile.timeline import Track

_DEEPEST_SLICE = 512
_MESSAGES_AT_ONCE = 32
# Both arrivals and departures can have one time, and so can a sample.
DEEPEST_SPAN = _DEEPEST_SLICE - 2 * _MESSAGES_AT_ONCE - 2


def with_messages_apart(track: Track) -> Track:
    """Returns a track in which the messages of one time are a nanosecond apart, by the batch.

    Arrivals move later and departures earlier, so no arrow comes to point back.
    """
    times, arrives = track.messages["time"].copy(), is_arrival(track.messages)
    for chosen, direction in ((arrives, 1), (~arrives, -1)):
        own = (times[chosen] * direction)[::direction]
        # Each message must be later than the one that is a batch before it.
        for first in range(min(_MESSAGES_AT_ONCE, len(own))):
            spaced = own[first::_MESSAGES_AT_ONCE]
            steps = np.arange(len(spaced))
            spaced[:] = np.maximum.accumulate(spaced - steps) + steps
        times[chosen] = np.maximum(own[::direction] * direction, 0)
    return replace(track, messages=track.messages | {"time": times})


def without_deep_spans(track: Track) -> Track:
    """Returns a track without the spans that lie inside DEEPEST_SPAN others."""
    starts, ends = track.spans["start"], track.spans["end"]
    has_length = ends > starts
    begun: Array = np.cumsum(has_length) - has_length
    depths = begun - np.sort(ends[has_length]).searchsorted(starts, "right")
    if depths.max(initial=0) < DEEPEST_SPAN:
        return track
    return replace(track, spans=tables.take(track.spans, depths < DEEPEST_SPAN))
