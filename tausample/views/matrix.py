"""The matrix view: the bytes and messages between each pair of ranks."""

from collections.abc import Iterator

import numpy as np

from tausample.analysis import code_kinds, communication
from tausample.catalog import messages
from tausample.catalog.events import EventType
from tausample.catalog.timers import UNKNOWN_MPI
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.exporters import units
from tausample.exporters.sections import Amount, Column, Row, Section, Text
from tausample.exporters.text import sections
from tausample.exporters.text.fitting import fitted
from tausample.profile.measurements import Measurements
from tausample.text.printable import counted, listed
from tausample.text.ranges import as_ranges
from tausample.views.mpi import no_calls
from tausample.views.request import Request

EVENTS_HINT = "For messages by peer, see --view matrix and --view mpi."
_MOST_COLUMNS = 32
_NARROWEST_CELL = 6
# The warnings on losses that take messages out of the matrix with no trace in the profile.
_LOSSES = {
    "loss.message_sizes_unknown": "their size could not be read",
    "loss.requests_not_followed": "there were too many requests",
    "loss.markers_lost": "a buffer was full",
    "loss.timer_calls_lost": "a table was full",
    "loss.timer_calls_in_signals": "they were sent from signal handlers",
    "loss.timer_processes_lost": "processes had no timers",
    "loss.timer_processes_gave_up": "processes had no timers",
    "loss.timer_processes_refused": "processes had no timers",
    UNKNOWN_MPI.code: "the MPI library is not known",
}


def shows(event: EventType) -> bool:
    """Whether the flat view leaves an event to this one."""
    return event.is_a(messages.SENT_TO, messages.FETCHED_FROM, messages.WAITED_FOR)


def _brief(amount: float) -> str:
    """Writes an amount in at most five characters."""
    for suffix in ("", "k", "M", "G", "T", "P"):
        if amount < 9999.5:
            return f"{amount:.0f}{suffix}"
        amount /= 1000
    return f"{amount:.0f}E"


def _grid(flows: Table, column: str, ranks: Array, width: int | None) -> Iterator[str]:
    """Yields the lines of a matrix of `ranks`, which are in order.

    If there are too many for the width, neighbouring ranks share a row and a column.
    """
    size, digits = len(ranks), len(str(ranks[-1] + 1))
    label_width = 2 * digits + 1
    cell_width = max(_NARROWEST_CELL, digits + 1)
    room = _MOST_COLUMNS
    if width:
        room = min(room, max((width - label_width) // cell_width, 2))
    block = -(-size // room)
    firsts = range(0, size, block)
    sums = np.zeros((len(firsts), len(firsts)))
    sources, targets = (ranks.searchsorted(flows[end]) // block for end in ("source", "target"))
    np.add.at(sums, (sources, targets), flows[column])
    is_exact = not width or label_width + len(firsts) * (len(f"{sums.max():,.0f}") + 1) <= width
    text = "{:,.0f}".format if is_exact else _brief
    labels = [
        f"{ranks[first]}-{ranks[min(first + block, size) - 1]}" if block > 1 else str(ranks[first])
        for first in firsts
    ]
    rows = [["", *map(str, ranks[::block])]]
    rows += (
        [label, *(text(each) if each else "." for each in row)]
        for label, row in zip(labels, sums.tolist(), strict=True)
    )
    widest = max(len(cell) for row in rows for cell in row[1:])
    for label, *cells in rows:
        yield " ".join([label.rjust(len(labels[-1])), *(cell.rjust(widest) for cell in cells)])


def _pairs(flows: Table, limit: int | None) -> Section:
    shown = tables.take(flows, np.argsort(-flows["sum"], kind="stable")[:limit])
    columns = (shown[name].tolist() for name in ("sum", "count", "source", "target"))
    return Section(
        title="Pairs",
        columns=[
            Column("Bytes", units.BYTES),
            Column("Messages", units.COUNT),
            Column("Mean", units.BYTES),
        ],
        name_heading="Ranks",
        rows=[
            Row([total, count, total / count], f"{source} -> {target}")
            for total, count, source, target in zip(*columns, strict=True)
        ],
        rows_left_out=tables.length(flows) - tables.length(shown),
    )


def _left_out(outside: Table) -> Section:
    """Returns a note on the messages that the matrix has no receiver for."""
    count, size = int(outside["count"].sum()), Amount(outside["sum"].sum(), units.BYTES)
    title: Text = ["Not in the matrix: ", counted(count, "message"), " with ", size, " bytes."]
    return Section(title=title, notes=["The receiver is in another MPI world, or is not known."])


def _worlds(data: Measurements) -> Section:
    """Returns a note on the ranks of each MPI world, if the selection has several."""
    threads = data.threads.where(~data.threads["launcher"])
    ranks = {
        world: threads.where(threads["world"] == world).distinct("rank")
        for world in threads.distinct("world")
    }
    if len(ranks) < 2:
        return Section()
    notes = [f"  World {world}: {as_ranges(own)}" for world, own in ranks.items()]
    return Section(title="Ranks are numbered on through the MPI worlds", notes=notes)


def _lines(request: Request) -> Iterator[str]:
    data = request.summary.data
    calls = [site for site in data.tree.sites if code_kinds.is_mpi_call(site)]
    if not calls:
        raise no_calls()
    if throttled := sorted({site.function or "" for site in calls if site.throttled}):
        note = f"Not whole: {listed(throttled)} throttled; --no-throttle keeps them."
        yield from sections.lines([Section(notes=[note])], request.width)
    causes = dict.fromkeys(_LOSSES[each.code] for each in data.warnings if each.code in _LOSSES)
    if causes:
        note = f"Not whole: messages may be missing, because {' and '.join(causes)}."
        yield from sections.lines([Section(notes=[note])], request.width)
    yield from sections.lines([_worlds(data)], request.width)
    flows = communication.matrix(data)
    outside = communication.outside_matrix(data)
    if tables.length(outside):
        yield from sections.lines([_left_out(outside)], request.width)
    if not tables.length(flows):
        if not (tables.length(outside) or causes or throttled):
            yield from ("", "What is selected sent no messages, and put or got nothing.")
        return
    ranks = np.unique(np.concatenate([flows["source"], flows["target"], data.threads["rank"]]))
    for title, column in (("Bytes", "sum"), ("Messages", "count")):
        yield from ("", f"{title} from the row's rank to the column's")
        yield from _grid(flows, column, ranks, request.width)
    yield from sections.lines([_pairs(flows, request.limit)], request.width)


def lines(request: Request) -> Iterator[str]:
    return (fitted(line, request.width) for line in _lines(request))
