"""Makes one thread's timer edges (starts and stops) and waits into spans that nest."""

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table


def paired(times: Array, contexts: Array, is_end: Array, limits: Array) -> Table:
    """Returns the calls that edges in time order make, with the columns start, end and context.

    A context is open at most once, so its starts and ends alternate. A call with no end lasts until
    the next of `limits`, which are the times of exec and then the end of the track.
    """
    order = tables.grouped({"context": contexts, "row": np.arange(len(times))}, ["context"])[0]
    rows, contexts = order["row"], order["context"]
    times, is_end = times[rows], is_end[rows]
    starts = np.flatnonzero(~is_end)
    following = np.minimum(starts + 1, len(rows) - 1)
    has_next = (following > starts) & (contexts[following] == contexts[starts])
    limit = limits[np.minimum(limits.searchsorted(times[starts]), len(limits) - 1)]
    ends = np.where(has_next, np.minimum(times[following], limit), limit)
    # If a context starts again with no exec in between, the first call's end was lost.
    is_sound = ~has_next | is_end[following] | (limit <= times[following])
    calls = {"start": times[starts], "end": ends, "context": contexts[starts]}
    return tables.take(calls, is_sound & (ends >= calls["start"]))


def split(waits: Table, edges: Array) -> tuple[Table, Array]:
    """Cuts waits at the sorted `edges`. Returns the pieces, and a mask of those after a cut."""
    firsts = edges.searchsorted(waits["start"], "right")
    cuts = np.maximum(edges.searchsorted(waits["end"]) - firsts, 0)
    rows = np.repeat(np.arange(len(cuts)), cuts + 1)
    pieces = tables.take(waits, rows)
    number = np.arange(len(rows)) - np.repeat(np.cumsum(cuts + 1) - cuts - 1, cuts + 1)
    is_later, is_cut = number > 0, number < cuts[rows]
    pieces["start"][is_later] = edges[(firsts[rows] + number - 1)[is_later]]
    pieces["end"][is_cut] = edges[(firsts[rows] + number)[is_cut]]
    has_length = pieces["end"] > pieces["start"]
    return tables.take(pieces, has_length), is_later[has_length]


def _ends_on_a_stack(starts: Array, ends: Array) -> Array:
    """Returns when each span would end if every end closed the innermost open span.

    No span may be empty.
    """
    ends, indices = np.sort(ends), np.arange(len(starts))
    start_levels = indices - ends.searchsorted(starts, "right")
    end_levels = starts.searchsorted(ends) - indices - 1
    closed = np.empty_like(ends)
    closed[np.argsort(start_levels, kind="stable")] = ends[np.argsort(end_levels, kind="stable")]
    return closed


def nested(spans: Table, depths: Array) -> Table:
    """Returns the spans in order, and cuts short any that outlasts the span that it began in.

    `depths` has each node's depth in the tree, which orders spans with the same start and end.
    """
    while True:
        keys = spans["start"], -spans["end"], depths[spans["node"]]
        order = np.argsort(keys[0], kind="stable")
        if (np.diff(keys[0][order]) == 0).any():
            order = np.lexsort(keys[::-1])
        spans = tables.take(spans, order)
        rows = np.flatnonzero(spans["end"] > spans["start"])
        closed = _ends_on_a_stack(spans["start"][rows], spans["end"][rows])
        if (closed == spans["end"][rows]).all():
            return spans
        spans["end"][rows] = np.minimum(closed, spans["end"][rows])
