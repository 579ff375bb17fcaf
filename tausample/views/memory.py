"""The memory view: the peak, the lines that allocate, leaks, timers and allocation classes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tausample.analysis import heap_use
from tausample.catalog import heap as kinds
from tausample.catalog import messages
from tausample.catalog.events import EventType
from tausample.catalog.groups import Group
from tausample.columns import moments, tables
from tausample.columns.tables import Table
from tausample.exporters import units
from tausample.exporters.names import site_name, timer_path
from tausample.exporters.sections import Amount, Column, Row, Section, Text
from tausample.profile.measurements import Measurements
from tausample.profile.topics import heap
from tausample.profile.tree import ROOT, Site
from tausample.text.cpp_names import in_brief
from tausample.views.request import Request

EVENTS_HINT = "For the heap, see --view memory."
_MOST_CALLERS = 8
_LINES_IN_A_PATH = 3  # on average, for --limit
_BYTES, _CALLS = Column("Bytes", units.BYTES), Column("Calls", units.COUNT)


def shows(event: EventType) -> bool:
    """Whether the flat view leaves an event to this one. It keeps those of allocation classes."""
    return event.kind.startswith("heap.") and not event.is_a(*heap_use.OF_CLASSES)


class _Path(NamedTuple):
    """The blocks that were allocated through one chain of calls."""

    size: int
    blocks: int
    lines: tuple[str, ...]  # the place of the allocation, its callers, and its timers
    source: Site | None


def _short(site: Site) -> str:
    brief = site._replace(function=site.function and in_brief(site.function))
    return site_name(brief, whole_paths=False)


def _place(origin: heap.Origin) -> str:
    return _short(origin.path[-1]) if origin.path else "[other paths]"


def _source(origin: heap.Origin) -> Site | None:
    return origin.path[-1] if origin.path else None


def _timers_over(data: Measurements, node: int) -> str:
    return timer_path(data.tree, node, is_brief=True) if node > ROOT else ""


def _whole_numbers(table: Table, *names: str) -> Iterator[tuple[int, ...]]:
    """Yields the rows of the named columns, rounded."""
    return zip(*(np.rint(table[name]).astype(np.int64).tolist() for name in names), strict=True)


def _in_bytes(size: int) -> Text:
    return [Amount(size, units.BYTES), " byte" if size == 1 else " bytes"]


def _in_blocks(paths: list[_Path]) -> Text:
    size, blocks = sum(path.size for path in paths), sum(path.blocks for path in paths)
    noun = " block" if blocks == 1 else " blocks"
    return [_in_bytes(size), " in ", Amount(blocks, units.COUNT), noun]


def _path_lines(origin: heap.Origin, timers: str) -> tuple[str, ...]:
    path = [site for site in origin.path[:-1] if not heap.is_in_runtime(site)]
    if any(site.group == Group.PYTHON for site in path):
        path = [site for site in path if site.function]  # which leaves room for Python's lines
    callers = [f"from {_short(site)}" for site in reversed(path) if site.function != "_start"]
    if len(callers) > _MOST_CALLERS + 1:
        callers[_MOST_CALLERS:] = [f"from {len(callers) - _MOST_CALLERS} more"]
    callee = origin.callee and origin.callee.function
    lines = [_place(origin) + (f", through {in_brief(callee)}" if callee else ""), *callers]
    if timers:
        lines.append(f"under {timers}")
    return tuple(lines)


def _paths(data: Measurements, origins: list[heap.Origin], totals: Table, kind: str) -> list[_Path]:
    """Returns the paths of one kind of origin, those with the most bytes first."""
    is_meant = np.array([origin.kind == kind for origin in origins], bool)[totals["origin"]]
    rows = moments.merge_by(tables.take(totals, is_meant), ["origin", "node"])
    sizes: Counter[tuple[str, ...]] = Counter()
    counts: Counter[tuple[str, ...]] = Counter()
    sources = {}
    for origin, node, size, count in _whole_numbers(rows, "origin", "node", "sum", "count"):
        lines = _path_lines(origins[origin], _timers_over(data, node))
        sizes[lines] += size
        counts[lines] += count
        sources[lines] = _source(origins[origin])
    return [
        _Path(size, counts[lines], lines, sources[lines]) for lines, size in sizes.most_common()
    ]


def _path_table(
    title: Text, paths: list[_Path], limit: int | None, has_blocks: bool = True
) -> Section:
    """Returns a table of paths. Each takes several lines, so fewer than `limit` are shown."""
    columns = [_BYTES, Column("Blocks", units.COUNT)] if has_blocks else [_BYTES]
    rows = [
        Row([size, blocks] if has_blocks else [size], lines[0], details=lines[1:], source=source)
        for size, blocks, lines, source in paths
    ]
    section = Section(title=title, columns=columns, name_heading="Allocated at", rows=rows)
    return section.limited(limit and -(-limit // _LINES_IN_A_PATH))


def _process_name(data: Measurements, thread: int) -> str:
    row = {
        name: data.threads.of([thread], name)[0]
        for name in ("executable", "pid", "rank", "launcher")
    }
    name = f"{str(row['executable']).rpartition('/')[2]} ({row['pid']})"
    return f"rank {row['rank']}, {name}" if data.has_ranks and not row["launcher"] else name


def _peak_table(request: Request, title: str, peaks: list[heap_use.Peak]) -> Section:
    rows = []
    for peak in peaks:
        name = _process_name(request.data, peak.threads[0])
        if timers := _timers_over(request.data, peak.node):
            name += f", under {timers}"
        rows.append(Row([peak.size, peak.time], name))
    return Section(
        title=title,
        columns=[_BYTES, Column("At (s)", units.SECONDS)],
        name_heading="Process",
        rows=rows,
    ).limited(request.limit)


def _heap_peaks(request: Request, origins: list[heap.Origin], totals: Table) -> Iterator[Section]:
    """Yields each process's peak, and then what the process with the highest held at its peak."""
    data = request.data
    peaks = heap_use.peaks(data, kinds.IN_USE)
    yield _peak_table(request, "Peak of the heap", peaks)
    if peaks:
        threads = peaks[0].threads
        own = tables.take(totals, np.isin(totals["thread"], threads))
        paths = _paths(data, origins, own, "peak")
        total = _in_bytes(sum(path.size for path in paths))
        title = [f"Held at the peak of {_process_name(data, threads[0])}: ", total]
        yield _path_table(title, paths, request.limit, has_blocks=False)


def _by_line(title: str, origins: list[heap.Origin], totals: Table, kind: str) -> Section:
    places: dict[str, int] = {}
    numbers = [places.setdefault(_place(o), len(places)) if o.kind == kind else -1 for o in origins]
    rows = totals | {"place": np.array(numbers, np.int64)[totals["origin"]]}
    rows = moments.merge_by(tables.take(rows, rows["place"] >= 0), ["place"])
    sources = {_place(origin): _source(origin) for origin in origins if origin.kind == kind}
    names, found = list(places), _whole_numbers(rows, "sum", "count", "min", "max", "place")
    return Section(
        title=title,
        columns=[_BYTES, _CALLS, Column("Min", units.BYTES), Column("Max", units.BYTES)],
        name_heading="Line",
        rows=[
            Row(values, names[at], source=sources[names[at]])
            for *values, at in sorted(found, reverse=True)
        ],
    )


def _leftovers(request: Request, origins: list[heap.Origin], totals: Table) -> Iterator[Section]:
    """Yields the blocks that were never freed."""
    leaks, kept, in_use = (
        _paths(request.data, origins, totals, kind) for kind in ("leak", "kept", "in use")
    )
    yield _path_table(["Leaks: ", _in_blocks(leaks)], leaks, request.limit)
    if kept:
        opening = "Kept by runtime libraries for their own use, and so no leaks: "
        yield Section(title=[opening, _in_blocks(kept)])
    title = ["Still in use in processes that did not call exit: ", _in_blocks(in_use)]
    yield _path_table(title, in_use, request.limit)
    # What was held at the peak is written with the leaks, as a process ends.
    has_ended = any(origins[origin].kind == "peak" for origin in np.unique(totals["origin"]))
    if has_ended and not (leaks or in_use):
        yield Section(title="No leaks in this selection.")


def _by_timer(data: Measurements) -> Section:
    headings = ("Allocated", "Freed", "Peak", "At entry", "At exit")
    return Section(
        title="Timers, in bytes",
        columns=[Column(heading, units.BYTES) for heading in headings],
        name_heading="Timer",
        rows=[
            Row(
                [timer.allocated, timer.freed, timer.peak, timer.at_entry, timer.at_exit],
                _timers_over(data, timer.node),
                source=data.tree.sites[timer.node],
            )
            for timer in heap_use.by_timer(data)
        ],
    )


def _by_class(data: Measurements) -> Section:
    rows = []
    for use in heap_use.by_class(data):
        allocated, freed = use.allocated, use.freed
        totals = [allocated.total, allocated.calls, freed.total, freed.calls]
        rows.append(Row([*totals, use.live, use.most_live], use.name))
    return Section(
        title="Allocation classes, in bytes",
        columns=[
            Column("Allocated", units.BYTES),
            _CALLS,
            Column("Freed", units.BYTES),
            _CALLS,
            Column("Live", units.BYTES),
            Column("Most live", units.BYTES),
        ],
        name_heading="Class",
        rows=rows,
    )


def sections(request: Request) -> Iterator[Section]:
    data, limit = request.data, request.limit
    origins, totals = heap.totals(data, ["thread", "node"])
    classes = _by_class(data)
    # The library maps the symmetric heap itself, so its blocks are in none of the other tables.
    symmetric_peaks = heap_use.peaks(data, messages.SYMMETRIC_HEAP_USED)
    symmetric = _peak_table(request, "Peak of OpenSHMEM's symmetric heap", symmetric_peaks)
    if not (origins or classes.rows):
        yield Section(title="No allocations were recorded. Use `tausample run --memory`.")
        yield symmetric
        return
    yield Section(title="Amounts are sums over all these threads and ranks.")
    yield from _heap_peaks(request, origins, totals)
    yield symmetric
    yield _by_line("Allocations", origins, totals, "allocate").limited(limit)
    yield _by_line("Frees", origins, totals, "free").limited(limit)
    yield _by_timer(data).limited(limit)
    yield from _leftovers(request, origins, totals)
    yield classes.limited(limit)
