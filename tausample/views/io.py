"""The I/O view: bytes, time and bandwidth by file and by timer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tausample.analysis import io_lines, io_traffic
from tausample.analysis.io_traffic import OF_MPI, OF_SYSTEM_CALLS, Flow, Sums, Traffic
from tausample.catalog import io
from tausample.catalog.events import EventType
from tausample.exporters import units
from tausample.exporters.names import site_name, timer_path
from tausample.exporters.sections import Column, Expendable, Row, Section, Value
from tausample.profile.events import ALL_CONTEXTS
from tausample.profile.tree import ROOT, Site
from tausample.text import python_paths
from tausample.text.printable import counted
from tausample.views.request import Request

EVENTS_HINT = "For I/O by file, see --view io."
_FILES_UNDER_A_TIMER = 3
_COLUMNS = [
    column
    for heading in ("Bytes Read", "Bytes Written")
    for column in (
        Column(heading, units.BYTES),
        Column("Calls", units.COUNT),
        Column("msec", units.MILLISECONDS),
        Column("MB/s", units.MEGABYTES_A_SECOND),
    )
]
_EXPENDABLE = [Expendable("msec", 24), Expendable("Calls", 24)]


def shows(event: EventType) -> bool:
    """Whether the flat view leaves an event to this one. It keeps the totals over all files."""
    return event.is_a(*OF_SYSTEM_CALLS) and bool(event.attributes.get("file"))


class _Line(NamedTuple):
    traffic: Traffic
    name: str
    indent: str = ""
    source: Site | None = None


def _values(flow: Flow) -> list[Value]:
    if not flow.calls:
        return [flow.bytes or None, None, None, None]
    return [flow.bytes, flow.calls, flow.time, flow.bandwidth]


def _weight(traffic: Traffic, order: str) -> float:
    """Returns what rows are sorted by."""
    measure = {"calls": "calls", "inclusive": "microseconds"}.get(order, "bytes")
    return float(getattr(traffic.reads, measure) + getattr(traffic.writes, measure))


def _files(sums: Sums, node: int, request: Request) -> list[_Line]:
    """The files of Python's imports share a line, unless all rows are asked for."""
    files = {file: traffic for file, traffic in sums[node].items() if file}
    imported = list(filter(python_paths.is_for_imports, files))
    lines = []
    if request.limit and len(imported) > 1:
        name = f"Python's imports ({counted(len(imported), 'file')})"
        lines.append(_Line(sum((files.pop(file) for file in imported), Traffic()), name))
    lines += [_Line(traffic, file) for file, traffic in files.items()]
    return sorted(lines, key=lambda line: (-_weight(line.traffic, request.order), line.name))


def _timers(sums: Sums, request: Request, code: dict[int, Counter[Site]]) -> Iterator[_Line]:
    """Yields each timer, followed by the files that it used most.

    `code` has the time of the lines that do I/O in each timer.
    """
    most_files, order = _FILES_UNDER_A_TIMER if request.limit else None, request.order
    nodes = sums.keys() - {ALL_CONTEXTS}
    for node in sorted(nodes, key=lambda node: -_weight(sums[node][None], order)):
        costliest = code[node].most_common(1)[0][0] if node in code else None
        yield _Line(sums[node][None], timer_path(request.data.tree, node), source=costliest)
        yield from (line._replace(indent="  ") for line in _files(sums, node, request)[:most_files])


def _table(title: str, lines: Sequence[_Line], name_heading: str) -> Section:
    """Returns a table of `lines`, without the columns that are empty."""
    rows = [[*_values(line.traffic.reads), *_values(line.traffic.writes)] for line in lines]
    used = [at for at in range(len(_COLUMNS)) if any(row[at] is not None for row in rows)]
    return Section(
        title=title,
        columns=[_COLUMNS[at] for at in used],
        name_heading=name_heading,
        rows=[
            Row([row[at] for at in used], line.name, line.indent, source=line.source)
            for row, line in zip(rows, lines, strict=True)
        ],
        expendable=_EXPENDABLE,
        keeps_ends_of_names=True,
    )


def _by_line(code: dict[int, Counter[Site]]) -> Section:
    return Section(
        title="Lines that call for I/O; their time is from samples and waits",
        columns=[Column("msec", units.MILLISECONDS)],
        name_heading="Line",
        rows=[
            Row([time], site_name(line, whole_paths=False), source=line)
            for line, time in sum(code.values(), Counter[Site]()).most_common()
        ],
    )


def _sections(request: Request) -> Iterator[Section]:
    data = request.data
    system, mpi = io_traffic.sums(data, OF_SYSTEM_CALLS), io_traffic.sums(data, OF_MPI)
    other = io_traffic.other_bytes(data)
    code = io_lines.by_timer(request.case) if system else {}
    if not (system or other or mpi):
        if io_traffic.was_recorded(data):
            yield Section(title="No I/O in this selection.")
        else:
            yield Section(title="No I/O was recorded. Record with --io.")
    if system:
        files, count = _files(system, ALL_CONTEXTS, request), sum(map(bool, system[ALL_CONTEXTS]))
        whole = _Line(system[ALL_CONTEXTS][None], f"all ({counted(count, 'file')})")
        yield _table("I/O by file, summed over these threads", [whole, *files], "File")
        yield _by_line(code)
    if other:
        rest = Traffic(*(Flow(bytes=other.get(each, 0)) for each in (io.READ, io.WRITE)))
        title = "Other I/O, seen only in /proc, such as the loader's or a static program's"
        yield _table(title, [_Line(rest, "not known")], "File")
    if system.keys() - {ALL_CONTEXTS, ROOT}:
        timers = list(_timers(system, request, code))
        yield _table("I/O by timer, without the timers inside it", timers, "Timer")
    if mpi:
        lines = [_Line(mpi[ALL_CONTEXTS][None], "all"), *_timers(mpi, request, {})]
        yield _table("MPI-IO; MB/s is the mean of the calls' own", lines, "Timer")


def sections(request: Request) -> Iterator[Section]:
    return (section.limited(request.limit) for section in _sections(request))
