"""The time and kernel views as text: the split of wall time, over the run and by timer and rank."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import tables
from tausample.cpp_names import in_brief
from tausample.exporters.names import function_name, site_name
from tausample.exporters.text import Layout, fitted, milliseconds, plain_table
from tausample.printable import printable
from tausample.profile import idle, split
from tausample.profile.measurements import Measurements
from tausample.profile.split import PARTS
from tausample.profile.tree import SAMPLE, TIMER, Site
from tausample.profile.views import Summary
from tausample.tables import Table

_HEADINGS = [f"%{name.capitalize()}" for name in PARTS]
_MARKS, _BAR_WIDTH = "#k.!", 20
_MOST_SPANS = 20


def _parts(table: Table) -> list[list[int]]:
    return [list(each) for each in zip(*(table[name].tolist() for name in PARTS), strict=True)]


def _shares(parts: Sequence[float]) -> list[str]:
    return [f"{100 * part / sum(parts):.1f}" if sum(parts) else "-" for part in parts]


def _bar(parts: Sequence[int]) -> str:
    edges = np.rint(np.cumsum([0, *parts]) * _BAR_WIDTH / max(sum(parts), 1)).astype(int)
    return "".join(mark * width for mark, width in zip(_MARKS, np.diff(edges), strict=True))


def split_line(summary: Summary) -> str:
    if not summary.data.has_waits:
        return ""
    totals = split.split_by(summary.data, everything=summary.data.rows["thread"] * 0)
    shares = zip(_shares(_parts(totals)[0]), PARTS, strict=True) if tables.length(totals) else ()
    return ", ".join(f"{share}% {name}" for share, name in shares if share != "-")


def _hot_spots(data: Measurements, spans: tables.Array) -> dict[int, Counter[str]]:
    samples = tables.take(data.rows | {"span": spans}, data.tree.is_kind(SAMPLE)[data.rows["node"]])
    sums = tables.sum_by(
        {name: samples[name] for name in ("span", "node", "exclusive")}, ["span", "node"]
    )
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
    if not tables.length(data.rows):
        return
    edges, used = data.slices[data.rows["slice"]], np.unique(data.rows["slice"])
    start, length = edges.min(), max(edges.max() - edges.min(), 1)
    spans = (edges.mean(axis=1) - start) * min(_MOST_SPANS, len(used)) // length
    totals, hot_spots, rows = split.split_by(data, span=spans), _hot_spots(data, spans), []
    for span, parts in zip(totals["span"].tolist(), _parts(totals), strict=True):
        hot, seconds = hot_spots[span], edges[spans == span] / 1e9
        names = ", ".join(
            f"{name} {time / hot.total():.0%}" for name, time in hot.most_common(3) if time
        )
        rows.append(
            ([f"{seconds.min():.1f}", f"{seconds.max():.1f}", *_shares(parts), _bar(parts)], names)
        )
    yield from (*_caveats(data, layout), "")
    yield from plain_table(
        ["From", "To", *_HEADINGS, ""], "Hot spots, of the CPU time", rows, layout.width
    )
    yield fitted(
        ", ".join(f"{mark} {name}" for mark, name in zip(_MARKS, PARTS, strict=True)), layout.width
    )


def _top_kernel_events(data: Measurements) -> dict[Site, Counter[str]]:
    """By timer: the kernel's timers directly under it, or else its sampled kernel functions."""
    tree, timers = data.tree, data.tree.timers(with_kernel=False).tolist()
    own = data.by_thread()
    totals = tree.totals(own | {"owner": np.zeros_like(own["owner"])})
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
    totals, sites = split.split_by(data, timer=keys[data.rows["node"]]), list(indices)
    events, rows = _top_kernel_events(data), []
    for timer, parts in sorted(
        zip(totals["timer"].tolist(), _parts(totals), strict=True), key=lambda each: -sum(each[1])
    ):
        name = site_name(sites[timer], whole_paths=False)
        top = (
            f"{n} {milliseconds(time / summary.rank_count)}"
            for n, time in events[sites[timer]].most_common(3)
        )
        cells = [milliseconds(sum(parts) / summary.rank_count), *_shares(parts)]
        rows.append((cells, ": ".join(filter(None, [name, ", ".join(top)]))))
    yield from ("", "Each timer's own time")
    yield from plain_table(
        ["msec", *_HEADINGS],
        "Timer: its top kernel events, in msec",
        rows,
        layout.width,
        layout.limit,
    )


def _by_rank(summary: Summary, layout: Layout) -> Iterator[str]:
    """Noise is time that a thread wanted a CPU and something else had it, interrupts included."""
    data, word = summary.data, "rank" if summary.data.has_ranks else "process"
    ranks = np.zeros(len(idle.owners(data)), np.int64)
    ranks[data.threads.index] = data.threads["rank"]
    totals = split.split_by(data, rank=ranks[data.rows["thread"]])
    is_interrupt = np.array(
        [
            s.kind == TIMER
            and s.group == "kernel"
            and (s.function or "").startswith(("irq_", "softirq_"))
            for s in data.tree.sites
        ]
    )
    interrupts = np.bincount(
        ranks[data.rows["thread"]], data.rows["exclusive"] * is_interrupt[data.rows["node"]]
    )
    rows, noise = [], {}
    for rank, parts in zip(totals["rank"].tolist(), _parts(totals), strict=True):
        threads = data.threads[data.threads["rank"] == rank]
        noise[rank] = (parts[-1] + interrupts[rank]) / max(sum(parts), 1)
        cells = [str(rank), milliseconds(sum(parts)), *_shares(parts), f"{100 * noise[rank]:.1f}"]
        cells.append(f"{threads['migrations'].sum():.0f}")
        allowed = " ".join(dict.fromkeys(threads["allowed_cpus"].dropna()))
        rows.append((-noise[rank], cells, printable(f"{threads['host'].iloc[0]} {allowed}")))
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
    if not tables.length(summary.data.rows):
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
