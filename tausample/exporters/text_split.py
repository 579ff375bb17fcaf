"""The time and kernel views as text: the split of wall time, over the run and by timer and rank."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import tables
from tausample.cpp_names import in_brief
from tausample.exporters.names import function_name, site_name
from tausample.exporters.text import Layout, fitted, milliseconds, plain_table
from tausample.printable import printable
from tausample.profile import idle, parts, split
from tausample.profile.measurements import Measurements
from tausample.profile.split import PARTS
from tausample.profile.tree import SAMPLE, TIMER, Site
from tausample.profile.views import Summary
from tausample.tables import Array, Table

_HEADINGS = [f"%{name.capitalize()}" for name in PARTS]
_MARKS, _BAR_WIDTH = "#k.!", 20
_MOST_SPANS = 20


def _splits(table: Table) -> list[list[int]]:
    return [list(each) for each in zip(*(table[name].tolist() for name in PARTS), strict=True)]


def _shares(times: Sequence[float]) -> list[str]:
    return [f"{100 * part / sum(times):.1f}" if sum(times) else "-" for part in times]


def _bar(times: Sequence[int]) -> str:
    edges = np.rint(np.cumsum([0, *times]) * _BAR_WIDTH / max(sum(times), 1)).astype(int)
    return "".join(mark * width for mark, width in zip(_MARKS, np.diff(edges), strict=True))


def split_line(summary: Summary) -> str:
    if not summary.data.has_waits:
        return ""
    totals = split.split_along(summary.data, "node", np.zeros(len(summary.call_tree), np.int64))
    shares = zip(_shares(_splits(totals)[0]), PARTS, strict=True) if tables.length(totals) else ()
    return ", ".join(f"{share}% {name}" for share, name in shares if share != "-")


def _used_slices(part: Measurements) -> Array:
    return np.flatnonzero(np.bincount(part.rows["slice"]))


def _sampled_by_span(part: Measurements, spans: Array) -> Table:
    rows = {name: part.rows[name] for name in ("slice", "node", "exclusive")}
    rows = tables.take(rows, part.tree.is_kind(SAMPLE)[rows["node"]])
    return tables.sum_by({"span": spans[rows.pop("slice")]} | rows, ["span", "node"])


def _hot_spots(data: Measurements, spans: Array) -> dict[int, Counter[str]]:
    """`spans` are by slice."""
    sampled = parts.each(data, _sampled_by_span, spans, by_slice=True)
    sums = tables.sum_of_all(sampled, ["span", "node"])
    found: dict[int, Counter[str]] = defaultdict(Counter)
    for span, node, time in zip(*(column.tolist() for column in sums.values()), strict=True):
        found[span][in_brief(function_name(data.tree.sites[node]))] += time
    return found


def _caveats(data: Measurements, layout: Layout) -> Iterator[str]:
    if not data.has_waits:
        yield fitted(
            "Waits were not recorded (--no-blocked), so these are not all of wall time.",
            layout.width,
        )
    if not data.has_clock_samples:
        yield fitted(
            "With no samples on the clock, only what --kernel timed counts as kernel.", layout.width
        )


def time_view(summary: Summary, layout: Layout) -> Iterator[str]:
    data = summary.data
    used = np.concatenate(list(parts.each(data, _used_slices, by_slice=True)))
    if not len(used):
        return
    edges = data.slices[used]
    start, length = edges.min(), max(edges.max() - edges.min(), 1)
    middles = data.slices.mean(axis=1) - start
    spans = (middles * min(_MOST_SPANS, len(used)) // length).astype(np.int64)
    totals, hot_spots, rows = split.split_along(data, "slice", spans), _hot_spots(data, spans), []
    for span, times in zip(totals["key"].tolist(), _splits(totals), strict=True):
        hot, seconds = hot_spots[span], edges[spans[used] == span] / 1e9
        names = ", ".join(
            f"{name} {time / hot.total():.0%}" for name, time in hot.most_common(3) if time
        )
        rows.append(
            ([f"{seconds.min():.1f}", f"{seconds.max():.1f}", *_shares(times), _bar(times)], names)
        )
    yield from (*_caveats(data, layout), "")
    yield from plain_table(
        ["From", "To", *_HEADINGS, ""], "Hot spots, of the CPU time", rows, layout.width
    )
    yield fitted(
        ", ".join(f"{mark} {name}" for mark, name in zip(_MARKS, PARTS, strict=True)), layout.width
    )


def _by_node(part: Measurements) -> Table:
    own = part.by_thread()
    return tables.sum_by(own | {"owner": np.zeros_like(own["owner"])}, ["owner", "node"])


def _top_kernel_events(data: Measurements) -> dict[Site, Counter[str]]:
    """By timer: the kernel's timers directly under it, or else its sampled kernel functions."""
    tree, timers = data.tree, data.tree.timers(with_kernel=False).tolist()
    totals = tree.totals(tables.sum_of_all(parts.each(data, _by_node), ["owner", "node"]))
    timed: dict[Site, Counter[str]] = defaultdict(Counter)
    sampled: dict[Site, Counter[str]] = defaultdict(Counter)
    for node, time in zip(totals["node"].tolist(), totals["inclusive"].tolist(), strict=True):
        site, timer = tree.sites[node], tree.sites[timers[node]]
        if site.group == "kernel" and site.kind == TIMER and tree.parents[node] == timers[node]:
            timed[timer][function_name(site)] += time
        elif site.group == "kernel" and site.kind == SAMPLE:
            sampled[timer][function_name(site)] += time
    return timed or sampled


def _by_timer(summary: Summary, layout: Layout) -> Iterator[str]:
    data, indices = summary.data, dict[Site, int]()
    keys = np.array(
        [
            indices.setdefault(data.tree.sites[n], len(indices))
            for n in data.tree.timers(with_kernel=False)
        ]
    )
    totals, sites = split.split_along(data, "node", keys), list(indices)
    events, rows = _top_kernel_events(data), []
    for timer, times in sorted(
        zip(totals["key"].tolist(), _splits(totals), strict=True), key=lambda each: -sum(each[1])
    ):
        site = sites[timer]
        if layout.width and site.function:
            site = site._replace(function=in_brief(site.function))
        name = site_name(site, whole_paths=False)
        top = (
            f"{n} {milliseconds(time / summary.rank_count)}"
            for n, time in events[sites[timer]].most_common(3)
        )
        cells = [milliseconds(sum(times) / summary.rank_count), *_shares(times)]
        rows.append((cells, ": ".join(filter(None, [name, ", ".join(top)]))))
    yield from ("", "Each timer's own time")
    yield from plain_table(
        ["msec", *_HEADINGS],
        "Timer: its top kernel events, in msec",
        rows,
        layout.width,
        layout.limit,
    )


def _time_by_rank(part: Measurements, ranks: Array, is_meant: Array) -> Array:
    times = part.rows["exclusive"] * is_meant[part.rows["node"]]
    return np.bincount(ranks[part.rows["thread"]], times, ranks.max() + 1)


def _by_rank(summary: Summary, layout: Layout) -> Iterator[str]:
    """Noise is time that a thread wanted a CPU and something else had it, interrupts included."""
    data, word = summary.data, "rank" if summary.data.has_ranks else "process"
    ranks = np.zeros(len(idle.owners(data)), np.int64)
    ranks[data.threads.index] = data.threads["rank"]
    totals = split.split_along(data, "thread", ranks)
    is_interrupt = np.array(
        [
            s.kind == TIMER
            and s.group == "kernel"
            and (s.function or "").startswith(("irq_", "softirq_"))
            for s in data.tree.sites
        ]
    )
    present, places = np.unique(ranks, return_inverse=True)  # ranks may lie far apart
    sums = sum(parts.each(data, _time_by_rank, places, is_interrupt), np.zeros(1))
    interrupts = dict(zip(present.tolist(), sums.tolist(), strict=False))
    rows, noise, threads = [], {}, defaultdict(list)
    for thread in data.threads[["rank", "host", "allowed_cpus", "migrations"]].itertuples(False):
        threads[thread[0]].append(thread[1:])
    for rank, times in zip(totals["key"].tolist(), _splits(totals), strict=True):
        hosts, cpus, migrations = zip(*threads[rank], strict=True)
        noise[rank] = (times[-1] + interrupts[rank]) / max(sum(times), 1)
        cells = [str(rank), milliseconds(sum(times)), *_shares(times), f"{100 * noise[rank]:.1f}"]
        cells.append(f"{np.nansum(migrations):.0f}")
        allowed = " ".join(dict.fromkeys(each for each in cpus if isinstance(each, str)))
        rows.append((-noise[rank], cells, printable(f"{hosts[0]} {allowed}")))
    yield from ("", f"Each {word}, the noisiest first")
    headings = [word.capitalize(), "msec", *_HEADINGS, "%Noise", "Migrations"]
    yield from plain_table(
        headings,
        "Host, allowed CPUs",
        [row[1:] for row in sorted(rows)],
        layout.width,
        layout.limit,
    )
    note = "Noise is preempted time" + (
        " and interrupts." if is_interrupt.any() else "; --kernel adds interrupts."
    )
    yield fitted(note, layout.width)


def kernel_view(summary: Summary, layout: Layout) -> Iterator[str]:
    if not parts.time_covered(summary.data):
        return
    yield from _caveats(summary.data, layout)
    yield from _by_timer(summary, layout)
    events = [
        row for row in summary.flat() if row.site.kind == TIMER and row.site.group == "kernel"
    ]
    rows = [
        (
            [milliseconds(row.inclusive), f"{row.calls:.0f}", milliseconds(row.inclusive_range[1])],
            function_name(row.site),
        )
        for row in sorted(events, key=lambda row: (-row.inclusive, -row.calls))
    ]
    if rows:
        yield from ("", "Kernel events, waiting included")
        yield from plain_table(
            ["msec", "#Call", "Max msec"], "Name", rows, layout.width, layout.limit
        )
    yield from _by_rank(summary, layout)
