"""What got slower or faster from a baseline to a candidate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tausample.analysis import functions
from tausample.analysis.comparing import factors, findings, setup
from tausample.analysis.comparing.noise import noise
from tausample.analysis.comparing.run import Run
from tausample.analysis.dataframes import notebook
from tausample.columns.tables import Array
from tausample.profile.derived import TIME
from tausample.profile.tree import SAMPLE, TIMER
from tausample.text.printable import listed

TOTAL = "total"
SELECTION, ALL_SAMPLES = (TOTAL, "selection"), (TOTAL, "all samples")
LEAST_SHARE = 0.005
WITHIN_NOISE, UNKNOWN, TOO_SMALL = "within noise", "noise unknown", "too small"


def common_rows(runs: Sequence[Run]) -> pd.Index:
    """Returns the kind and name of each row in any run, for the kinds that all runs measured."""
    kinds: list[str] = [TIMER]
    if all(run.has_samples for run in runs):
        kinds.append(SAMPLE)
    if all(run.has_waits for run in runs):
        kinds.append(functions.WAIT)
    keys = {key for run in runs for key in run.rows.index if key[0] in kinds}
    if sum(kind == TIMER for kind, _ in keys) == 1:
        keys.discard(functions.OUTSIDE_TIMERS)  # it would repeat the total
    return pd.MultiIndex.from_tuples(sorted(keys), names=["kind", "name"])


def _measured(run: Run, keys: pd.Index, has_samples: bool) -> pd.DataFrame:
    """Returns a run's totals and its rows for `keys`; "step" is what one sample adds to each."""
    rows = run.rows.reindex(keys, fill_value=0.0)
    is_sample = keys.get_level_values("kind") == SAMPLE
    # TAU weighs each sample by the time since the last, so a row's step can exceed the run's.
    own_step = (rows["amount"] / rows["calls"].where(rows["calls"] > 0) / run.ranks).fillna(0)
    rows["step"] = np.where(is_sample, np.maximum(own_step, run.step), 0.0) if run.step else 0.0
    totals = {SELECTION: (np.nan, run.total, run.total_step)}
    if has_samples:
        sums = rows[is_sample].sum()
        totals[ALL_SAMPLES] = sums["calls"], sums["amount"], run.step
    index = pd.MultiIndex.from_tuples(list(totals), names=keys.names)
    return pd.concat([pd.DataFrame(list(totals.values()), index, rows.columns), rows])


def _rows(baseline: Sequence[Run], candidate: Sequence[Run], metric: str) -> pd.DataFrame:
    runs = [*baseline, *candidate]
    keys, has_samples = common_rows(runs), all(run.has_samples for run in runs)
    sides = [[_measured(run, keys, has_samples) for run in side] for side in (baseline, candidate)]

    def column(name: str) -> list[Array]:
        return [np.array([table[name] for table in side]) for side in sides]

    rows = sides[0][0].index.to_frame(index=False)
    before, after = (side.mean(axis=0) for side in column("amount"))
    # Which rows are tested depends on their mean, and not on their difference.
    least = LEAST_SHARE * np.mean([run.rank_total for run in runs])
    is_tested = (np.vstack(column("amount")).mean(axis=0) >= least) | (rows["kind"] == TOTAL)
    limits, change = np.full(len(rows), np.nan), after - before
    limits[is_tested] = noise(*([s[:, is_tested] for s in column(n)] for n in ("amount", "step")))
    is_beyond = np.abs(change) > limits + 1e-9 * before
    words = ("slower", "faster") if metric == TIME else ("more", "fewer")
    verdicts = np.select(
        [~is_tested, np.isnan(limits), ~is_beyond, change > 0],
        [TOO_SMALL, UNKNOWN, WITHIN_NOISE, words[0]],
        words[1],
    )
    rows = rows.assign(baseline=before, candidate=after, change=change)
    rows = rows.assign(
        percent=100 * rows["change"] / rows["baseline"], noise=limits, verdict=verdicts
    )
    rows["baseline_calls"], rows["candidate_calls"] = (s.mean(axis=0) for s in column("calls"))
    order = np.lexsort([-np.abs(change) * (rows["kind"] != TOTAL), rows["kind"] != TOTAL])
    return rows.iloc[order].reset_index(drop=True)


def _setup(baseline: Sequence[Run], candidate: Sequence[Run]) -> pd.DataFrame:
    found = [
        (label, *(" | ".join(dict.fromkeys(side)) for side in sides))
        for label, values in setup.differences([run.setup for run in (*baseline, *candidate)])
        for sides in [(values[: len(baseline)], values[len(baseline) :])]
    ]
    before, after = (
        {name for run in side for kind, name in run.rows.index if kind == TIMER}
        for side in (baseline, candidate)
    )
    if before != after:
        own = (listed(sorted(names), 3) or "none" for names in (before - after, after - before))
        found.append(("timers on one side only", *own))
    return pd.DataFrame(found, columns=["aspect", "baseline", "candidate"])


class Comparison:
    """Tables of what changed from a baseline to a candidate, and of how their set-ups differ.

    The manual's page on comparing runs describes the tables.
    """

    def __init__(self, baseline: Sequence[Run], candidate: Sequence[Run], metric: str) -> None:
        self.setup, self.rows = _setup(baseline, candidate), _rows(baseline, candidate, metric)
        self.findings = findings.changes(baseline, candidate)
        sides = {"baseline": baseline, "candidate": candidate}
        self.efficiency = pd.DataFrame({n: factors.of_runs(s).mean() for n, s in sides.items()})

    @property
    def percent(self) -> float:
        """By what percentage the selection's time grew."""
        return float(self.rows["percent"][0])

    def __repr__(self) -> str:
        return f"<Comparison: {self.percent:+.1f}%, {self.rows['verdict'][0]}>"

    def _repr_html_(self) -> str:
        rows = self.rows[self.rows["verdict"] != TOO_SMALL].iloc[: 2 * notebook.MOST_ROWS, :-2]
        found = self.findings[["status", "code", "function", "baseline", "candidate"]]
        tables = {"Set-up": self.setup, "Findings": found, "The largest changes": rows}
        return notebook.as_html([], tables)
