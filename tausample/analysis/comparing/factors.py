"""POP's factors of the efficiency of several runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tausample.analysis.comparing.run import Run

PARALLEL = ["load_balance", "communication", "parallel"]


def of_runs(runs: Sequence[Run]) -> pd.DataFrame:
    """Returns the columns of PARALLEL for each run; NaN if it does not tell useful time apart."""
    rows = [
        [getattr(run.efficiency.whole, name) if run.efficiency else np.nan for name in PARALLEL]
        for run in runs
    ]
    return pd.DataFrame(rows, columns=PARALLEL, dtype=float)


def of_study(runs: Sequence[Run], is_reference: Sequence[bool], weak: bool) -> pd.DataFrame:
    """Adds computation scaling against the reference runs, and global efficiency.

    In strong scaling the sum of the useful time should stay the same, and in weak scaling each
    worker's. The column "seconds" has the time that all these figures are about.
    """
    found = [run.efficiency for run in runs]
    useful = pd.Series(
        [each.useful_seconds / (each.threads if weak else 1) if each else np.nan for each in found]
    )
    computation = useful[list(is_reference)].mean() / useful.where(useful > 0)
    table = of_runs(runs).assign(computation=computation)
    table["global"] = table["parallel"] * computation
    table["seconds"] = [each.elapsed_seconds if each else np.nan for each in found]
    return table.rename_axis("run")
