"""Makes Measurements of the threads in TAU's files."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tausample.catalog import loading as notes
from tausample.catalog import tau_marks
from tausample.catalog.notes import Note
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.loaders.recording.numbering import NO_WORLD
from tausample.loaders.tau import events, finding, merged_file, own_export, thread_files
from tausample.loaders.tau.call_tree import SharedTree, ThreadRows
from tausample.loaders.tau.numbers import Thread, clock_among, is_finite
from tausample.loaders.tau.row_names import RowNames
from tausample.profile import listings
from tausample.profile.listings import CALLS, SUBCALLS
from tausample.profile.measurements import EventName, Measurements, Metric
from tausample.profile.partial_tree import UNPLACED, PartialTree
from tausample.profile.threads import ThreadTable, metadata_table
from tausample.profile.tree import INCLUSIVE, METRIC, ROOT, SAMPLE, TIMER, WAITS, Site
from tausample.text import redaction

_NUMBER = re.compile("[0-9]{1,18}")


def _number(thread: Thread, name: str) -> int | None:
    text = thread.metadata.get(name, "")
    return int(text) if _NUMBER.fullmatch(text) else None


def _with_true_ranks(threads: list[Thread]) -> list[Thread]:
    """Gives threads their ranks in the recording, as our export numbers its nodes afresh."""
    ranks = {t.id[0]: _number(t, tau_marks.TRUE_RANK) for t in threads}
    usable = {rank for rank in ranks.values() if rank is not None and rank < 10**9}
    if len(usable) < len(ranks) or any(tau_marks.OUR_MARK not in t.metadata for t in threads):
        return threads
    renumbered = (t._replace(id=(ranks[t.id[0]] or 0, *t.id[1:])) for t in threads)
    return sorted(renumbered, key=lambda thread: thread.id)


def _thread_table(threads: Sequence[Thread], seconds: Array) -> ThreadTable:
    """Returns `Measurements.threads`, as far as the metadata tell, given the threads' lives."""

    def texts(*names: str, default: str | None = "unknown") -> list[str | None]:
        return [next(filter(None, map(t.metadata.get, names)), default) for t in threads]

    def numbers(name: str) -> Array:
        return np.array([_number(thread, name) for thread in threads], float)

    def is_marked(mark: str) -> Array:
        return np.array([mark in thread.metadata for thread in threads], bool)

    starts = numbers("Starting Timestamp")
    starts = np.nan_to_num(starts - np.nanmin(starts, initial=np.inf)) / 1e6
    ranks, processes, thread_numbers = np.array([thread.id for thread in threads], np.int64).T
    is_launcher, world_ranks = is_marked(tau_marks.LAUNCHER), numbers(tau_marks.WORLD_RANK)
    unknown = np.full(len(threads), np.nan)
    columns = {
        "rank": ranks,
        "process": processes,
        "number": thread_numbers,
        "launcher": is_launcher,
        "host": texts("Hostname", "Node Name"),
        "pid": np.nan_to_num(numbers("pid")),
        "tid": np.nan_to_num(numbers("tid")),
        "name": texts("Thread Name", default=""),
        "executable": texts("Executable"),
        "start": starts,
        "end": starts + seconds,
        "cpu_time": unknown,
        "blocked_time": unknown,
        "preempted_time": unknown,
        "allowed_cpus": texts("CPUs Allowed List", default=None),
        "used_cpus": texts("CPUs Used List", default=None),
        "migrations": numbers("CPU Migrations"),
        "world": np.where(is_launcher, NO_WORLD, np.nan_to_num(numbers(tau_marks.WORLD))),
        "world_rank": np.where(
            is_launcher, NO_WORLD, np.where(np.isnan(world_ranks), ranks, world_ranks)
        ),
        "location": np.where(is_marked(tau_marks.STREAM), "stream", "thread"),
        "mpi_init": unknown,
        "mpi_finalize": unknown,
    }
    return ThreadTable.numbered(columns)


def _amounts(values: Array, clock: int | None) -> Table:
    """Converts the values of listings into the columns of `Tree.totals`.

    `clock` is the index of the metric that is taken for time.
    """

    def whole(column: Array) -> Array:
        return np.rint(column).astype(np.int64)

    table = {"calls": whole(values[:, CALLS]), "subcalls": whole(values[:, SUBCALLS])}
    pairs = [values[:, at : at + 2].T for at in range(2, values.shape[1], 2)]
    time = np.zeros((2, len(values))) if clock is None else pairs.pop(clock)
    table["exclusive"], table["inclusive"] = whole(time * 1000)
    for index, pair in enumerate(pairs):
        is_derived = (pair != np.rint(pair)).any()
        column = f"{METRIC}{index}"
        table[column], table[INCLUSIVE + column] = pair if is_derived else whole(pair)
    return table


def _table(columns: Sequence[str], keys: Sequence[Sequence[int]]) -> Table:
    table = dict(zip(columns, np.array(keys, np.int64).reshape(-1, len(columns)).T, strict=True))
    return table | {"slice": np.zeros(len(keys), np.int64)}


def _event_table(
    shared: SharedTree, threads: Sequence[Thread], thread_rows: Sequence[ThreadRows]
) -> tuple[Table, list[EventName]]:
    distinct = dict.fromkeys(name for thread in threads for name in thread.listing.event_names)
    with_context = {text for text, path in map(shared.names.context_of, distinct) if path}
    names: dict[EventName, int] = {}
    keys, values = [], []
    for index, (thread, rows) in enumerate(zip(threads, thread_rows, strict=True)):
        for name, node, numbers in events.rows(shared, rows, thread.listing, with_context):
            keys.append((index, node, names.setdefault(name, len(names))))
            values.append(numbers)
    count, total, squares, least, most = np.reshape(values, (-1, 5)).T
    with np.errstate(all="ignore"):
        spread = np.maximum(squares - total * (total / count), 0)
    moments = {"count": count.astype(np.int64), "sum": total, "spread": spread}
    table = _table(("thread", "node", "event"), keys) | moments | {"min": least, "max": most}
    return table, list(names)


def _with_unplaced(data: Measurements, stated: Table) -> Measurements:
    """Makes the tree a PartialTree if any timer exceeds the sum of what lies beneath it.

    `stated` has the values that the files give for each of the rows.
    """
    totals, rows, size = data.tree.totals(data.by_thread()), data.rows, len(data.tree)
    found = np.searchsorted(
        totals["owner"] * size + totals["node"], rows["thread"] * size + rows["node"]
    )
    is_timer = data.tree.is_kind(TIMER)[rows["node"]]
    unplaced = {
        UNPLACED + name: (column - totals[name][found * is_timer]) * is_timer
        for name, column in stated.items()
        if name not in rows
    }
    if not any(column.any() for column in unplaced.values()):
        return data
    return replace(data, tree=PartialTree.of(data.tree), rows=rows | unplaced)


def _warnings(
    found: finding.Found, threads: Sequence[Thread], thread_rows: Sequence[ThreadRows]
) -> Iterator[Note]:
    if found.passed_over:
        yield notes.FILES_NOT_READ(patterns=found.passed_over)
    ranks = sorted({thread.id[0] for thread in threads})
    is_whole_job = len(threads) > 1 and tau_marks.OUR_MARK not in threads[0].metadata
    gaps = [
        str(low + 1) if high == low + 2 else f"{low + 1}-{high - 1}"
        for low, high in itertools.pairwise([-1, *ranks])
        if high > low + 1
    ]
    if gaps and is_whole_job:
        yield notes.RANKS_WITHOUT_PROFILE(ranges=gaps)
    infinite = {
        listing.event_names[row]: None
        for listing in (thread.listing for thread in threads)
        for row in np.flatnonzero(~is_finite(listing.events) & (listing.events[:, 0] > 0))
    }
    if infinite:
        yield notes.EVENTS_NOT_FINITE(names=list(infinite))
    if any(rows.is_flat for rows in thread_rows):
        yield notes.NO_CALL_PATHS()
    if any(rows.is_cut for rows in thread_rows):
        yield notes.CALL_PATHS_CUT()


def _read_threads(found: finding.Found) -> tuple[list[str], list[Thread]]:
    """Returns the metrics, with the clock first, and the threads with values in that order."""
    metrics, threads = (
        merged_file.read(found.merged) if found.merged else thread_files.read(found.folders)
    )
    clock = clock_among(metrics)
    order = sorted(range(len(metrics)), key=lambda index: index != clock)
    columns = [CALLS, SUBCALLS, *(2 + 2 * index + side for index in order for side in (0, 1))]
    threads = [
        t._replace(listing=t.listing._replace(values=t.listing.values[:, columns])) for t in threads
    ]
    threads = [t._replace(metadata=redaction.settings(t.metadata)) for t in threads]
    return [metrics[index] for index in order], _with_true_ranks(threads)


def read(source: Path) -> Measurements:
    """Loads the TAU profile at `source`, a folder or a file."""
    if (found := finding.find(source)) is None:
        raise TausampleError(f"{source} holds no TAU profile.")
    metrics, threads = _read_threads(found)
    clock, first = clock_among(metrics), threads[0].metadata
    distinct = dict.fromkeys(
        row for t in threads for row in zip(t.listing.names, t.listing.groups, strict=True)
    )
    programs = {thread.metadata.get("Executable", "") for thread in threads}
    shared = SharedTree(RowNames(distinct, programs, is_ours="tausample Version" in first))
    thread_rows = [ThreadRows(shared, thread.listing) for thread in threads]
    event_table, event_names = _event_table(shared, threads, thread_rows)

    stated = _amounts(np.array([v for rows in thread_rows for v in rows.values.values()]), clock)
    rows = _table(("thread", "node"), [(i, n) for i, r in enumerate(thread_rows) for n in r.values])
    rows |= {n: c for n, c in stated.items() if n != "subcalls" and not n.startswith("inclusive")}

    rows["calls"] = own_export.true_calls(rows, shared.tree, threads)

    callers: dict[Site, int] = {}
    sites = [(index, *site) for index, each in enumerate(thread_rows) for site in each.call_sites]
    keys = [(i, node, callers.setdefault(line, len(callers))) for i, node, line, _ in sites]
    amounts = _amounts(np.reshape([site[3] for site in sites], (-1, 2 + 2 * len(metrics))), clock)
    call_sites = _table(("thread", "node", "caller"), keys)
    call_sites |= {name: column for name, column in amounts.items() if METRIC not in name}

    tree = shared.tree
    has_whole_paths = not any(each.is_cut or each.is_flat for each in thread_rows)
    if shared.names.is_ours and has_whole_paths:
        tree = own_export.name_implicit_tasks(tree)
    lives = np.bincount(rows["thread"], rows["exclusive"] * tree.is_kind(TIMER)[rows["node"]])
    lives = np.maximum(lives, stated["inclusive"][rows["node"] == ROOT])
    thread_table = _thread_table(threads, lives / 1e9)
    counters = [metric for index, metric in enumerate(metrics) if index != clock]
    has_samples, sampled_on = tree.is_kind(SAMPLE).any(), first.get("TAU_EBS_SOURCE")
    if not has_samples or sampled_on not in counters:
        sampled_on = counters[0] if has_samples and clock is None else None
    warnings = list(_warnings(found, threads, thread_rows))
    if clock is None:
        warnings.append(notes.NO_TIME(metric=counters[0]))
    if negative := int((rows["exclusive"] < 0).sum()):
        warnings.append(notes.NEGATIVE_TIME(rows=negative))
    is_parallel = bool(thread_table["rank"].any()) or any(site.traits.api for site in tree.sites)
    described = [(i, *pair) for i, thread in enumerate(threads) for pair in thread.metadata.items()]
    data = Measurements(
        tree=tree,
        threads=thread_table,
        metadata=metadata_table(described),
        rows=rows,
        slices=np.array([[0, min(round(thread_table["end"].max() * 1e9), 1 << 62)]], np.int64),
        has_ranks=tau_marks.NO_RANKS not in first and (tau_marks.OUR_MARK in first or is_parallel),
        built={},
        events=event_table,
        event_names=own_export.with_true_peers(event_names, first),
        call_sites=call_sites,
        callers=list(callers),
        presentation={"call_sites": True}
        | ({} if any(each.has_paths for each in thread_rows) else {"timers": 1}),
        metrics=[Metric(name, False) for name in counters],
        sampled_on=sampled_on,
        has_waits=bool(tree.is_kind(*WAITS).any()),
        has_clock_samples=bool(has_samples and not sampled_on),
        warnings=tuple(warnings),
        estimated_frames=own_export.estimated_frames(tree, first),
        listings=listings.Listings(metrics, {i: t.listing for i, t in enumerate(threads)}),
        listed_sums=listings.thread_sums(rows),
    )
    return _with_unplaced(data, stated)
