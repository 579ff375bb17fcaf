"""TAU's profile.N.C.T files, as pprof, ParaProf and Hatchet read them."""

import contextlib
import functools
import itertools
import re
import tempfile
import urllib.parse
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd

from tausample import moments, tables
from tausample.exporters import files, tau_files
from tausample.exporters.names import THROTTLED, call_site_name, event_name, row_name
from tausample.printable import printable
from tausample.profile import coarsen, events, views
from tausample.profile.measurements import Measurements
from tausample.profile.tree import (
    BLOCKED,
    CONTEXT,
    INCLUSIVE,
    PREEMPTED,
    ROOT,
    SAMPLE,
    TIMER,
    UNWIND,
    WAITS,
    Site,
    Tree,
)
from tausample.tables import Table

# pprof crashes on a line of 64 KiB. A path is at most its timers, their context (which repeats
# the last timer), its callers and a sample.
_LONGEST_NAME = 2000
_LONGEST_PATH = {TIMER: 40_000, **dict.fromkeys((UNWIND, *WAITS), 56_000)}
_LEFT_OUT = Site(UNWIND, "TAU_UNWIND", "[UNWIND] [frames left out]")
_GROUPS = {CONTEXT: "TAU_SAMPLE_CONTEXT", UNWIND: "TAU_UNWIND", SAMPLE: "TAU_SAMPLE"}
_GROUPS |= {BLOCKED: "TAU_BLOCKED", PREEMPTED: "TAU_PREEMPTED"}
_TIMER_GROUPS = {
    "application": "TAU_UTILITY",
    "mpi": "MPI",
    "shmem": "SHMEM",
    "kernel": "TAU_KERNEL",
}
_BRACES = str.maketrans("{}", "()")


def _shortened(text: str | None) -> str | None:
    encoded = printable(text or "").encode()
    if len(encoded) <= _LONGEST_NAME:
        return text
    return f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}...{zlib.crc32(encoded):08x}"


def _percent(match: re.Match[str]) -> str:
    return urllib.parse.quote(match[0])


def _readable(site: Site) -> Site:
    function = _shortened(site.function)
    # Hatchet takes a brace for the start of the position, splits that at spaces, and takes " C "
    # for a language tag.
    if function:
        function = function.translate(_BRACES).replace(" C ", " ::C ")
    file, module = (path and re.sub(r"[\s{}]", _percent, path) for path in (site.file, site.module))
    return site._replace(function=function, file=file, module=module)


def _as_row(site: Site) -> Site:
    """A site whose function is the row's name and whose group is TAU's."""
    name = row_name(_readable(site), whole_paths=True)
    group = (
        _GROUPS.get(site.kind) or site.tau_groups or _TIMER_GROUPS.get(site.group, "TAU_DEFAULT")
    )
    # Readers split paths at "=>", which operator<=> contains.
    return Site(site.kind, group, name.replace("=>", "= >"), throttled=site.throttled)


def _as_rows(data: Measurements) -> Measurements:
    """Sites of one name become one node, and no path grows too long."""
    lengths, as_row = {ROOT: 0}, functools.cache(_as_row)
    keeps_addresses = data.presentation.get("addresses", True)

    def place(tree: Tree, parent: int, site: Site) -> int:
        if site.kind == CONTEXT:
            row = Site(CONTEXT, _GROUPS[CONTEXT], f"[CONTEXT] {tree.sites[parent].function}")
        else:
            row = as_row(
                site if keeps_addresses or site.kind == TIMER else site._replace(address=None)
            )
        is_too_long = lengths[parent] > _LONGEST_PATH.get(row.kind, 1 << 30)
        if row.kind in (UNWIND, *WAITS) and tree.sites[parent] == _LEFT_OUT:
            return parent
        if is_too_long and row.kind in (UNWIND, *WAITS):
            row = _LEFT_OUT
        elif is_too_long:
            parent = tree.parents[parent]
        node = tree.child(parent, row)
        lengths[node] = lengths[parent] + len((row.function or "").encode()) + len("  => ")
        return node

    tree, moved = data.tree.rewritten(place)
    tree.sites[ROOT] = _as_row(tree.sites[ROOT])
    return data.moved_to(tree, moved)


def _line(name: str | None, group: str, calls: int, subcalls: int, excl: int, incl: int) -> str:
    return f'"{name}" {calls} {subcalls} {excl} {incl} 0 GROUP="{group}" \n'


def _values(rows: Table, column: str | None) -> Iterator[tuple[int, ...]]:
    """Of a metric's column, or else of time in microseconds. Call sites have no counts."""
    for side, front in (("exclusive", ""), ("inclusive", INCLUSIVE)):
        amounts = rows.get(front + column, rows[side] * 0) if column else rows[side] / 1000
        rows = rows | {side: np.rint(amounts).astype(np.int64)}
    # pprof hides a row with no calls, as a timer that began before --from would be.
    rows = rows | {"calls": np.maximum(rows["calls"], 1)}
    return zip(*(rows[name].tolist() for name in ("node", *views.VALUES)), strict=True)


def _flat_row(site: Site) -> tuple[str, str]:
    if site.throttled:
        return f"{site.function}{THROTTLED}", "TAU_DISABLE"
    return site.function or "", site.group


def _path_rows(
    tree: Tree, used: list[int], most_timers: int | None
) -> list[tuple[str, str] | None]:
    """Each node's name and groups as a path. None where the flat row says it all."""
    paths, has_unwind = {ROOT: tree.sites[ROOT].function or ""}, {ROOT: False}
    rows: list[tuple[str, str] | None] = [None] * len(tree)
    for node in filter(None, used):
        site, parent = tree.sites[node], tree.parents[node]
        arrow = "  => " if CONTEXT in (site.kind, tree.sites[parent].kind) else " => "
        paths[node] = f"{paths[parent]}{arrow}{site.function}"
        has_unwind[node] = has_unwind[parent] or site.kind == UNWIND
        if site.kind != TIMER:
            group = "TAU_UNWIND|TAU_SAMPLE" if has_unwind[node] else site.group
            rows[node] = paths[node], f"{group}|TAU_CALLPATH"
            continue
        if most_timers:
            paths[node] = " => ".join(paths[node].split(" => ")[-most_timers:])
        if most_timers != 1:
            rows[node] = paths[node], f"TAU_CALLPATH|{site.group}"
    return rows


def _call_site_rows(data: Measurements) -> tuple[list[tuple[str, str]], Table]:
    pairs, totals = views.call_site_totals(data, np.arange(data.threads.index.max() + 1))
    names = (call_site_name(timer.function or "", _readable(line), True) for timer, line in pairs)
    groups = (f"TAU_CALLSITE | {timer.group}" for timer, _ in pairs)
    return list(zip((name.replace("=>", "= >") for name in names), groups, strict=True)), totals


def _event_totals(data: Measurements) -> tuple[list[str], Table]:
    """Paths that are cut to the same timers become one row."""
    totals, indices = events.totals(data), dict[str, int]()
    most = data.presentation.get("event_timers")
    name = functools.cache(lambda event, node: event_name(data, event, node, True, most))
    places = zip(totals["event"].tolist(), totals["node"].tolist(), strict=True)
    numbers = np.array([indices.setdefault(name(*place), len(indices)) for place in places], int)
    merged = moments.merge_by(
        totals | {"owner": totals["thread"], "name": numbers}, ["owner", "name"]
    )
    return list(indices), merged


def _event_lines(names: list[str], rows: Table) -> Iterator[str]:
    if not tables.length(rows):
        return
    yield f"{tables.length(rows)} userevents\n# eventname numevents max min mean sumsqr\n"
    columns = (rows[name].tolist() for name in ("name", "count", "max", "min", "sum", "spread"))
    for name, count, most, least, total, spread in zip(*columns, strict=True):
        values = (most, least, total / count, max(spread, 0) + total * (total / count))
        yield f'"{names[name]}" {count} {" ".join(f"{value:.16G}" for value in values)}\n'


def _metadata_xml(pairs: dict[str, str], metric: str) -> str:
    def text(value: str) -> str:
        lines = (
            escape(printable(line), {'"': "&quot;", "'": "&apos;"}) for line in value.split("\n")
        )
        return "&#xa;".join(line.replace("#", "&#35;") for line in lines)  # it ends the heading

    # Hatchet takes the first value for the metric's name.
    ordered = [("Metric Name", metric), *sorted(p for p in pairs.items() if p[0] != "Metric Name")]
    attributes = (
        f"<attribute><name>{text(name)}</name><value>{text(value)}</value></attribute>"
        for name, value in ordered
    )
    return f"<metadata>{''.join(attributes)}</metadata>"


def _file_names(threads: pd.DataFrame) -> dict[int, str]:
    """pprof stops at the first gap, so a selection is numbered afresh."""
    numbers = [
        threads["rank"].rank(method="dense"),
        threads.groupby("rank")["process"].rank(method="dense"),
        threads.groupby(["rank", "process"])["number"].rank(method="dense"),
    ]
    return {
        thread: "profile." + ".".join(str(int(number) - 1) for number in place)
        for thread, *place in zip(threads.index.tolist(), *numbers, strict=True)
    }


def _write_all(data: Measurements, folder: Path) -> None:
    tree, totals = data.tree, data.tree.totals(data.by_thread())
    used = np.unique(totals["node"]).tolist()
    sections: list[tuple[Sequence[tuple[str, str] | None], Table]] = [
        views.merged(tree, totals, list(map(_flat_row, tree.sites))),
        _call_site_rows(data),
        views.merged(tree, totals, _path_rows(tree, used, data.presentation.get("timers"))),
    ]
    event_names, event_totals = _event_totals(data)
    threads = data.threads.loc[np.unique(totals["owner"])]
    metadata = data.metadata.groupby("thread")

    def rows_of(table: Table, thread: int) -> Table:
        return tables.take(table, np.arange(*table["owner"].searchsorted([thread, thread + 1])))

    columns = {m.name: c for m, c in zip(data.metrics, data.metric_columns, strict=True)}
    for (thread, name), metric in itertools.product(
        _file_names(threads).items(), ["TIME", *columns]
    ):
        lines = [
            _line(*row, *values)
            for rows, table in sections
            for index, *values in _values(rows_of(table, thread), columns.get(metric))
            if (row := rows[index])
        ]
        described = metadata.get_group(thread)
        pairs = dict(zip(described["name"], described["value"], strict=True))
        pairs |= {tau_files.OUR_MARK: "1", "Rank": str(threads["rank"][thread])}
        place = folder / tau_files.folder_of(metric) if columns else folder
        place.mkdir(exist_ok=True)
        with (place / name).open("w", encoding="utf-8") as file:
            file.write(f"{len(lines)} templated_functions_MULTI_{tau_files.as_word(metric)}\n")
            file.write("# Name Calls Subrs Excl Incl ProfileCalls # ")
            file.write(_metadata_xml(pairs, metric) + "\n")
            file.writelines([*lines, "0 aggregates\n"])
            file.writelines(_event_lines(event_names, rows_of(event_totals, thread)))


def _as_presented(data: Measurements) -> Measurements:
    resolution = data.presentation.get("resolution", "line")
    data = coarsen.at_resolution(
        data, "function_in_file" if resolution == "function" else resolution
    )
    callers = data.presentation.get("callers")
    return data if callers is None else coarsen.with_callers(data, callers)


def export(data: Measurements, folder: Path) -> None:
    """An earlier export in the folder is replaced; TAU's own files never are."""
    with files.explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        old = tau_files.earlier_export(folder)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
            _write_all(_as_rows(_as_presented(data)), Path(drafts))
            for path in old:
                path.unlink()
            for emptied in {path.parent for path in old} - {folder}:
                with contextlib.suppress(OSError):  # it has other files
                    emptied.rmdir()
            for path in list(Path(drafts).rglob("profile.*")):
                target = folder / path.relative_to(drafts)
                target.parent.mkdir(exist_ok=True)
                path.replace(target)
