"""The I/O view: bytes, time and bandwidth by file and by timer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tausample import io_events
from tausample.exporters.names import site_name
from tausample.exporters.text import Layout, fitted, milliseconds, plain_table
from tausample.printable import counted, printable
from tausample.profile import events
from tausample.profile.events import ALL_CONTEXTS
from tausample.profile.tree import ROOT, Tree
from tausample.profile.views import Summary

_FILES_UNDER_A_TIMER = 3
_LEAST_ROOM = 24


@dataclass
class _Flow:
    """One direction."""

    bytes: float = 0
    calls: int = 0
    microseconds: float = 0
    timed_calls: int = 0
    rates: float = 0  # the sum of the calls' own
    rated_calls: int = 0

    def add(self, quantity: str, count: int, total: float) -> None:
        if quantity == "bytes":
            self.bytes, self.calls = self.bytes + total, self.calls + count
        elif quantity == "time":
            self.microseconds += total
            self.timed_calls += count
        else:
            self.rates, self.rated_calls = self.rates + total, self.rated_calls + count

    @property
    def bandwidth(self) -> str:
        if not (self.microseconds or self.rated_calls):
            return "-"
        if self.microseconds:
            value = self.bytes * self.timed_calls / max(self.calls, 1) / self.microseconds
        else:
            value = self.rates / self.rated_calls
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.3f}"

    def cells(self) -> list[str]:
        if not self.calls:
            return ["-"] * 4
        time = milliseconds(self.microseconds * 1e3) if self.timed_calls else "-"
        return [f"{self.bytes:,.0f}", f"{self.calls:,}", time, self.bandwidth]


@dataclass
class _Traffic:
    flows: tuple[_Flow, _Flow] = field(default_factory=lambda: (_Flow(), _Flow()))

    def weight(self, layout: Layout) -> float:
        measure = {"calls": "calls", "inclusive": "microseconds"}.get(layout.sort, "bytes")
        return float(sum(getattr(flow, measure) for flow in self.flows))


# By timer node or ALL_CONTEXTS, and then by file or None for all.
_Sums = dict[int, dict[str | None, _Traffic]]
_Line = tuple[_Traffic, str]
_HEADINGS = ("Bytes Read", "Calls", "msec", "MB/s", "Bytes Written", "Calls", "msec", "MB/s")


def _sums(summary: Summary, is_mpi: bool) -> _Sums:
    meanings = [io_events.parse(name.text) for name in summary.data.event_names]
    totals = events.totals(summary.data, by_thread=False)
    sums: _Sums = defaultdict(lambda: defaultdict(_Traffic))
    columns = (totals[name].tolist() for name in ("event", "node", "count", "sum"))
    for event, node, count, total in zip(*columns, strict=True):
        if (meaning := meanings[event]) and meaning.is_mpi == is_mpi:
            sums[node][meaning.file].flows[meaning.is_write].add(meaning.quantity, count, total)
    return sums


def _files(sums: _Sums, node: int, layout: Layout) -> list[_Line]:
    named = [(traffic, printable(file)) for file, traffic in sums[node].items() if file]
    return sorted(named, key=lambda line: (-line[0].weight(layout), line[1]))


def _path(tree: Tree, node: int) -> str:
    names: list[str] = []
    while node != ROOT or not names:
        names.append(site_name(tree.sites[node]._replace(file=None, module=None), False))
        node = max(tree.parents[node], ROOT)
    return " => ".join(reversed(names))


def _timers(sums: _Sums, tree: Tree, layout: Layout) -> Iterator[_Line]:
    most_files = _FILES_UNDER_A_TIMER if layout.limit else None
    for node in sorted(sums.keys() - {ALL_CONTEXTS}, key=lambda n: -sums[n][None].weight(layout)):
        yield sums[node][None], _path(tree, node)
        yield from ((each, f"  {name}") for each, name in _files(sums, node, layout)[:most_files])


def _table(title: str, lines: Sequence[_Line], what: str, layout: Layout) -> Iterator[str]:
    rows = [[cell for flow in traffic.flows for cell in flow.cells()] for traffic, _ in lines]
    widths = {
        column: max(len(row[column]) for row in [_HEADINGS, *rows]) + 1
        for column in range(len(_HEADINGS))
        if any(row[column] != "-" for row in rows)
    }
    for expendable in ("msec", "Calls"):
        if layout.width and layout.width - sum(widths.values()) < _LEAST_ROOM:
            widths = {at: size for at, size in widths.items() if _HEADINGS[at] != expendable}
    room = layout.width and max(layout.width - sum(widths.values()), 8)
    shown = [
        ([row[column] for column in widths], _ending(name, room))
        for row, (_, name) in zip(rows, lines, strict=True)
    ]
    yield from ("", fitted(title, layout.width))
    yield from plain_table(
        [_HEADINGS[at] for at in widths], what, shown, layout.width, layout.limit
    )


def _ending(name: str, room: int | None) -> str:
    """The end of a path says the most."""
    indent = name[: len(name) - len(name.lstrip(" "))][:2]
    return name if not room or len(name) <= room else f"{indent}...{name[len(indent) + 3 - room :]}"


def view(summary: Summary, layout: Layout) -> Iterator[str]:
    system, mpi = _sums(summary, is_mpi=False), _sums(summary, is_mpi=True)
    if not (system or mpi):
        has_any = any(io_events.parse(name.text) for name in summary.data.event_names)
        text = "No I/O in this selection." if has_any else "No I/O was recorded. Record with --io."
        yield from ("", fitted(text, layout.width))
    tree = summary.data.tree
    if system:
        files = _files(system, ALL_CONTEXTS, layout)
        whole = system[ALL_CONTEXTS][None], f"all ({counted(len(files), 'file')})"
        yield from _table("I/O by file, summed over these threads", [whole, *files], "File", layout)
    if system.keys() - {ALL_CONTEXTS, ROOT}:
        timers = list(_timers(system, tree, layout))
        yield from _table("I/O by timer, without the timers inside it", timers, "Timer", layout)
    if mpi:
        lines = [(mpi[ALL_CONTEXTS][None], "all"), *_timers(mpi, tree, layout)]
        yield from _table("MPI-IO; MB/s is the mean of the calls' own", lines, "Timer", layout)
