"""The output of `compare`, as sections: two versions of a program, or a scaling study."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from tausample.analysis import functions
from tausample.analysis.comparing import findings, versions
from tausample.analysis.comparing.scaling import ScalingStudy
from tausample.exporters import units
from tausample.exporters.sections import Amount, Column, Row, Section, Text
from tausample.exporters.summary import words
from tausample.profile import topics
from tausample.profile.derived import TIME
from tausample.profile.tree import SAMPLE, TIMER
from tausample.text.cpp_names import in_brief
from tausample.text.printable import counted, listed
from tausample.text.python_paths import short_path

_TITLES = {
    versions.TOTAL: "Totals",
    TIMER: "Timers, without the timers inside them",
    SAMPLE: "Sampled functions, without their callees",
    functions.WAIT: "Waits",
}
_VERDICTS = {versions.WITHIN_NOISE: "~", versions.UNKNOWN: "?"}
_LONGEST_SETUP_LINE = 80
_MILLISECONDS = units.Unit("s", lambda seconds: units.milliseconds(seconds * 1e9))
# A row that the baseline lacks has grown without limit.
_GROWTH = units.Unit("percent", lambda value: "new" if math.isinf(value) else f"{value:+.1f}")
_SPEED_UP = units.Unit("", "{:.2f}".format)
# POP's factors, each indented beneath the product that it is a factor of.
FACTORS = {
    "global": ("", "Global efficiency"),
    "parallel": ("  ", "Parallel efficiency"),
    "load_balance": ("    ", "Load balance"),
    "communication": ("    ", "Communication"),
    "computation": ("  ", "Computation scaling"),
}
_LOSSES = {
    "load_balance": "some ranks or threads have more work than others",
    "communication": "even the busiest rank or thread has to wait",
    "computation": "the same work takes longer",
}
_LEAST_LOSS = 0.05
_CORRELATION = units.Unit("", "{:+.2f}".format)


def short_name(name: str) -> str:
    """Returns a function's name without its parameters. A library call keeps its ()."""
    return name if name.endswith("()") else in_brief(name)


def size_names(runs: pd.DataFrame) -> list[str]:
    """Returns each run's size: its ranks, or ranks and threads if the runs differ in threads."""
    if runs["threads"].nunique() == 1:
        return list(map(str, runs["ranks"]))
    return [f"{ranks}x{threads}" for ranks, threads in runs[["ranks", "threads"]].to_numpy()]


def _name(name: str, is_brief: bool) -> str:
    return short_name(name) if is_brief else name


def _signed(unit: units.Unit) -> units.Unit:
    return unit._replace(show=lambda value: ("+" if value >= 0 else "-") + unit.show(abs(value)))


def _setup(differences: list[tuple[str, list[tuple[str, str]]]]) -> Section:
    """Lists how the runs were set up differently. Each aspect has pairs of a run and its value."""
    notes = []
    for aspect, values in differences:
        line = f"  {aspect}: {' -> '.join(value for _, value in values)}"
        if len(line) <= _LONGEST_SETUP_LINE:
            notes.append(line)
            continue
        notes.append(f"  {aspect}:")
        for text in dict.fromkeys(value for _, value in values):
            owners = ", ".join(owner for owner, value in values if value == text)
            notes.append(f"    {owners:<9} {text}")
    title = "The set-up differs" if differences else "No difference in the set-up is known."
    return Section(title=title, notes=notes)


def _change(row: Any, metric: str, is_brief: bool) -> Row:
    growth = row.percent if row.baseline else math.inf
    verdict = _VERDICTS.get(row.verdict, row.verdict)
    name = _name(row.name, is_brief)
    if (row.kind, row.name) == versions.SELECTION:
        name = "elapsed time" if metric == TIME else metric
    before, after = (
        "-" if math.isnan(calls) else units.COUNT.show(calls)
        for calls in (row.baseline_calls, row.candidate_calls)
    )
    if row.kind == TIMER and before != after:
        name += f" ({before} -> {after} calls)"
    return Row([row.baseline, row.candidate, row.change, growth, row.noise, verdict], name)


def finding_name(row: Any) -> str:
    """Returns the kind and the place of a row of `comparing.findings`."""
    name = words.title_of_code(row.code)
    if row.function:
        name += f" in {short_name(row.function)}"
    if not (row.file and row.line):
        return name
    file = short_path(row.file)
    return f"{name.removesuffix(f' ({file})')} ({file}:{row.line})"


def _finding(row: Any, run_counts: Sequence[int]) -> Row:
    name, found_in = finding_name(row), (row.baseline_runs, row.candidate_runs)
    if any(0 < found < count for found, count in zip(found_in, run_counts, strict=True)):
        name += f", in {found_in[0]} of {run_counts[0]} -> {found_in[1]} of {run_counts[1]} runs"
    values = [row.baseline or None, row.candidate or None, row.status]
    return Row(values, name, details=[row.advice] if row.status == findings.NEW else ())


def _findings(comparison: versions.Comparison, run_counts: Sequence[int]) -> Section:
    if comparison.findings.empty:
        return Section(title="Neither version has a finding.")
    return Section(
        title="Findings, with the msec that a cure could save",
        columns=[
            Column("Baseline", _MILLISECONDS),
            Column("Candidate", _MILLISECONDS),
            Column("Status", units.WORD),
        ],
        name_heading="Finding",
        rows=[_finding(row, run_counts) for row in comparison.findings.itertuples()],
    )


def _efficiency(comparison: versions.Comparison) -> Section:
    """Returns POP's factors of both versions, unless neither loses anything to parallelism."""
    table = comparison.efficiency
    has_loss = bool((table.to_numpy() < 1).any())
    names = [name for name in FACTORS if name in table.index and has_loss]
    return Section(
        title="POP's efficiencies",
        columns=[Column(side, units.WHOLE_PERCENT) for side in ("Baseline", "Candidate")],
        rows=[Row(table.T[n].tolist(), FACTORS[n][1], FACTORS[n][0][2:]) for n in names],
    )


def _untested_total(comparison: versions.Comparison, metric: str) -> list[Text]:
    """Says in words what the first row's `?` leaves open."""
    total = comparison.rows.iloc[0]
    if total["verdict"] != versions.UNKNOWN or not (total["baseline"] and total["change"]):
        return []
    what = "Elapsed time" if metric == TIME else f"The count of {metric}"
    change = Amount(abs(total["percent"]) / 100, units.PERCENT)
    verb = "rose" if total["change"] > 0 else "fell"
    return [[f"{what} {verb} by ", change, ". Only repeats can tell its noise (?)."]]


def _legend(comparison: versions.Comparison, run_count: int, metric: str) -> Section:
    notes: list[Text] = []
    if small := int((comparison.rows["verdict"] == versions.TOO_SMALL).sum()):
        least = Amount(versions.LEAST_SHARE, units.PERCENT)
        notes.append([counted(small, "row"), " under ", least, " of the whole: not tested."])
    if run_count > 2:
        notes.append("The noise is that between the repeats, and at least that of sampling.")
    else:
        notes.append("The noise is only that of sampling, which some rows (?) lack. For the")
        notes.append("noise between runs, give repeats with --baseline and --candidate.")
    unit = "Times are in msec" if metric == TIME else f"Counts are of {metric}"
    return Section(title=f"{unit}, for the mean rank. ~ is a change within the noise.", notes=notes)


def of_versions(
    comparison: versions.Comparison,
    names: list[list[str]],
    metric: str,
    *,
    scope: str = "",
    limit: int | None,
    is_brief: bool,
) -> Iterator[Section]:
    """Yields the comparison of two versions. `names` are those of each side's runs.

    `scope` describes the selection. With `is_brief`, functions are named without their parameters.
    """
    sides = []
    for title, side in zip(("Baseline: ", "Candidate:"), names, strict=True):
        mean = f"mean of {len(side)}: " if len(side) > 1 else ""
        sides.append(f"{title} {mean}{listed(side, 3)}")
    yield Section(notes=[*sides, f"Selection: {scope}"] if scope else sides)
    yield _setup(
        [
            (aspect, [("baseline", before), ("candidate", after)])
            for aspect, before, after in comparison.setup.itertuples(index=False)
        ]
    )
    unit = _MILLISECONDS if metric == TIME else units.COUNT
    columns = [
        Column("Baseline", unit),
        Column("Candidate", unit),
        Column("Change", _signed(unit)),
        Column("%", _GROWTH),
        Column("Noise", unit),
        Column("Verdict", units.WORD),
    ]
    tested = comparison.rows[comparison.rows["verdict"] != versions.TOO_SMALL]
    for kind, title in _TITLES.items():
        own = tested[tested["kind"] == kind].itertuples()
        rows = [_change(row, metric, is_brief) for row in own]
        notes = _untested_total(comparison, metric) if kind == versions.TOTAL else []
        yield Section(title=title, columns=columns, rows=rows, notes=notes).limited(limit)
        if kind == versions.TOTAL:
            yield _findings(comparison, list(map(len, names))).limited(limit)
            yield _efficiency(comparison)
    yield _legend(comparison, sum(map(len, names)), metric)


def _by_size(sizes: Sequence[str], unit: units.Unit) -> list[Column]:
    return [Column(size, unit) for size in sizes]


def _runs(study: ScalingStudy) -> Section:
    names = ["ranks", "threads", "time", "speed_up", "efficiency", "source"]
    return Section(
        columns=[
            Column("Ranks", units.COUNT),
            Column("Threads", units.COUNT),
            Column("msec", _MILLISECONDS),
            Column("Speed-up", _SPEED_UP),
            Column("Efficiency", units.WHOLE_PERCENT),
        ],
        name_heading="Run",
        rows=[Row(values, source) for *values, source in study.runs[names].itertuples(index=False)],
    )


def largest_loss(study: ScalingStudy) -> str:
    """Returns a sentence on the factor that costs the largest run most; empty if none does much."""
    last = study.factors.iloc[-1][list(_LOSSES)].dropna()
    if last.empty or last.min() > 1 - _LEAST_LOSS:
        return ""
    name = str(last.idxmin())
    factor = f"{FACTORS[name][1].lower()} ({last[name]:.0%})"
    return f"The largest run loses most to {factor}: {_LOSSES[name]}."


def _factors(study: ScalingStudy) -> Section:
    table = study.factors
    if table["parallel"].isna().all():
        return Section(title="POP's factors need MPI's calls or OpenMP's regions in the profiles.")
    rows = [Row(table[n].tolist(), name, indent) for n, (indent, name) in FACTORS.items()]
    return Section(
        title=f"POP's factors, between MPI_Init and MPI_Finalize, by {_size_heading(study)}",
        columns=_by_size(size_names(study.runs), units.WHOLE_PERCENT),
        name_heading="Factor",
        rows=rows,
        notes=list(filter(None, [largest_loss(study)])),
    )


def _findings_by_size(study: ScalingStudy) -> Section:
    seconds = study.finding_seconds.where(study.finding_seconds > 0).to_numpy().tolist()
    names = map(finding_name, study.findings.itertuples())
    return Section(
        title=f"Findings, with the msec that a cure could save, by {_size_heading(study)}",
        columns=_by_size(size_names(study.runs), _MILLISECONDS),
        name_heading="Finding",
        rows=list(map(Row, seconds, names)),
    )


def _size_heading(study: ScalingStudy) -> str:
    return "ranks" if study.runs["threads"].nunique() == 1 else "ranks x threads"


def _breakdown(study: ScalingStudy, limit: int | None, is_brief: bool) -> Section:
    """Returns the parts of each run's time. Those beyond `limit` are summed as [other]."""
    shares = study.breakdown.div(study.runs["time"], axis=0)
    large = shares.loc[:, shares.max() >= versions.LEAST_SHARE].iloc[:, :limit]
    parts = list(large.items())
    if large.size < shares.size:
        parts.append(("[other]", 1 - large.sum(axis=1)))
    return Section(
        title=f"Breakdown, in % of each run's time, by {_size_heading(study)}",
        columns=_by_size(size_names(study.runs), units.SHARE),
        rows=[Row(each.abs().tolist(), _name(str(name), is_brief)) for name, each in parts],
    )


def _correlations(study: ScalingStudy, is_brief: bool) -> Section:
    return Section(
        title="Each event's own msec, and its correlation with the run's time",
        columns=[Column("r", _CORRELATION), *_by_size(size_names(study.runs), _MILLISECONDS)],
        rows=[
            Row(
                [correlation, *study.events[kind, name]],
                ("[SAMPLE] " if kind == SAMPLE else "") + _name(name, is_brief),
            )
            for kind, name, correlation, share in study.correlations.itertuples(index=False)
            if share >= versions.LEAST_SHARE
        ],
    )


def _memory(study: ScalingStudy) -> Iterator[Section]:
    if not len(study.memory):
        flags = " ".join(each.memory_flag for each in topics.every_topic() if each.memory_flag)
        yield Section(title=f"No allocations were recorded; `tausample run {flags}` does that.")
    for column, title in (
        ("allocated", "Bytes allocated by the mean rank"),
        ("peak", "Most bytes live at once in a process"),
    ):
        table = study.memory.pivot(index="class", columns="run", values=column)
        table = table.reindex(columns=study.runs.index).dropna(how="all")
        table = table.loc[table.max(axis=1).sort_values(ascending=False).index]
        yield Section(
            title=title,
            columns=_by_size(size_names(study.runs), units.BYTES),
            name_heading="Class",
            rows=[Row(values, name) for name, *values in table.itertuples()],
        )


def study_title(weak: bool, scope: str, run_count: int | None = None) -> str:
    """Returns a study's heading. `scope` describes the selection."""
    title = f"{'Weak' if weak else 'Strong'} scaling"
    if run_count:
        title += f" over {counted(run_count, 'run')}"
    return f"{title}: {scope}" if scope else title


def of_study(
    study: ScalingStudy, weak: bool, *, scope: str = "", limit: int | None, is_brief: bool
) -> Iterator[Section]:
    """Yields a scaling study. With `is_brief`, functions are named without their parameters."""
    sizes = size_names(study.runs)
    yield Section(notes=[study_title(weak, scope, len(study.runs))])
    yield _setup(
        [
            (str(aspect), list(zip(sizes, values, strict=True)))
            for aspect, values in study.setup.items()
        ]
    )
    yield _runs(study)
    yield _factors(study)
    yield _findings_by_size(study).limited(limit)
    yield _breakdown(study, limit, is_brief)
    yield _correlations(study, is_brief).limited(limit)
    yield from (section.limited(limit) for section in _memory(study))
