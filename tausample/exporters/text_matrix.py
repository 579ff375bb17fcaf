"""`report --view matrix`: the bytes and messages between each pair of ranks."""

from collections.abc import Iterator

import numpy as np

from tausample import tables
from tausample.exporters.text import Layout, fitted, plain_table
from tausample.exporters.text_mpi import no_calls
from tausample.printable import listed
from tausample.profile import communication
from tausample.profile.views import Summary
from tausample.tables import Table

_MOST_COLUMNS = 32
_NARROWEST_CELL = 6


def _brief(amount: float) -> str:
    """In at most five characters."""
    for suffix in ("", "k", "M", "G", "T", "P"):
        if amount < 9999.5:
            return f"{amount:.0f}{suffix}"
        amount /= 1000
    return f"{amount:.0f}E"


def _grid(flows: Table, column: str, size: int, width: int | None) -> Iterator[str]:
    """Neighbouring ranks share a row and a column if there are too many."""
    label_width = 2 * len(str(size)) + 1
    cell_width = max(_NARROWEST_CELL, len(str(size)) + 1)
    room = (
        min(_MOST_COLUMNS, max((width - label_width) // cell_width, 2)) if width else _MOST_COLUMNS
    )
    block = -(-size // room)
    firsts = range(0, size, block)
    sums = np.zeros((len(firsts), len(firsts)))
    np.add.at(sums, (flows["source"] // block, flows["target"] // block), flows[column])
    is_exact = not width or label_width + len(firsts) * (len(f"{sums.max():,.0f}") + 1) <= width
    text = "{:,.0f}".format if is_exact else _brief
    labels = [
        f"{first}-{min(first + block, size) - 1}" if block > 1 else str(first) for first in firsts
    ]
    rows = [["", *map(str, firsts)]]
    rows += (
        [label, *(text(each) if each else "." for each in row)]
        for label, row in zip(labels, sums.tolist(), strict=True)
    )
    widest = max(len(cell) for row in rows for cell in row[1:])
    for label, *cells in rows:
        yield " ".join([label.rjust(len(labels[-1])), *(cell.rjust(widest) for cell in cells)])


def view(summary: Summary, layout: Layout) -> Iterator[str]:
    data = summary.data
    calls = [site for site in data.tree.sites if communication.is_call(site)]
    if not calls:
        raise no_calls()
    flows, lines = communication.matrix(data), []
    if throttled := sorted({site.function or "" for site in calls if site.throttled}):
        lines.append(f"Not whole: {listed(throttled)} throttled; --no-throttle keeps them.")
    if not tables.length(flows):
        return iter([*lines, "", "What is selected sent no messages, and put or got nothing."])
    size = 1 + int(max(flows["source"].max(), flows["target"].max(), data.threads["rank"].max()))
    for title, column in (("Bytes", "sum"), ("Messages", "count")):
        lines += ["", f"{title} from the row's rank to the column's"]
        lines += _grid(flows, column, size, layout.width)
    flows = tables.take(flows, np.argsort(-flows["sum"], kind="stable"))
    columns = (flows[name].tolist() for name in ("sum", "count", "source", "target"))
    pairs = [
        ((f"{total:,.0f}", f"{count:,}", f"{total / count:,.0f}"), f"{source} -> {target}")
        for total, count, source, target in zip(*columns, strict=True)
    ]
    lines += ["", "Pairs"]
    lines += plain_table(("Bytes", "Messages", "Mean"), "Ranks", pairs, layout.width, layout.limit)
    return (fitted(line, layout.width) for line in lines)
