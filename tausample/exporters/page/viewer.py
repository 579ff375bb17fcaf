"""Puts a profile's page together."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tausample.exporters.page import code_kinds, events, nodes, sources, threads, trust, values
from tausample.exporters.page.document import self_contained
from tausample.exporters.page.layouts import Layout
from tausample.printable import counted, printable
from tausample.profile import idle
from tausample.profile.measurements import Measurements
from tausample.tables import Table

_VIEWS = ("summary", "ranks", "function", "tree", "flame", "time", "matrix", "events", "3d")
_SCRIPTS = (
    *("format.js", "call_tree.js", "selection.js", "quantities.js", "series.js", "layouts.js"),
    *("points.js", "widgets.js", "source_pane.js", "tree_table.js", "frame.js"),
    *(f"view_{name}.js" for name in (*_VIEWS, "metadata")),
    "main.js",
)
_VALUES_FOR_AN_EVENT = 10  # a row of events or messages has more columns


def _without_idling(data: Measurements, notes: list[str]) -> tuple[Measurements, list[int]]:
    """Leaves out what the text report does."""
    data, workers_time = idle.without_idle_workers(data)
    data, idle_threads = idle.without_waiting(data)
    if idle_threads:
        notes.append(f"The waiting of {counted(len(idle_threads), 'idle thread')} is left out.")
    if seconds := round(workers_time / 1e9, 2):
        notes.append(f"OpenMP workers' {seconds} s between regions, in all, are left out.")
    return data, idle_threads


def _by_place(table: Table, data: Measurements) -> Table:
    """Renumbers threads by their place among those selected. -1 stays."""
    return table | {"thread": data.threads.index.get_indexer(table["thread"])}  # type: ignore[arg-type]


def page(
    data: Measurements,
    *,
    facts: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    layouts: Sequence[Layout] = (),
    source_dirs: Sequence[Path] | None = (),
    most_rows: int = values.MOST_ROWS,
    most_nodes: int = values.MOST_NODES,
) -> str:
    """`facts` are a recording's summary, and `notes` say what the caller has left out of `data`.

    With None for `source_dirs`, the page has no source text.
    """
    notes, most_events = list(notes), most_rows // _VALUES_FOR_AN_EVENT
    data, idle_threads = _without_idling(data, notes)
    findings = trust.findings(data, facts)
    data, by_thread, by_slice, merges = values.fitted(data, most_rows, most_nodes)
    used = (table["node"] for table in (by_thread, by_slice or by_thread, data.events))
    numbers = nodes.depth_first_numbers(data.tree, used)
    files = sources.described(data, numbers, source_dirs)
    atomic = events.described(data, numbers, most_events, merges)
    programs = data.threads["executable"].dropna().map(os.path.basename).value_counts().index
    known = [name for name in programs if name not in ("", "unknown")]
    title = printable(", ".join(known[:3])) or "Profile"
    content = {
        "title": title,
        "hasRanks": bool(data.has_ranks),
        "hasWaits": bool(data.has_waits),
        "metrics": ["Time", *(printable(metric.name) for metric in data.metrics)],
        "sampledOn": data.sampled_on,
        "owners": code_kinds.OWNERS,
        "parts": code_kinds.PARTS,
        "slices": (np.asarray(data.slices) / 1e9).tolist(),
        "tree": nodes.described(data, numbers, list(files)),
        "byThread": values.described(_by_place(by_thread, data), data, numbers),
        "bySlice": by_slice and values.described(by_slice, data, numbers),
        "unplaced": values.unplaced(data, numbers),
        "threads": threads.described(data, idle_threads, merges),
        "events": atomic | {"rows": _by_place(atomic["rows"], data)},
        "matrix": events.matrix(data, numbers, most_events, merges),
        "files": list(files.values()),
        "layouts": [layout._asdict() | {"name": printable(layout.name)} for layout in layouts],
        "findings": [each._asdict() for each in findings],
        "notes": list(map(printable, notes)),
        "merges": merges,
    }
    return self_contained(f"{title} · tausample", _SCRIPTS, ["viewer.css"], content)
