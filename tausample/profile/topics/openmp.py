"""Lists the waits for OpenMP's locks by their holder's line."""

from tausample.catalog.openmp import LOCK_WAIT
from tausample.profile.measurements import EventName
from tausample.profile.topics import Topic


class _LockWaits(Topic):
    kinds = (LOCK_WAIT,)

    def listed_as(self, event: EventName) -> list[EventName]:
        holder = event.callers[-1:]
        if not (holder and holder[0].file):
            return [event._replace(callers=())]
        listed = LOCK_WAIT(file=holder[0].file, line=holder[0].line)
        return [event._replace(type=listed, callers=holder)]


TOPIC = _LockWaits()
