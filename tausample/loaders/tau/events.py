"""TAU's events. One with a context has a row for each path, and one for all its values."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from tausample import heap_events
from tausample.loaders.tau.numbers import is_finite
from tausample.loaders.tau.placing import SharedTree, ThreadRows
from tausample.loaders.tau.row_names import THROTTLED, TimerPath, squeezed
from tausample.profile.listings import Listing
from tausample.profile.measurements import EventName
from tausample.profile.tree import ROOT, UNWIND, Site

_ON_HEAP = re.compile(
    r"(MEMORY LEAK! )?(Heap (?:Allocate|Free|at Peak|Still in Use))"
    r"(?: <file=(.*), line=(\d{1,9})>)?"
)
Values = tuple[float, float, float, float, float]  # count, sum, sum of squares, min and max


def _name(text: str, has_context: bool, timer: Site) -> EventName:
    """The heap's events get what is known of their stack: a line, or else their timer."""
    is_throttled, text = text.endswith(THROTTLED), text.removesuffix(THROTTLED)
    if not (match := _ON_HEAP.fullmatch(text)):
        return EventName(text, has_context, is_throttled)
    if match[3]:
        caller = Site(UNWIND, "user", "?", match[3], int(match[4]))
    else:
        caller = Site(UNWIND, "note", timer.function)
    text = heap_events.NEVER_FREED if match[1] else match[2]
    return EventName(text, has_context, is_throttled, (caller,))


def rows(
    shared: SharedTree, thread: ThreadRows, listing: Listing, with_context: set[str]
) -> Iterator[tuple[EventName, int, Values]]:
    """Each with its node. Values that no path accounts for go to the root."""
    listing, root = listing.with_events_merged(squeezed), shared.tree.sites[ROOT]
    wholes: dict[str, Values] = {}
    parts: dict[str, list[tuple[str, TimerPath, Values]]] = defaultdict(list)
    named = zip(listing.event_names, listing.events.tolist(), strict=True)
    for name, numbers in itertools.compress(named, is_finite(listing.events)):
        (count, most, least, mean, squares), (text, path) = numbers, shared.names.context_of(name)
        if count >= 1 and path:
            parts[text].append((name, path, (count, mean * count, squares, least, most)))
        elif count >= 1:
            wholes[text] = count, mean * count, squares, least, most
    for text, whole in wholes.items():
        count, total, squares = (whole[i] - sum(p[2][i] for p in parts[text]) for i in range(3))
        if count < 0:  # the parts overlap, as TAU's markers can, so each stands by itself
            yield from ((_name(name, False, root), ROOT, v) for name, _, v in parts.pop(text))
            yield _name(text, False, root), ROOT, whole
        elif count >= 1:
            yield _name(text, text in with_context, root), ROOT, (count, total, squares, *whole[3:])
    for text, found in parts.items():
        for _, path, values in found:
            node = thread.node_of(path)
            yield _name(text, True, shared.tree.sites[node]), node, values
