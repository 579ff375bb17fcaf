"""A profile's rows under TAU's names, for all the outputs that follow TAU."""

import functools
import re
import urllib.parse
import zlib
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

import numpy as np

from tausample.analysis import rank_means
from tausample.analysis.rules.hot_spots import is_kernel_estimate
from tausample.catalog import openmp, tau_marks
from tausample.catalog.groups import Group
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.exporters.names import THROTTLED, call_site_name, event_name, row_name
from tausample.exporters.tau import peers
from tausample.profile import coarsen, events
from tausample.profile.listings import Listing, Listings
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
from tausample.text.printable import printable

# pprof crashes on a line of 64 KiB. A path is at most its timers, their context (which repeats
# the last timer), its callers and a sample.
_LONGEST_NAME = 2000
_LONGEST_PATH = {TIMER: 40_000, **dict.fromkeys((UNWIND, *WAITS), 56_000)}
_LEFT_OUT = Site(UNWIND, Group.NOTE, "[UNWIND] [frames left out]", tau_groups="TAU_UNWIND")
_GROUPS = {CONTEXT: "TAU_SAMPLE_CONTEXT", UNWIND: "TAU_UNWIND", SAMPLE: "TAU_SAMPLE"}
_GROUPS |= {BLOCKED: "TAU_BLOCKED", PREEMPTED: "TAU_PREEMPTED"}
_BRACES = str.maketrans("{}", "()")


def _shortened(text: str | None) -> str | None:
    encoded = printable(text or "").encode()
    if len(encoded) <= _LONGEST_NAME:
        return text
    return f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}...{zlib.crc32(encoded):08x}"


def _percent(match: re.Match[str]) -> str:
    return urllib.parse.quote(match[0])


def _readable(site: Site) -> Site:
    """Returns a label with the characters and lengths that TAU's readers can take."""
    function = _shortened(site.function)
    # Hatchet takes a brace for the start of the position, splits that at spaces, and takes " C "
    # for a language tag.
    if function:
        function = function.translate(_BRACES).replace(" C ", " ::C ")
    file, module = (path and re.sub(r"[\s{}]", _percent, path) for path in (site.file, site.module))
    return site._replace(function=function, file=file, module=module)


def _as_row(site: Site) -> Site:
    """Returns a label whose function is the row's name and whose `tau_groups` are the row's."""
    if site.group == Group.OPENMP and (site.function or "").startswith(openmp.IMPLICIT_TASK):
        site = site._replace(function=openmp.IMPLICIT_TASK, file=None, line=0, module=None)
    name = row_name(_readable(site), whole_paths=True)
    groups = _GROUPS.get(site.kind) or site.tau_groups or site.traits.tau_group
    if site.group == Group.PYTHON:
        groups += f"|{tau_marks.PYTHON_GROUP}"
    # Readers split paths at "=>", which operator<=> contains.
    name = name.replace("=>", "= >")
    return Site(site.kind, Group.NOTE, name, throttled=site.throttled, tau_groups=groups)


def _as_rows(data: Measurements) -> Measurements:
    """Returns the profile with row names as labels. Those of one name merge, and paths are cut."""
    lengths, as_row = {ROOT: 0}, functools.cache(_as_row)
    keeps_addresses = data.presentation.get("addresses", True)

    def add(tree: Tree, parent: int, site: Site) -> int:
        if site.kind == CONTEXT:
            name = f"[CONTEXT] {tree.sites[parent].function}"
            row = Site(CONTEXT, Group.NOTE, name, tau_groups=_GROUPS[CONTEXT])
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

    tree, moved = data.tree.rewritten(add)
    tree.sites[ROOT] = _as_row(tree.sites[ROOT])
    return data.moved_to(tree, moved)


def _values(rows: Table, metric_columns: list[str]) -> Array:
    """Returns totals as the values of a listing. Call sites have 0 for every counter."""
    # pprof hides a row with no calls, as a timer that began before --from would be.
    columns = [np.maximum(rows["calls"], 1), rows["subcalls"]]
    columns += [np.rint(rows[side] / 1000) for side in ("exclusive", "inclusive")]
    names = (front + column for column in metric_columns for front in ("", INCLUSIVE))
    return np.column_stack([*columns, *(rows.get(name, rows["calls"] * 0) for name in names)])


def _flat_row(site: Site) -> tuple[str, str]:
    if site.throttled:
        return f"{site.function}{THROTTLED}", "TAU_DISABLE"
    return site.function or "", site.tau_groups or ""


def _path_rows(
    tree: Tree, used: list[int], most_timers: int | None
) -> list[tuple[str, str] | None]:
    """Returns the name and groups of each node's call path; None where the flat row will do."""
    paths, has_unwind = {ROOT: tree.sites[ROOT].function or ""}, {ROOT: False}
    rows: list[tuple[str, str] | None] = [None] * len(tree)
    for node in filter(None, used):
        site, parent = tree.sites[node], tree.parents[node]
        arrow = "  => " if CONTEXT in (site.kind, tree.sites[parent].kind) else " => "
        paths[node] = f"{paths[parent]}{arrow}{site.function}"
        has_unwind[node] = has_unwind[parent] or site.kind == UNWIND
        if site.kind != TIMER:
            group = "TAU_UNWIND|TAU_SAMPLE" if has_unwind[node] else site.tau_groups
            rows[node] = paths[node], f"{group}|TAU_CALLPATH"
            continue
        if most_timers:
            paths[node] = " => ".join(paths[node].split(" => ")[-most_timers:])
        if most_timers != 1:
            rows[node] = paths[node], f"TAU_CALLPATH|{site.tau_groups}"
    return rows


def _call_site_rows(data: Measurements) -> tuple[list[tuple[str, str]], Table]:
    owners = np.arange(data.threads.ids.max(initial=-1) + 1)
    pairs, totals = rank_means.call_site_totals(data, owners)
    names = (call_site_name(timer.function or "", _readable(line), True) for timer, line in pairs)
    python = f" | {tau_marks.PYTHON_GROUP}"
    groups = (
        f"TAU_CALLSITE | {timer.tau_groups}{python if line.group == Group.PYTHON else ''}"
        for timer, line in pairs
    )
    return list(zip((name.replace("=>", "= >") for name in names), groups, strict=True)), totals


def _event_totals(data: Measurements) -> tuple[list[str], Table]:
    """Returns the events' names and statistics. Paths that are cut alike become one row."""
    data = events.listed(data)
    totals, indices = events.totals(data), dict[str, int]()
    most = data.presentation.get("event_timers")
    name = functools.cache(lambda event, node: event_name(data, event, node, True, most))
    keys = zip(totals["event"].tolist(), totals["node"].tolist(), strict=True)
    numbers = np.array([indices.setdefault(name(*key), len(indices)) for key in keys], int)
    merged = moments.merge_by(
        totals | {"owner": totals["thread"], "name": numbers}, ["owner", "name"]
    )
    return list(indices), merged


def _event_values(rows: Table) -> Array:
    count, total = rows["count"], rows["sum"]
    squares = np.maximum(rows["spread"], 0) + total * (total / count)
    return np.column_stack([count, rows["max"], rows["min"], total / count, squares])


def _as_presented(data: Measurements) -> Measurements:
    """Returns the profile at the resolution and stack depth that TAU's settings asked for."""
    resolution = data.presentation.get("resolution", "line")
    data = coarsen.at_resolution(
        data, "function_in_file" if resolution == "function" else resolution
    )
    callers = data.presentation.get("callers")
    return data if callers is None else coarsen.with_callers(data, callers)


def _of_thread(table: Table, thread: int) -> Table:
    return tables.take(table, np.arange(*table["owner"].searchsorted([thread, thread + 1])))


def _listed(data: Measurements, as_nodes: bool) -> Iterator[tuple[int, Listing]]:
    tree, totals = data.tree, data.tree.totals(data.by_thread())
    used = np.unique(totals["node"]).tolist()
    sections: list[tuple[Sequence[tuple[str, str] | None], Table]] = [
        rank_means.merged(tree, totals, list(map(_flat_row, tree.sites))),
        _call_site_rows(data),
        rank_means.merged(tree, totals, _path_rows(tree, used, data.presentation.get("timers"))),
    ]
    threads = np.unique(totals["owner"]).tolist()
    nodes = peers.nodes_of_ranks(data, threads) if as_nodes else {}
    event_names, event_totals = _event_totals(peers.as_nodes(data, nodes))
    for thread in threads:
        own = [(rows, _of_thread(table, thread)) for rows, table in sections]
        found = [rows[index] for rows, table in own for index in table["node"].tolist()]
        values = np.vstack([_values(table, data.metric_columns) for _, table in own])
        own_events = _of_thread(event_totals, thread)
        listing = Listing(
            [row[0] for row in found if row],
            [row[1] for row in found if row],
            values[np.array(list(map(bool, found)))],
            [event_names[index] for index in own_events["name"].tolist()],
            _event_values(own_events),
        )
        yield thread, listing


def listed(data: Measurements, *, as_nodes: bool = False) -> Listings:
    """Returns each thread's rows. Those from TAU's files are passed on, but for their peers.

    Peers are ranks, or with `as_nodes` the nodes that `described` gives.
    """
    metrics = ["TIME", *(metric.name for metric in data.metrics)]
    if listings := data.as_listed():
        nodes = peers.nodes_of_ranks(data, list(listings.by_thread)) if as_nodes else {}
        return peers.in_listings(data, listings, nodes)
    return Listings(metrics, dict(_listed(_as_rows(_as_presented(data)), as_nodes)))


def to_export(data: Measurements) -> Listings:
    """Returns the rows for an export. Raises TausampleError if no thread has rows."""
    if not (listings := listed(data, as_nodes=True)).by_thread:
        raise TausampleError(
            "There is no thread to export: the recording is damaged, or has nothing in this "
            "selection yet.",
            "`tausample info` says what it holds. If it is damaged, copy or record it again.",
        )
    return listings


def numbers(values: Sequence[float]) -> str:
    return " ".join(f"{value:.16G}" for value in values)


def as_xml(text: str) -> str:
    quotes = {'"': "&quot;", "'": "&apos;", "\ufffe": "\\ufffe", "\uffff": "\\uffff"}
    return "&#xa;".join(escape(printable(line), quotes) for line in text.split("\n"))


def metadata_xml(pairs: Sequence[tuple[str, str]]) -> str:
    attributes = (
        f"<attribute><name>{as_xml(name)}</name><value>{as_xml(value)}</value></attribute>"
        for name, value in pairs
    )
    return f"<metadata>{''.join(attributes)}</metadata>"


def _with_estimated_kernel_time(data: Measurements) -> list[int]:
    """Returns the threads that have rows of kernel time, and no sample in any of them."""
    is_kernel = [s.kind == SAMPLE and is_kernel_estimate(s) for s in data.tree.sites]
    rows = {name: data.rows[name] for name in ("thread", "calls")}
    sums = tables.sum_by(tables.take(rows, np.array(is_kernel)[data.rows["node"]]), ["thread"])
    return list(sums["thread"][sums["calls"] == 0].tolist())


def described(
    data: Measurements, chosen: list[int]
) -> Iterator[tuple[int, list[int], list[tuple[str, str]]]]:
    """Yields each thread with its node, context and number, and its metadata.

    pprof stops at the first gap, so a selection is numbered afresh.
    """
    threads = data.threads.data_frame().loc[chosen]
    ids = [
        threads["rank"].rank(method="dense"),
        threads.groupby("rank")["process"].rank(method="dense"),
        threads.groupby(["rank", "process"])["number"].rank(method="dense"),
    ]
    metadata: dict[int, dict[str, str]] = {thread: {} for thread in data.threads.ids.tolist()}
    columns = (data.metadata[column].tolist() for column in ("thread", "name", "value"))
    for thread, name, value in zip(*columns, strict=True):
        metadata[thread][name] = value
    ranks = peers.ranks_of_nodes(data, chosen)
    for own in metadata.values():
        own.pop(tau_marks.RANKS_OF_NODES, None)
        if ranks:
            own[tau_marks.RANKS_OF_NODES] = ",".join(map(str, ranks))
    for thread in _with_estimated_kernel_time(data):
        metadata[thread][tau_marks.KERNEL_ESTIMATED] = "1"
    for thread, rank, is_launcher, *id in zip(
        chosen, threads["rank"], threads["launcher"], *ids, strict=True
    ):
        pairs = metadata[thread] | {tau_marks.OUR_MARK: "1", tau_marks.TRUE_RANK: str(rank)}
        marks = {tau_marks.NO_RANKS: not data.has_ranks, tau_marks.LAUNCHER: is_launcher}
        marks[tau_marks.PYTHON_ESTIMATED] = bool(data.estimated_frames)
        pairs |= {name: "1" for name, applies in marks.items() if applies}
        pairs.pop("Metric Name", None)
        yield thread, [int(number) - 1 for number in id], sorted(pairs.items())
