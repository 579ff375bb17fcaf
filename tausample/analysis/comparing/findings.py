"""Matches the findings of several runs, to tell which have come and which have gone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tausample.analysis import functions
from tausample.analysis.comparing.run import Run
from tausample.analysis.findings.finding import Finding
from tausample.profile.tree import Site

GONE, NEW, STAYS, UNKNOWN = "gone", "new", "stays", "unknown"
_ABOUT = ["code", "function", "file", "line", "advice"]


def _key(finding: Finding) -> tuple[str, str]:
    """A finding is the same in another build if its code and its function are."""
    return finding.code, functions.lasting_name(finding.cause) if finding.cause else ""


def by_run(runs: Sequence[Run]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a row about each finding of any run, and a table of its seconds in each run.

    Those are 0 in a run without the finding, and NaN where its rule broke down. The place and the
    advice are those of the last run that has it. The largest come first.
    """
    seconds: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(runs))
    about = {}
    for index, run in enumerate(runs):
        for finding in reversed(run.diagnosis.findings):
            key, cause = _key(finding), finding.cause
            seconds[key][index] += finding.seconds
            about[key] = (key[0], key[1] or None, *_position(cause), finding.advice)
    for (code, _), own in seconds.items():
        for index in (at for at, run in enumerate(runs) if code in run.diagnosis.failures):
            own[index] = np.nan
    order = sorted(seconds, key=lambda key: -np.nanmax(seconds[key]))
    table = pd.DataFrame([seconds[key] for key in order], columns=range(len(runs)), dtype=float)
    return pd.DataFrame([about[key] for key in order], columns=_ABOUT, dtype=object), table


def _position(cause: Site | None) -> tuple[str | None, int | None]:
    return (cause.file, cause.line or None) if cause else (None, None)


def changes(baseline: Sequence[Run], candidate: Sequence[Run]) -> pd.DataFrame:
    """Returns the findings of two versions. A version has one if half of its runs do, or more."""
    about, seconds = by_run([*baseline, *candidate])
    sides = seconds.iloc[:, : len(baseline)], seconds.iloc[:, len(baseline) :]
    counts = [(side > 0).sum(axis=1) for side in sides]
    before, after = (2 * n >= side.shape[1] for n, side in zip(counts, sides, strict=True))
    is_unknown = seconds.isna().any(axis=1)
    table = about.assign(
        status=np.select([before & after, is_unknown, before], [STAYS, UNKNOWN, GONE], NEW),
        baseline=sides[0].mean(axis=1),
        candidate=sides[1].mean(axis=1),
        baseline_runs=counts[0],
        candidate_runs=counts[1],
    )
    return table[before | after].reset_index(drop=True)
