"""The flat and tree views as text, in the columns of TAU's pprof."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rich.cells import cell_len, set_cell_size

from tausample.cpp_names import in_brief, without_parameters
from tausample.exporters.names import THROTTLED, call_site_name, function_name, row_name, site_name
from tausample.profile.derived import Derived
from tausample.profile.tree import (
    CONTEXT,
    INCLUSIVE,
    SAMPLE,
    TIMER,
    UNWIND,
    WAITS,
    Site,
)
from tausample.profile.views import Row, Summary

# On a narrow terminal these columns go, in this order, while names have less room than this.
_EXPENDABLE = (("Inclusive usec/call", 48), ("#Subrs", 48), ("Min", 36), ("Max", 30), ("#Call", 30))
_LEAST_ROOM = 16
ORDERS = ("exclusive", "inclusive", "calls")


@dataclass(frozen=True)
class Layout:
    width: int | None  # None in a pipe: nothing is cut or left out
    limit: int | None = None
    sort: str = "exclusive"  # one of ORDERS, or a metric's column
    least_share: float = 0.0
    derived: Sequence[Derived] = ()


def milliseconds(nanoseconds: float) -> str:
    value = nanoseconds / 1e6
    if not value or value >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def _count(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() else f"{value:.1f}"


def _metric_cells(
    row: Row, summary: Summary, layout: Layout, side: str
) -> Iterator[tuple[tuple[str, str], str]]:
    data = summary.data
    for metric, column in zip(data.metrics, data.metric_columns, strict=True):
        mark = "~" * metric.is_estimate
        yield (metric.name, mark + "excl."), f"{row.counts[column]:,.0f}"
        if side == "inclusive":
            yield (metric.name, mark + "incl."), f"{row.counts[INCLUSIVE + column]:,.0f}"
    times = {"exclusive": row.exclusive, "inclusive": row.inclusive}
    for each in layout.derived:
        value = float(each.of(data.by_metric(row.counts | times, side == "inclusive")))
        yield (each.name, side[:4] + "."), "-" if np.isnan(value) else f"{value:.4g}"


def _cells(row: Row, summary: Summary, spread_of: str) -> dict[tuple[str, str], str]:
    cells = {
        ("%Time", ""): f"{100 * row.inclusive / summary.total:.1f}" if summary.total else "-",
        ("Exclusive", "msec"): milliseconds(row.exclusive),
        ("Inclusive", "msec"): milliseconds(row.inclusive),
        ("#Call", ""): _count(row.calls),
        ("#Subrs", ""): _count(row.subcalls),
        ("Inclusive", "usec/call"): f"{row.inclusive / row.calls / 1e3:.0f}" if row.calls else "-",
    }
    if summary.rank_count > 1:
        low, high = row.exclusive_range if spread_of == "exclusive" else row.inclusive_range
        cells["Min", spread_of[:4] + "."] = milliseconds(low)
        cells["Max", spread_of[:4] + "."] = milliseconds(high)
    return cells


def _name(site: Site, with_kind: bool = True) -> str:
    if site.group == "loop":
        return f"{site_name(site, whole_paths=False)} in {without_parameters(function_name(site))}"
    marks = (" (inlined)" * (site.group == "inlined")) + (" (guessed)" * site.guessed)
    marks += THROTTLED * (site.throttled and site.kind == TIMER)
    return (row_name if with_kind else site_name)(site, whole_paths=False) + marks


def fitted(text: str, room: int | None) -> str:
    return text if room is None or cell_len(text) <= room else set_cell_size(text, room - 3) + "..."


def _fitted_name(site: Site, room: int | None) -> str:
    """Gives up parameters, a bare module, the kind, and last the front of the name."""
    if room is None or cell_len(_name(site)) <= room or site.group == "loop":
        return fitted(_name(site), room)
    site = site._replace(function=site.function and in_brief(site.function))
    if cell_len(_name(site)) > room and site.function and not site.line:
        site = site._replace(group="note")
    if cell_len(_name(site)) <= room:
        return _name(site)
    # The Exclusive column still tells a sample from a caller.
    name = _name(site, with_kind=site.kind in (CONTEXT, *WAITS))
    if cell_len(name) <= room or site.kind in (CONTEXT, *WAITS):
        return fitted(name, room)
    name = function_name(site) + (f":{site.line}" if site.line else "")
    return name if cell_len(name) <= room else fitted("..." + name[3 - room :], room)


def table(
    rows: Sequence[tuple[str, Row]], summary: Summary, spread_of: str, layout: Layout
) -> Iterator[str]:
    """`rows` have the text that goes before their names."""
    cells, width = [_cells(row, summary, spread_of) for _, row in rows], layout.width
    has_counts = any(any(row.counts.values()) for _, row in rows) or not summary.data.metrics
    for texts, (_, row) in zip(cells, rows, strict=True):
        if has_counts:
            texts.update(_metric_cells(row, summary, layout, spread_of))
    widths = {
        heading: max(*map(len, heading), *(len(each[heading]) for each in cells))
        for heading in cells[0]
    }
    for title, wanted in _EXPENDABLE:
        if width and width - sum(widths.values()) - len(widths) < wanted:
            widths = {h: size for h, size in widths.items() if not " ".join(h).startswith(title)}
    room = width and max(width - sum(widths.values()) - len(widths), _LEAST_ROOM)

    def line(texts: dict[tuple[str, str], str], name: str) -> str:
        columns = [texts[heading].rjust(size) for heading, size in widths.items()]
        return fitted(" ".join([*columns, name]).rstrip(), width)

    headings = [line({h: h[part] for h in widths}, name) for part, name in enumerate(("Name", ""))]
    yield from headings
    yield "-" * (width or len(headings[0]) + 32)
    for (guide, row), texts in zip(rows, cells, strict=True):
        indent = "..." + guide[3 - room // 2 :] if room and len(guide) > room // 2 else guide
        yield line(texts, indent + _fitted_name(row.site, room and room - len(indent)))


def plain_table(
    headings: Sequence[str],
    name_heading: str,
    rows: Sequence[tuple[Sequence[str], str]],
    width: int | None,
    limit: int | None = None,
) -> Iterator[str]:
    """Each row has its cells and a name."""
    shown = [(headings, name_heading), *rows[:limit]]
    widths = [max(len(cells[column]) for cells, _ in shown) for column in range(len(headings))]
    lines = [" ".join([*map(str.rjust, cells, widths), name]).rstrip() for cells, name in shown]
    lines.insert(1, "-" * (width or len(lines[0]) + 32))
    if hidden := len(rows) + 1 - len(shown):
        lines.append(f"... and {hidden:,} more; --limit 0 shows all.")
    return (fitted(line, width) for line in lines)


def _call_site_row(row: Row, caller: Site) -> Row:
    name = call_site_name(function_name(row.site), caller, whole_paths=False)
    return replace(row, site=Site(TIMER, "note", name))


def flat_view(summary: Summary, layout: Layout) -> Iterator[str]:
    rows = summary.flat()
    frames = (SAMPLE, UNWIND) if layout.sort in ("inclusive", "calls") else (SAMPLE,)
    loops = [row for row in rows if row.site.group == "loop" and row.site.kind not in WAITS]
    waits = [
        row
        for row in rows
        if row.site.kind in WAITS
        if (row.inclusive if row.site.group == "cause" or UNWIND in frames else row.exclusive)
        > layout.least_share * summary.total
    ]
    for title, chosen in {
        "Timers": [row for row in rows if row.site.kind in (TIMER, CONTEXT)],
        "Call sites": [_call_site_row(*pair) for pair in summary.call_sites()],
        "Samples": [row for row in rows if row.site.kind in frames and row.site.group != "loop"],
        "Loops": loops,
        "Waits": waits,
    }.items():
        order = "inclusive" if title == "Waits" and layout.sort != "calls" else layout.sort
        chosen.sort(key=lambda r: (-getattr(r, order, r.counts.get(order, 0)), -r.inclusive))
        if not chosen:
            continue
        yield from ("", title)
        shown = [("", row) for row in chosen[: layout.limit]]
        spread_of = "inclusive" if layout.sort == "inclusive" or title != "Samples" else "exclusive"
        yield from table(shown, summary, spread_of, layout)
        if hidden := len(chosen) - len(shown):
            yield fitted(f"... and {hidden:,} more; --limit 0 shows all.", layout.width)


def with_guides(depth_first: Iterable[tuple[int, bool, bool, Row]]) -> list[tuple[str, Row]]:
    """Only a fork indents, so that a long chain of calls stays readable."""
    rows: list[tuple[str, Row]] = []
    guides = [""]
    for depth, has_siblings, is_last, row in depth_first:
        del guides[depth + 1 :]
        mark, guide = (("`-", "  ") if is_last else ("|-", "| ")) if has_siblings else ("", "")
        rows.append((guides[depth] + mark, row))
        guides.append(guides[depth] + guide)
    return rows


def tree_view(summary: Summary, layout: Layout) -> Iterator[str]:
    return paths_table(with_guides(summary.tree(layout.least_share)), summary, layout)


def paths_table(rows: Sequence[tuple[str, Row]], summary: Summary, layout: Layout) -> Iterator[str]:
    if not rows:
        return
    yield ""
    yield from table(rows, summary, "inclusive", layout)
    if layout.least_share:
        note = f"Rows under {layout.least_share:.2%} are left out; --min-percent 0 shows all."
        yield fitted(note, layout.width)
