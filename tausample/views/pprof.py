"""Every thread in the layout of TAU's pprof, with its rounding, so that scripts for pprof work."""

import math
import re
from collections.abc import Iterator

import numpy as np

from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.exporters.tau import tau_rows
from tausample.profile import parts
from tausample.profile.listings import CALLS, SUBCALLS, Listing
from tausample.text.printable import printable
from tausample.views.request import Request

_RULE = "-" * 87
_TIME_HEADING = (
    "%Time    Exclusive    Inclusive       #Call      #Subrs  Inclusive Name",
    "              msec   total msec                          usec/call ",
)
_COUNT_HEADING = (
    "%Time   Exclusive   Inclusive       #Call      #Subrs Count/Call Name",
    "           counts total counts".ljust(58),
)
_ORDERS = {"calls": 0, "exclusive": 2, "inclusive": 3}


def _as_shown(name: str) -> str:
    return printable(re.sub(" +", " ", name))


def _duration(microseconds: float) -> str:
    """Writes a time as pprof does: in milliseconds, and from a minute on as h:mm:ss.mmm."""
    if microseconds < 1000:
        return f"{microseconds / 1000:12.3G}"
    seconds, milliseconds = divmod(int(microseconds / 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if not (hours or minutes):
        return f"{1000 * seconds + milliseconds:12,}"
    front = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{front}:{seconds:02}.{milliseconds:03}".rjust(12)


def _table(names: list[str], values: Array, total: float, order: int, metric: str) -> Iterator[str]:
    """Yields a table of timers, sorted by the column `order` of `values`.

    The columns are calls, subcalls, exclusive and inclusive.
    """
    is_time = "TIME" in metric
    yield from (_RULE, *(_TIME_HEADING if is_time else _COUNT_HEADING), _RULE)
    rows = zip(names, values.tolist(), strict=True)
    for name, row in sorted(rows, key=lambda each: (-each[1][order], each[0])):
        calls, subcalls, exclusive, inclusive = row
        if calls > 0 and inclusive > 0:
            amounts = (_duration(v) if is_time else f"{v:11.4G}" for v in (exclusive, inclusive))
            front = f"{inclusive / total * 100:5.1f} {' '.join(amounts)}"
            yield f"{front} {calls:11G} {subcalls:11G} {inclusive / calls:10.0f} {name}"
        elif calls > 0:
            yield f"  0.0 {0:12} {0:12} {calls:11G} {subcalls:11G} {0:10} {name}"


def _events(listing: Listing, place: list[int]) -> Iterator[str]:
    if not listing.event_names:
        return
    yield from (_RULE, "", "USER EVENTS Profile :NODE {}, CONTEXT {}, THREAD {}".format(*place))
    yield from (_RULE, "NumSamples   MaxValue   MinValue  MeanValue  Std. Dev.  Event Name", _RULE)
    for name, row in sorted(zip(listing.event_names, listing.events.tolist(), strict=True)):
        count, _, _, mean, squares = row
        if count:
            deviation = math.sqrt(abs(squares / count - mean * mean))
            yield " ".join(f"{value:10.4G}" for value in (*row[:4], deviation)) + f"  {name}"
    yield _RULE


def lines(request: Request) -> Iterator[str]:
    """Yields the whole output. pprof shows one metric, so sorting by a metric shows that one."""
    data, sort = parts.gathered(request.data, by_thread=True), request.sort
    metrics, listings = tau_rows.listed(data)
    if sort and sort not in (*_ORDERS, *metrics):
        raise TausampleError(f"--sort '{sort}' is none of {', '.join([*_ORDERS, *metrics])}.")
    index = metrics.index(sort) if sort in metrics else 0
    order = _ORDERS.get(sort or "inclusive", _ORDERS["exclusive"])
    sums: dict[str, Array] = {}
    whole = 0.0
    yield "Reading Profile files in profile.*"
    ids, names = list(listings), ("rank", "process", "number")
    places = np.transpose([data.threads.of(ids, name) for name in names]).tolist()
    for listing, place in zip(listings.values(), places, strict=True):
        shown = listing.merged(_as_shown)
        values = shown.values[:, [CALLS, SUBCALLS, 2 + 2 * index, 3 + 2 * index]]
        whole += (longest := values[:, 3].max(initial=0))
        for name, row in zip(shown.names, values, strict=True):
            sums[name] = sums.get(name, 0) + row
        yield from ("", "NODE {};CONTEXT {};THREAD {}:".format(*place))
        yield from _table(shown.names, values, longest, order, metrics[index])
        yield from _events(shown, place)
    for title, count in (("total", 1), ("mean", len(listings))) if len(listings) > 1 else ():
        yield from ("", f"FUNCTION SUMMARY ({title}):")
        values = np.reshape(list(sums.values()), (-1, 4)) / count
        yield from _table(list(sums), values, whole / count, order, metrics[index])
