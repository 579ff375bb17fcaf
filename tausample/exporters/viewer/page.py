"""Puts a profile's page together."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.analysis import code_kinds
from tausample.analysis.findings.case import Case
from tausample.analysis.overview.overview import of_case
from tausample.analysis.rules.trust import Check
from tausample.columns.tables import Table
from tausample.exporters.summary.words import PART_NAMES
from tausample.exporters.viewer import (
    events,
    nodes,
    overview,
    sections,
    sources,
    threads,
    trust,
    values,
)
from tausample.exporters.viewer.document import self_contained
from tausample.exporters.viewer.layouts import Layout
from tausample.exporters.viewer.links import Links
from tausample.profile import start_up
from tausample.profile.measurements import Measurements
from tausample.text.printable import counted, printable

# In the order of the tabs. Those that are made from sections follow.
_VIEWS = (
    *("summary", "ranks", "function", "tree", "flame", "time", "matrix", "events", "3d"),
    *("metadata", "source"),
)
# The scripts share one global scope, so each comes after those whose names it uses as it loads.
_SCRIPTS = [
    "format.js",
    "address.js",
    "forms.js",
    "press.js",
    "call_tree.js",
    "selection.js",
    "scope.js",
    "search.js",
    "quantities.js",
    "row_forms.js",
    "series.js",
    "layouts.js",
    "points.js",
    "widgets.js",
    "source_places.js",
    "source_pane.js",
    "tree_table.js",
    "trust_card.js",
    "overview_card.js",
    "frame.js",
    *(f"view_{name}.js" for name in _VIEWS),
    "view_sections.js",
    "main.js",
]
_VALUES_FOR_AN_EVENT = 10  # a row of events or messages has more columns


class Page(NamedTuple):
    """A finished page."""

    html: str
    sources: list[Path]  # the files whose text it holds


def _notes_on_idling(case: Case) -> Iterator[str]:
    """Says what idle time is left out, as it is in `report`."""
    if case.idle_threads:
        yield f"The waiting of {counted(len(case.idle_threads), 'idle thread')} is left out."
    if seconds := round(case.openmp_idle_seconds * case.rank_count, 2):
        yield f"OpenMP workers' {seconds} s between regions, in all, are left out."


def _by_thread_index(table: Table, data: Measurements) -> Table:
    """Renumbers threads by their index among those selected. -1 stays."""
    return table | {"thread": data.threads.positions(table["thread"])}


def page(
    data: Measurements,
    *,
    checks: Sequence[Check] = (),
    notes: Sequence[str] = (),
    layouts: Sequence[Layout] = (),
    tabs: Sequence[sections.Tab] = (),
    source_dirs: Sequence[Path] | None = (),
    most_rows: int = values.MOST_ROWS,
    most_nodes: int = values.MOST_NODES,
) -> Page:
    """Returns the page. `notes` say what the caller has left out of `data`.

    `checks` are those of the whole recording. With None for `source_dirs`, the page has no source
    text.
    """
    case, most_events = Case(data), most_rows // _VALUES_FOR_AN_EVENT
    summary = of_case(case)
    working = start_up.left_out(case.working)
    data, by_thread, by_slice, merges = values.fitted(working, most_rows, most_nodes)
    used = (table["node"] for table in (by_thread, by_slice or by_thread, data.events))
    numbers = nodes.depth_first_numbers(data.tree, used)
    linked = [*overview.linked_sites(summary), *sections.linked_sites(tabs)]
    files, read = sources.described(data, numbers, linked, source_dirs)
    links = Links(files)
    atomic = events.described(data, numbers, most_events, merges)
    known = [name for name in data.threads.programs() if name not in ("", "unknown")]
    title = printable(", ".join(known[:3])) or "Profile"
    content = {
        "title": title,
        "hasRanks": bool(data.has_ranks),
        "hasWaits": bool(data.has_waits),
        "metrics": ["Time", *(printable(metric.name) for metric in data.metrics)],
        "sampledOn": data.sampled_on,
        "owners": code_kinds.OWNERS,
        "parts": list(PART_NAMES.values()),
        "duration": summary.figures.duration,
        "slices": (np.asarray(data.slices) / 1e9).tolist(),
        "tree": nodes.described(data, numbers, list(files)),
        "byThread": values.described(_by_thread_index(by_thread, data), data, numbers),
        "bySlice": by_slice and values.described(by_slice, data, numbers),
        "unplaced": values.unplaced(data, numbers),
        "threads": threads.described(data, case.idle_threads, merges),
        "events": atomic | {"rows": _by_thread_index(atomic["rows"], data)},
        "matrix": events.matrix(data, numbers, most_events, merges),
        "files": list(files.values()),
        "layouts": [layout._asdict() | {"name": printable(layout.name)} for layout in layouts],
        "tabs": sections.described(tabs, links),
        "overview": overview.described(summary, links),
        "trust": trust.described(summary, checks),
        "notes": [*map(printable, notes), *_notes_on_idling(case)],
        "merges": merges,
    }
    return Page(self_contained(f"{title} · tausample", _SCRIPTS, ["viewer.css"], content), read)
