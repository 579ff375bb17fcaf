"""A scaling study: the same program on different numbers of ranks and threads."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tausample.analysis.comparing import factors, findings, setup
from tausample.analysis.comparing.run import Run
from tausample.analysis.comparing.versions import common_rows
from tausample.analysis.dataframes import notebook
from tausample.profile.tree import TIMER

_ASPECTS_OF_SIZE = ("ranks", "busy threads in a rank", "OMP_NUM_THREADS")


def _runs(runs: Sequence[Run], weak: bool) -> pd.DataFrame:
    """Returns a row for each run, with its speed-up and efficiency against the smallest runs."""
    rows = [(run.name, run.ranks, run.threads, run.ranks * run.threads, run.total) for run in runs]
    table = pd.DataFrame(rows, columns=["source", "ranks", "threads", "workers", "time"])
    size_ratio = table["workers"] / table["workers"].min()
    gain = table["time"][size_ratio == 1].mean() / table["time"]
    speed_up = gain * size_ratio if weak else gain
    return table.assign(speed_up=speed_up, efficiency=speed_up / size_ratio).rename_axis("run")


def _largest_first(table: pd.DataFrame, times: "pd.Series[float]") -> pd.DataFrame:
    """Turns a table of shares, with a row for each run, into seconds.

    The columns are sorted by their largest share.
    """
    order = np.argsort(-table.max().to_numpy(), kind="stable")
    return table.iloc[:, order].mul(times.to_numpy(), axis=0).rename_axis("run")


def _timer_shares(run: Run) -> dict[str, float]:
    amounts = run.rows["amount"].xs(TIMER).items()
    return {str(name): amount / run.rank_total for name, amount in amounts if amount}


def _correlations(events: pd.DataFrame, times: "pd.Series[float]") -> pd.DataFrame:
    """Returns how each column of `events` correlates with the runs' times.

    The correlation is NaN for only two runs, whose points always lie on a line, and for a constant.
    """
    values, total = events.to_numpy(), times.to_numpy()[:, None]
    x, y = values - values.mean(axis=0), total - total.mean()
    varies = (np.ptp(values, axis=0) > 1e-9 * values.max(axis=0)) & (np.ptp(total) > 0)
    with np.errstate(all="ignore"):
        pearson = (x * y).sum(axis=0) / np.sqrt((x * x).sum(axis=0) * (y * y).sum())
    correlation = np.where(varies & (len(total) > 2), pearson.clip(-1, 1), np.nan)
    rows = pd.DataFrame(events.columns.tolist(), columns=["kind", "name"])
    return rows.assign(correlation=correlation, largest_share=(values / total).max(axis=0))


class ScalingStudy:
    """Tables of how a program's time, its parts and its memory change with its size.

    The manual's page on comparing runs describes the tables.
    """

    def __init__(self, runs: Sequence[Run], weak: bool) -> None:
        runs = sorted(runs, key=lambda run: (run.ranks * run.threads, run.ranks))
        self.runs = _runs(runs, weak)
        workers = self.runs["workers"]
        self.factors = factors.of_study(runs, (workers == workers.min()).tolist(), weak)
        self.findings, self.finding_seconds = findings.by_run(runs)
        times, keys = self.runs["time"], common_rows(runs)
        self.is_sampled = all(run.sampled_shares for run in runs)
        shares = [run.sampled_shares if self.is_sampled else _timer_shares(run) for run in runs]
        self.breakdown = _largest_first(pd.DataFrame(shares).fillna(0.0), times)
        own = [run.rows["amount"].reindex(keys, fill_value=0) / run.rank_total for run in runs]
        self.events = _largest_first(pd.DataFrame(np.array(own), columns=keys), times)
        self.correlations = _correlations(self.events, times)
        self.memory = pd.DataFrame(
            [
                (number, run.ranks, name, *sizes)
                for number, run in enumerate(runs)
                for name, sizes in sorted(run.memory.items())
            ],
            columns=["run", "ranks", "class", "allocated", "peak"],
        )
        found = dict(setup.differences([run.setup for run in runs]))
        found = {label: values for label, values in found.items() if label not in _ASPECTS_OF_SIZE}
        self.setup = pd.DataFrame(found, index=self.runs.index)

    def __repr__(self) -> str:
        workers = self.runs["workers"]
        return f"<ScalingStudy: {len(workers)} runs, {workers.min()} to {workers.max()} workers>"

    def _repr_html_(self) -> str:
        parts = self.breakdown.iloc[:, : notebook.MOST_ROWS].T.rename_axis("name")
        tables = {
            "Set-up": self.setup.reset_index() if self.setup.size else pd.DataFrame(),
            "Runs": self.runs.reset_index(),
            "POP's factors": self.factors.dropna(how="all").reset_index(),
            "Findings, with their seconds in each run": self.findings[["code", "function"]].join(
                self.finding_seconds
            ),
            "Seconds in each run": parts.rename_axis(columns=None).reset_index(),
            "Correlation with the run's time": self.correlations.head(notebook.MOST_ROWS),
            "Memory, in bytes": self.memory,
        }
        return notebook.as_html([], tables)
