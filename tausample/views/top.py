"""The frames of `tausample top`: what a job has done in the last seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tausample.analysis import headline, top_figures
from tausample.analysis.rank_means import Summary
from tausample.analysis.top_figures import Spot, SpotTime
from tausample.exporters import units
from tausample.exporters.names import plain_name
from tausample.exporters.sections import Column, Expendable, Row, Section
from tausample.exporters.summary import words
from tausample.exporters.text import sections
from tausample.exporters.text.fitting import fitted
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.text.printable import counted, listed, printable
from tausample.text.python_paths import short_path

TABLES = FUNCTIONS, LINES, RANKS = "functions", "lines", "ranks"
_LEAST_SHARE = 0.0005  # which is written as 0.1
_PART_HEADINGS = {
    "compute": "%Compute",
    "mpi": "%MPI",
    "openmp": "%OpenMP",
    "io": "%I/O",
    "kernel": "%Kernel",
    "blocked": "%Blocked",
    "preempted": "%Preempted",
}
_RARE_PARTS = ("mpi", "openmp", "io")  # which have a column only if they have any time
_TABLE_FRAME = 4  # the lines of a table that are no rows: a blank, headings, a rule, and "more"
_MOST_WARNINGS = 2
# A view of one node, or of a job that is starting, lacks ranks as a matter of course.
_OF_MISSING_RANKS = "missing_ranks."


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Which tables a frame has, and how much room."""

    tables: tuple[str, ...] = (FUNCTIONS, RANKS)
    width: int | None = None  # None in a pipe, where nothing is cut
    height: int | None = None
    limit: int | None = None  # on the rows of each table
    skipped: int = 0  # rows of the last table, which have been scrolled past


def _spot_name(spot: Spot | None) -> str:
    if spot is None:
        return ""
    name = plain_name(spot.label)
    if spot.caller:
        name += f" from {plain_name(spot.caller)}"
    if spot.file and spot.line:
        name += f"  {short_path(spot.file)}:{spot.line}"
    return name


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


class Frame:
    """The figures of one refresh, which can be laid out at any size."""

    def __init__(self, data: Measurements) -> None:
        self._has_ranks, self._has_waits = data.has_ranks, data.has_waits
        summary = Summary(data)
        self._figures = top_figures.of(summary)
        self._worker = "rank" if data.has_ranks else "thread"
        self._heading = self._heading_of(data, summary)
        notes = (each for each in data.warnings if not each.code.startswith(_OF_MISSING_RANKS))
        self._warnings = [f"Warning: {each}" for each in notes]

    def _heading_of(self, data: Measurements, summary: Summary) -> list[str]:
        programs = data.threads.where(~summary.is_idle[data.threads.ids]).programs()
        start, end = parts.time_covered(data) or (0, 0)
        workers = counted(len(self._figures.workers), self._worker)
        samples = counted(headline.sample_count(data), "sample")
        when = f"{(end - start) / 1e9:.1f} s up to {_clock(headline.duration(data))}"
        shares = {name: each for name, each in self._figures.shares.items() if each >= _LEAST_SHARE}
        split = [f"{share:.1%} {words.PART_NAMES[name]}" for name, share in shares.items()]
        return [
            f"{listed(programs, 3) or 'No program yet'}: {workers}, {when}, {samples}",
            f"Wall time: {', '.join(split) or 'none'}",
        ]

    def _spots(self, spots: Sequence[SpotTime], heading: str) -> Section:
        has_several = len(self._figures.workers) > 1
        headings = ["%Time", "%Running", "%Blocked", "%Preempted"] if self._has_waits else ["%Time"]
        columns = [Column(each, units.SHARE) for each in headings]
        if has_several:
            where = "Rank" if self._has_ranks else "TID"
            columns += [Column("%Max", units.SHARE), Column(where, units.INTEGER)]
        rows = []
        for each in (spot for spot in spots if spot.share >= _LEAST_SHARE):
            values = [each.share, each.running, each.blocked, each.preempted][: len(headings)]
            values += [each.most, each.busiest] if has_several else []
            rows.append(Row(values, _spot_name(each.spot)))
        spare = [("%Running", 56), ("%Preempted", 44), ("TID", 44), ("%Blocked", 32)]
        expendable = [Expendable(*each) for each in spare]
        return Section(columns=columns, name_heading=heading, rows=rows, expendable=expendable)

    def _workers(self, room: int | None) -> Section:
        """Returns the ranks in order, or those that compute most first if not all have room."""
        workers = self._figures.workers
        if room is not None and len(workers) > room:
            workers = sorted(workers, key=lambda each: -each.shares["compute"])
        absent = [name for name in _RARE_PARTS if not any(each.shares[name] for each in workers)]
        parts = [name for name in _PART_HEADINGS if name not in absent]
        number, name = ("Rank", "Host") if self._has_ranks else ("TID", "Thread")
        return Section(
            columns=[
                Column(number, units.INTEGER),
                Column(name, units.WORD),
                *(Column(_PART_HEADINGS[part], units.SHARE) for part in parts),
            ],
            name_heading="Mostly in",
            rows=[
                Row(
                    [
                        each.number,
                        fitted(printable(each.name), 20),
                        *(each.shares[n] for n in parts),
                    ],
                    _spot_name(each.spot),
                )
                for each in workers
            ],
            expendable=[Expendable("Host", 48), Expendable("%Kernel", 40), Expendable("%Pre", 30)],
        )

    def _table(self, name: str, room: int | None) -> Section:
        if name == RANKS:
            return self._workers(room)
        if name == LINES:
            return self._spots(self._figures.lines, "Line")
        return self._spots(self._figures.functions, "Function, and its hottest line")

    def row_count(self, table: str) -> int:
        return len(self._table(table, None).rows)

    def _rooms(self, layout: Layout, other_lines: int) -> list[int | None]:
        """Returns how many rows each table may have. One gets what the other leaves of its half."""
        counts = [min(self.row_count(each), layout.limit or 1 << 30) for each in layout.tables]
        if layout.height is None:
            return [*counts]
        room = max(layout.height - other_lines - _TABLE_FRAME * len(counts), len(counts))
        last = min(counts[-1], max(room // len(counts), room - sum(counts[:-1])))
        return [*(min(count, room - last) for count in counts[:-1]), last]

    def lines(self, layout: Layout, remarks: Sequence[str] = ()) -> list[str]:
        """Returns the frame as printable lines. `remarks` follow its heading."""
        warnings = self._warnings[: _MOST_WARNINGS if layout.height else None]
        found = [printable(line) for line in (*self._heading, *remarks, *warnings)]
        for name, room in zip(layout.tables, self._rooms(layout, len(found)), strict=True):
            table = self._table(name, room)
            skipped = layout.skipped if name == layout.tables[-1] else 0
            rows = table.rows[max(min(skipped, len(table.rows) - (room or 0)), 0) :]
            notes = [f"... and {len(rows[room:]):,} more"] if room and rows[room:] else []
            found += sections.lines([replace(table, rows=rows[:room], notes=notes)], layout.width)
        return [fitted(line, layout.width) for line in found][: layout.height]
