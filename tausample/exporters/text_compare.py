"""`compare` as text: two versions, or a scaling study."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from tausample.cpp_names import in_brief
from tausample.exporters.text import Layout, fitted, milliseconds, plain_table
from tausample.printable import counted, listed, printable
from tausample.profile import functions
from tausample.profile.comparing import versions
from tausample.profile.comparing.scaling import ScalingStudy
from tausample.profile.derived import TIME
from tausample.profile.tree import SAMPLE, TIMER

_TITLES = {
    versions.TOTAL: "Totals",
    TIMER: "Timers, without the timers inside them",
    SAMPLE: "Sampled functions, without their callees",
    functions.WAIT: "Waits",
}
_LEAST_SHARE = versions.LEAST_SHARE
Rows = list[tuple[Sequence[str], str]]


def _milliseconds(seconds: float) -> str:
    return milliseconds(seconds * 1e9)


def _whole(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}"


def short_name(name: str) -> str:
    return name if name.endswith("()") else in_brief(name)


def _name(name: str, layout: Layout) -> str:
    return printable(short_name(name) if layout.width else name)


def _table(
    title: str, headings: Sequence[str], name: str, rows: Rows, layout: Layout
) -> Iterator[str]:
    if rows:
        yield from ("", title)
        yield from plain_table(headings, name, rows, layout.width, layout.limit)


def _setup(differences: list[tuple[str, list[tuple[str, str]]]]) -> Iterator[str]:
    """Each aspect has its values, and whose they are."""
    yield from (
        "",
        "The set-up differs" if differences else "No difference in the set-up is known.",
    )
    for aspect, values in differences:
        if len(line := f"  {aspect}: {' -> '.join(value for _, value in values)}") <= 80:
            yield printable(line)
        else:
            yield printable(f"  {aspect}:")
            for text in dict.fromkeys(value for _, value in values):
                owners = ", ".join(owner for owner, value in values if value == text)
                yield printable(f"    {owners:<9} {text}")


def _change(row: Any, metric: str, layout: Layout) -> tuple[Sequence[str], str]:
    amount = _milliseconds if metric == TIME else _whole
    cells = [
        *map(amount, (row.baseline, row.candidate)),
        "-+"[row.change >= 0] + amount(abs(row.change)),
        f"{row.percent:+.1f}" if row.baseline else "new",
        "-" if math.isnan(row.noise) else amount(row.noise),
        {versions.WITHIN_NOISE: "~", versions.UNKNOWN: "?"}.get(row.verdict, row.verdict),
    ]
    name = _name(row.name, layout)
    if (row.kind, row.name) == versions.SELECTION:
        name = "elapsed time" if metric == TIME else printable(metric)
    if row.kind == TIMER and _whole(row.baseline_calls) != _whole(row.candidate_calls):
        name += f" ({_whole(row.baseline_calls)} -> {_whole(row.candidate_calls)} calls)"
    return cells, name


def _versions(
    comparison: versions.Comparison, names: list[list[str]], metric: str, layout: Layout
) -> Iterator[str]:
    for title, side in zip(("Baseline: ", "Candidate:"), names, strict=True):
        yield printable(f"{title} " + f"mean of {len(side)}: " * (len(side) > 1) + listed(side, 3))
    yield from _setup(
        [
            (aspect, [("baseline", before), ("candidate", after)])
            for aspect, before, after in comparison.setup.itertuples(index=False)
        ]
    )
    rows = comparison.rows[comparison.rows["verdict"] != versions.TOO_SMALL]
    headings = ("Baseline", "Candidate", "Change", "%", "Noise", "Verdict")
    for kind, title in _TITLES.items():
        own = [_change(row, metric, layout) for row in rows[rows["kind"] == kind].itertuples()]
        yield from _table(title, headings, "Name", own, layout)
    unit = "Times are in msec" if metric == TIME else printable(f"Counts are of {metric}")
    yield from ("", f"{unit}, for the mean rank. ~ is a change within the noise.")
    if small := len(comparison.rows) - len(rows):
        yield f"{counted(small, 'row')} under {_LEAST_SHARE:.1%} of the whole: not tested."
    if sum(map(len, names)) > 2:
        yield "The noise is that between the repeats, and at least that of sampling."
    else:
        yield "The noise is only that of sampling, which some rows (?) lack. For the"
        yield "noise between runs, give repeats with --baseline and --candidate."


def of_versions(
    comparison: versions.Comparison, names: list[list[str]], metric: str, layout: Layout
) -> Iterator[str]:
    return (fitted(line, layout.width) for line in _versions(comparison, names, metric, layout))


def _memory(study: ScalingStudy, headings: list[str], layout: Layout) -> Iterator[str]:
    if not len(study.memory):
        yield from ("", "No allocations were recorded; `tausample run --memory` does that.")
    for column, title in (
        ("allocated", "Bytes allocated by the mean rank"),
        ("peak", "Most bytes live at once in a process"),
    ):
        table = study.memory.pivot(index="class", columns="run", values=column)
        table = table.reindex(columns=study.runs.index).dropna(how="all")
        table = table.loc[table.max(axis=1).sort_values(ascending=False).index]
        rows: Rows = [
            (list(map(_whole, row)), printable(name)) for name, *row in table.itertuples()
        ]
        yield from _table(title, headings, "Class", rows, layout)


def size_names(runs: pd.DataFrame) -> list[str]:
    """Ranks, or ranks and threads if the threads differ."""
    if runs["threads"].nunique() == 1:
        return list(map(str, runs["ranks"]))
    return [f"{ranks}x{threads}" for ranks, threads in runs[["ranks", "threads"]].to_numpy()]


def _study(study: ScalingStudy, weak: bool, layout: Layout) -> Iterator[str]:
    runs, sizes = study.runs, size_names(study.runs)
    yield f"{'Weak' if weak else 'Strong'} scaling over {counted(len(runs), 'run')}"
    yield from _setup(
        [(str(a), list(zip(sizes, values, strict=True))) for a, values in study.setup.items()]
    )
    columns = ["ranks", "threads", "time", "speed_up", "efficiency", "source"]
    rows: Rows = [
        ((f"{ranks:,}", f"{threads:,}", _milliseconds(time), f"{gain:.2f}", f"{share:.0%}"), name)
        for ranks, threads, time, gain, share, source in runs[columns].itertuples(index=False)
        for name in [printable(source)]
    ]
    yield ""
    headings = ("Ranks", "Threads", "msec", "Speed-up", "Efficiency")
    yield from plain_table(headings, "Run", rows, layout.width)

    shares = study.breakdown.div(runs["time"], axis=0)
    large = shares.loc[:, shares.max() >= _LEAST_SHARE].iloc[:, : layout.limit]
    parts = [*large.items(), *[("[other]", 1 - large.sum(axis=1))] * (large.size < shares.size)]
    rows = [([f"{100 * abs(s):.1f}" for s in each], _name(str(n), layout)) for n, each in parts]
    by = "ranks" if runs["threads"].nunique() == 1 else "ranks x threads"
    yield from ("", f"Breakdown, in % of each run's time, by {by}")
    yield from plain_table(sizes, "Name", rows, layout.width)

    rows = [
        (
            ["-" if math.isnan(r) else f"{r:+.2f}", *map(_milliseconds, study.events[kind, name])],
            "[SAMPLE] " * (kind == SAMPLE) + _name(name, layout),
        )
        for kind, name, r, share in study.correlations.itertuples(index=False)
        if share >= _LEAST_SHARE
    ]
    title = "Each event's own msec, and its correlation with the run's time"
    yield from _table(title, ["r", *sizes], "Name", rows, layout)
    yield from _memory(study, sizes, layout)


def of_study(study: ScalingStudy, weak: bool, layout: Layout) -> Iterator[str]:
    return (fitted(line, layout.width) for line in _study(study, weak, layout))
