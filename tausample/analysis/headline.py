"""Gives a profile's headline figures, which are those of the run summary if all is selected."""

import numpy as np

from tausample.analysis import idle
from tausample.analysis.rules import figures, launcher_time
from tausample.analysis.rules.figures import Figures
from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE


def _samples_by_node(part: Measurements) -> Table:
    rows = {name: part.rows[name] for name in ("node", "calls", "exclusive")}
    return tables.sum_by(tables.take(rows, part.tree.is_kind(SAMPLE)[rows["node"]]), ["node"])


def _samples(data: Measurements) -> Table:
    return tables.sum_of_all(parts.each(data, _samples_by_node), ["node"])


def sample_count(data: Measurements) -> int:
    """The samples that were taken in what is selected, before any idle time is left out."""
    return round(float(_samples(data)["calls"].sum()))


def duration(data: Measurements) -> float:
    """The seconds that the whole recording lasted, whatever is selected."""
    return int(data.slices.max(initial=0)) / 1e9


def time_in_launchers(whole: Measurements) -> launcher_time.LauncherTime | None:
    """The launchers' CPU time, if that is large. `whole` must still have all its threads."""
    threads = whole.threads
    seconds = np.nan_to_num(threads["cpu_time"]).tolist()
    return launcher_time.if_large(
        zip(threads["launcher"], threads["executable"], seconds, strict=True)
    )


def sampled_functions(data: Measurements) -> SampledFunctions:
    """The samples of what is selected, by function."""
    samples, functions = _samples(data), SampledFunctions()
    for node, count, time in zip(*(each.tolist() for each in samples.values()), strict=True):
        functions.add(data.tree.sites[node], round(count), round(time))
    return functions


def of_profile(data: Measurements) -> Figures:
    """The figures of what is selected. `data` must still have its idle time."""
    threads = idle.thread_times(idle.without_idle_workers(data)[0])
    return figures.compute(threads, sampled_functions(data), duration=duration(data))
