"""The memory view: the peak, the lines that allocate, leaks, timers and allocation classes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample import heap_events, moments, tables
from tausample.cpp_names import in_brief
from tausample.exporters.names import site_name
from tausample.exporters.text import Layout, fitted, plain_table
from tausample.printable import counted, printable
from tausample.profile import heap
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, Site
from tausample.profile.views import Summary
from tausample.tables import Array, Table

_MOST_CALLERS = 8
_LINES_IN_PATH = 3
Rows = list[tuple[Sequence[str], str]]


class _Path(NamedTuple):
    size: int
    blocks: int
    lines: tuple[str, ...]


def _amount(value: float) -> str:
    return f"{round(value):,}"


def _short(site: Site) -> str:
    return site_name(site._replace(function=site.function and in_brief(site.function)), False)


def _place(origin: heap.Origin) -> str:
    return _short(origin.path[-1]) if origin.path else "[other paths]"


def _timer_path(data: Measurements, node: int) -> str:
    names = []
    while node > ROOT:
        names.append(_short(data.tree.sites[node]._replace(file=None, module=None)))
        node = data.tree.parents[node]
    return " => ".join(reversed(names))


def _table(
    title: str, headings: Sequence[str], name: str, rows: Rows, layout: Layout
) -> Iterator[str]:
    if rows:
        yield from ("", fitted(title, layout.width))
        yield from plain_table(headings, name, rows, layout.width, layout.limit)


def _values_of(data: Measurements, text: str) -> Table:
    is_meant = np.array([name.text == text for name in data.event_names], bool)
    return tables.take(data.events, is_meant[data.events["event"]])


def _tuples(table: Table, *names: str) -> Iterator[tuple[int, ...]]:
    return zip(*(np.rint(table[name]).astype(np.int64).tolist() for name in names), strict=True)


def _peaks(data: Measurements, values: Table) -> list[tuple[int, Array]]:
    """For each process, the highest first: the row of its highest value, and its threads."""
    found, by_thread = [], np.argsort(values["thread"], kind="stable")
    for _, threads in data.threads.groupby(["rank", "process"]):
        ids = threads.index.to_numpy()
        span = values["thread"].searchsorted([ids.min(), ids.max() + 1], sorter=by_thread)
        if len(rows := by_thread[slice(*span)]):
            found.append((int(rows[values["max"][rows].argmax()]), ids))
    return sorted(found, key=lambda each: -values["max"][each[0]])


def _process_name(data: Measurements, thread: int) -> str:
    row = data.threads.loc[thread]
    program = str(row["executable"]).rpartition("/")[2]
    is_rank = data.has_ranks and not row["launcher"]
    return printable(f"rank {row['rank']}, " * bool(is_rank) + f"{program} ({row['pid']})")


def _peak_tables(
    data: Measurements, origins: list[heap.Origin], totals: Table, layout: Layout
) -> Iterator[str]:
    values = _values_of(data, heap_events.IN_USE)
    peaks, rows = _peaks(data, values), Rows()
    for row, threads in peaks:
        timers = _timer_path(data, values["node"][row])
        when = data.slices[values["slice"][row]].mean() / 1e9
        name = _process_name(data, threads[0]) + f", under {timers}" * bool(timers)
        rows.append(([_amount(values["max"][row] * heap_events.KILOBYTE), f"{when:.1f}"], name))
    yield from _table("Peak of the heap", ("Bytes", "At (s)"), "Process", rows, layout)
    for _, threads in peaks[:1]:
        own = tables.take(totals, np.isin(totals["thread"], threads))
        if paths := _paths(data, origins, own, "peak"):
            total = counted(sum(path.size for path in paths), "byte")
            title = f"Held at the peak of {_process_name(data, threads[0])}: {total}"
            yield from _path_table(title, paths, layout, has_blocks=False)


def _by_line(origins: list[heap.Origin], totals: Table, kind: str) -> Rows:
    places: dict[str, int] = {}
    numbers = [places.setdefault(_place(o), len(places)) if o.kind == kind else -1 for o in origins]
    rows = totals | {"place": np.array(numbers, np.int64)[totals["origin"]]}
    rows = moments.merge_by(tables.take(rows, rows["place"] >= 0), ["place"])
    names, found = list(places), _tuples(rows, "sum", "count", "min", "max", "place")
    return [(list(map(_amount, each)), names[at]) for *each, at in sorted(found, reverse=True)]


def _path_lines(origin: heap.Origin, timers: str) -> list[str]:
    path = [site for site in origin.path[:-1] if not heap.is_in_runtime(site)]
    callers = [f"  from {_short(site)}" for site in reversed(path) if site.function != "_start"]
    if len(callers) > _MOST_CALLERS + 1:
        callers[_MOST_CALLERS:] = [f"  from {len(callers) - _MOST_CALLERS} more"]
    callee = origin.callee and origin.callee.function
    first = _place(origin) + (f", through {printable(in_brief(callee))}" if callee else "")
    return [first, *callers, *[f"  under {timers}"] * bool(timers)]


def _paths(data: Measurements, origins: list[heap.Origin], totals: Table, kind: str) -> list[_Path]:
    """The most bytes first."""
    is_meant = np.array([origin.kind == kind for origin in origins], bool)[totals["origin"]]
    rows = moments.merge_by(tables.take(totals, is_meant), ["origin", "node"])
    sizes: Counter[tuple[str, ...]] = Counter()
    counts: Counter[tuple[str, ...]] = Counter()
    for origin, node, size, count in _tuples(rows, "origin", "node", "sum", "count"):
        lines = tuple(_path_lines(origins[origin], _timer_path(data, node)))
        sizes[lines] += size
        counts[lines] += count
    return [_Path(size, counts[lines], lines) for lines, size in sizes.most_common()]


def _in_blocks(paths: list[_Path]) -> str:
    size, blocks = sum(path.size for path in paths), sum(path.blocks for path in paths)
    return f"{counted(size, 'byte')} in {counted(blocks, 'block')}"


def _path_table(
    title: str, paths: list[_Path], layout: Layout, has_blocks: bool = True
) -> Iterator[str]:
    """A path takes several lines, so fewer are shown than a table has rows."""
    shown, rows = paths[: layout.limit and -(-layout.limit // _LINES_IN_PATH)], Rows()
    headings = ("Bytes", "Blocks")[: 1 + has_blocks]
    for size, blocks, (first, *rest) in shown:
        rows.append(([_amount(size), _amount(blocks)][: len(headings)], first))
        rows += (([""] * len(headings), line) for line in rest)
    yield from ("", fitted(title, layout.width))
    yield from plain_table(headings, "Allocated at", rows, layout.width)
    if hidden := len(paths) - len(shown):
        yield fitted(f"... and {hidden:,} more; --limit 0 shows all.", layout.width)


def _leftovers(
    data: Measurements, origins: list[heap.Origin], totals: Table, layout: Layout
) -> Iterator[str]:
    leaks, kept, in_use = (_paths(data, origins, totals, k) for k in ("leak", "kept", "in use"))
    if leaks:
        yield from _path_table(f"Leaks: {_in_blocks(leaks)}", leaks, layout)
    if kept:
        yield ""
        text = f"Kept by runtime libraries for their own use, and so no leaks: {_in_blocks(kept)}"
        yield fitted(text, layout.width)
    if in_use:
        title = f"Still in use in processes that did not call exit: {_in_blocks(in_use)}"
        yield from _path_table(title, in_use, layout)
    # What was held at the peak is written with the leaks, as a process ends.
    has_ended = any(origins[origin].kind == "peak" for origin in np.unique(totals["origin"]))
    if has_ended and not (leaks or in_use):
        yield from ("", "No leaks in this selection.")


def _timers(data: Measurements) -> Rows:
    """A timer's bytes include those of the timers inside it."""
    parents, amounts = data.tree.parents, np.zeros((3, len(data.tree)))
    for amount, text in zip(amounts[:2], (heap_events.ALLOCATE, heap_events.FREE), strict=True):
        values = _values_of(data, text)
        np.add.at(amount, values["node"], values["sum"])
    for text in (heap_events.IN_USE, heap_events.AT_ENTRY):
        values = _values_of(data, text)
        np.maximum.at(amounts[2], values["node"], values["max"] * heap_events.KILOBYTE)
    for node in np.flatnonzero(data.tree.is_kind("timer"))[:0:-1].tolist():
        amounts[:2, parents[node]] += amounts[:2, node]
        amounts[2, parents[node]] = amounts[2, [node, parents[node]]].max()
    means: list[dict[int, str]] = []
    for text in (heap_events.AT_ENTRY, heap_events.AT_EXIT):
        values = moments.merge_by(_values_of(data, text), ["node"])
        mean = values["sum"] / values["count"] * heap_events.KILOBYTE
        means.append(dict(zip(values["node"].tolist(), map(_amount, mean.tolist()), strict=True)))
    nodes = [node for node in np.flatnonzero(amounts[:2].any(axis=0)).tolist() if node != ROOT]
    return [
        (
            [*map(_amount, amounts[:, node].tolist()), *(mean.get(node, "-") for mean in means)],
            _timer_path(data, node),
        )
        for node in sorted(nodes, key=lambda node: -amounts[0, node])
    ]


def _classes(data: Measurements) -> Rows:
    totals = moments.merge_by(data.events, ["event"])
    found: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for event, *values in _tuples(totals, "event", "count", "sum", "max"):
        verb, _, name = data.event_names[event].text.partition(" ")
        found[name][f"{verb} "] = tuple(values)
    rows = []
    for name, events in sorted(found.items()):
        allocated, freed = (
            events.get(v) for v in (heap_events.CLASS_ALLOCATE, heap_events.CLASS_FREE)
        )
        if allocated or freed:
            (count, size, _), (frees, freed_size, _) = allocated or (0, 0, 0), freed or (0, 0, 0)
            live = events.get(heap_events.CLASS_LIVE)
            last = [_amount(size - freed_size), _amount(live[2])] if live else ["-", "-"]
            cells = [*map(_amount, (size, count, freed_size, frees)), *last]
            rows.append((-size, name, cells))
    return [(cells, printable(name)) for _, name, cells in sorted(rows)]


def view(summary: Summary, layout: Layout) -> Iterator[str]:
    data = summary.data
    origins, totals = heap.totals(data, ["thread", "node"])
    classes = _classes(data)
    if not (origins or classes):
        yield from ("", "No allocations were recorded. Use `tausample run --memory`.")
        return
    yield from ("", fitted("Amounts are sums over all these threads and ranks.", layout.width))
    yield from _peak_tables(data, origins, totals, layout)
    for title, kind in (("Allocations", "allocate"), ("Frees", "free")):
        rows = _by_line(origins, totals, kind)
        yield from _table(title, ("Bytes", "Calls", "Min", "Max"), "Line", rows, layout)
    headings = ("Allocated", "Freed", "Peak", "At entry", "At exit")
    yield from _table("Timers, in bytes", headings, "Timer", _timers(data), layout)
    yield from _leftovers(data, origins, totals, layout)
    columns = ("Allocated", "Calls", "Freed", "Calls", "Live", "Most live")
    yield from _table("Allocation classes, in bytes", columns, "Class", classes, layout)
