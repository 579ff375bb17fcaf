"""`report --view mpi`: time by call and call site, imbalance, and who waits for whom."""

from collections.abc import Iterator, Sequence

import numpy as np

from tausample import tables
from tausample.cpp_names import in_brief
from tausample.errors import TausampleError
from tausample.exporters.names import THROTTLED, site_name
from tausample.exporters.text import Layout, fitted, milliseconds, plain_table
from tausample.profile import communication
from tausample.profile.communication import Call
from tausample.profile.views import Summary
from tausample.tables import Array

_TIMES = ("%Time", "Mean ms", "Min", "Max", "Imbal.", "#Call", "us/call")
# On a narrow terminal these go, in this order.
_EXPENDABLE, _ROOM_FOR_NAMES = ("us/call", "Min", "Max", "Bytes", "#Call"), 48
Rows = list[tuple[Sequence[str], str]]


def no_calls() -> TausampleError:
    return TausampleError(
        "No call of MPI or OpenSHMEM was timed in what is selected.",
        "`tausample info` says why, if the program makes any.",
    )


def _name(call: Call) -> str:
    name = site_name(call.site, whole_paths=False) + THROTTLED * call.site.throttled
    if (caller := call.caller) is None:
        return name
    brief = caller._replace(function=caller.function and in_brief(caller.function))
    return f"{name} in {site_name(brief, whole_paths=False)}"


def _cells(call: Call, wall: float) -> list[str]:
    """Imbalance is the share of the slowest rank's time that the mean rank does not spend."""
    time, calls = call.time, call.calls.sum()
    cells = [
        f"{100 * time.sum() / wall:.1f}" if wall else "-",
        *map(milliseconds, (time.mean(), time.min(), time.max())),
        f"{1 - time.mean() / time.max():.0%}" if time.max() > 0 else "-",
        f"{calls:,.0f}",
        f"{time.sum() / calls / 1e3:,.1f}" if calls else "-",
    ]
    if call.bytes is not None:
        cells.append(f"{call.bytes.sum():,.0f}" if call.bytes.any() else "-")
    return cells


def _late_ranks(calls: list[Call], ranks: Array) -> Rows:
    """The rank that spends least in a synchronising call is the one that comes last."""
    found = []
    for call in calls:
        takes_part = call.calls > 0
        if call.synchronises and takes_part.sum() > 1:
            time = call.time[takes_part]
            found.append((time.mean() - time.min(), ranks[takes_part][time.argmin()], _name(call)))
    found.sort(key=lambda each: -each[0])
    return [((milliseconds(lost), str(rank)), name) for lost, rank, name in found]


def _waits(summary: Summary) -> Rows:
    pairs = communication.waiting(summary.data)
    pairs = tables.take(pairs, np.argsort(-pairs["sum"], kind="stable"))
    columns = (pairs[name].tolist() for name in ("sum", "count", "rank", "peer"))
    return [
        ((milliseconds(time), f"{count:,}"), f"{rank} waits for {peer}")
        for time, count, rank, peer in zip(*columns, strict=True)
    ]


def _by_rank(ranks: Array, inside: Array, wall: Array) -> Rows:
    return [
        (
            (
                f"{100 * inside[at] / max(wall[at], 1):.1f}",
                milliseconds(inside[at]),
                milliseconds(wall[at] - inside[at]),
            ),
            str(ranks[at]),
        )
        for at in np.argsort(inside - wall, kind="stable").tolist()
    ]


def _table(headings: Sequence[str], name: str, rows: Rows, layout: Layout) -> Iterator[str]:
    shown = [(headings, name), *rows[: layout.limit]]
    widths = {h: 1 + max(len(cells[at]) for cells, _ in shown) for at, h in enumerate(headings)}
    wanted = min(max(len(text) for _, text in shown), _ROOM_FOR_NAMES)
    for heading in _EXPENDABLE:
        if layout.width and layout.width - sum(widths.values()) < wanted:
            widths.pop(heading, None)
    kept = [at for at, heading in enumerate(headings) if heading in widths]
    rows = [([cells[at] for at in kept], text) for cells, text in rows]
    return plain_table(list(widths), name, rows, layout.width, layout.limit)


def view(summary: Summary, layout: Layout) -> Iterator[str]:
    calls = communication.Calls(summary.data)
    if not (functions := calls.by_function()):
        raise no_calls()
    sites, wall = calls.by_call_site(), calls.wall_times()
    inside = np.sum([call.time for call in functions], axis=0)
    libraries = " and ".join(
        sorted({"MPI" if c.site.group == "mpi" else "OpenSHMEM" for c in functions})
    )

    def timed(chosen: list[Call]) -> Rows:
        return [(_cells(call, wall.sum()), _name(call)) for call in chosen]

    sections = [
        (
            "Calls; times are for one rank, counts and bytes for all",
            (*_TIMES, "Bytes"),
            "Name",
            timed(functions),
        ),
        ("Call sites", _TIMES, "Name", timed(sites)),
        (
            "Waiting in collectives, beyond the rank that comes last",
            ("Mean ms", "Last rank"),
            "Name",
            _late_ranks(sites, calls.ranks),
        ),
        ("Waiting in blocking sends and receives", ("ms", "Waits"), "Rank", _waits(summary)),
        (
            "Ranks, with the most work first",
            ("%Time", "Inside ms", "Outside ms"),
            "Rank",
            _by_rank(calls.ranks, inside, wall),
        ),
    ]
    share = inside.sum() / max(wall.sum(), 1)
    lines = [fitted(f"In {libraries}: {share:.1%} of the calling threads' time", layout.width)]
    for title, headings, name, rows in sections:
        if rows:
            lines += ["", fitted(title, layout.width)]
            lines += _table(headings, name, rows, layout)
    return iter(lines)
