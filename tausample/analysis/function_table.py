"""A profile by function, as a pandas table with lasting names."""

import functools

import pandas as pd

from tausample.analysis.functions import WAIT, lasting_name
from tausample.analysis.rank_means import Summary
from tausample.catalog.groups import Group
from tausample.profile.tree import BLOCKED, SAMPLE, TIMER, UNWIND, WAITS, Site

_LEFT_OUT = Site(UNWIND, Group.NOTE)


def _key(site: Site) -> Site:
    """Returns the label by which nodes are merged. Waits of both kinds go under BLOCKED."""
    if site.kind in (TIMER, SAMPLE) or (site.kind in WAITS and site.group == Group.CAUSE):
        return Site(BLOCKED if site.kind in WAITS else site.kind, Group.NOTE, lasting_name(site))
    return _LEFT_OUT


def by_function(summary: Summary, column: str | None = None) -> pd.DataFrame:
    """Returns a table of the mean rank's calls and amounts, indexed by kind and lasting name.

    The amount is exclusive seconds, or the exclusive count of the metric in `column`.
    """
    rows = []
    for row in summary.flat(functools.cache(_key)):
        kind = WAIT if row.site.kind == BLOCKED else row.site.kind.value
        time = (row.inclusive if kind == WAIT else row.exclusive) / 1e9
        amount = row.counts[column] if column else time
        if row.site != _LEFT_OUT and (amount or row.site.kind == TIMER):
            rows.append((kind, row.site.function, row.calls, amount))
    table = pd.DataFrame(rows, columns=["kind", "name", "calls", "amount"])
    return table.astype({"calls": float, "amount": float}).set_index(["kind", "name"])
