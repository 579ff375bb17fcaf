"""A profile by function, under names that stay the same from one build to the next."""

import functools
import os
import re

import pandas as pd

from tausample.analysis.rank_means import Summary
from tausample.catalog.groups import Group
from tausample.profile.tree import APPLICATION, BLOCKED, SAMPLE, TIMER, UNWIND, WAITS, Site

WAIT = "wait"
OUTSIDE_TIMERS = (TIMER, APPLICATION.function)
_CLONE = re.compile(
    r" \[clone [^\]]*\]"
    r"|(\.(isra|constprop|part|cold|lto_priv|localalias|clone|llvm|__uniq|specialized|simdclone)"
    r"(\.\d+)*)+(?=$|\.)"
    # Regions are numbered through the file, so that adding one renames the others.
    r"|(?<=\._omp_fn)\.\d+|(?<=omp_outlined)(\.\.?\d+)+$|(?<=omp_outlined_debug__)\.\d+$"
)
_LEFT_OUT = Site(UNWIND, Group.NOTE)


def library_name(module: str) -> str:
    """Returns a binary's file name without its folder and version."""
    return re.sub(r"(-\d+\.[\d.]+)?\.so(\.[\d.]*)?$", ".so", os.path.basename(module))


def lasting_name(site: Site) -> str:
    """Returns a name for a node label that a rebuild does not change.

    It has no line, no address, and none of the suffixes that compilers give to a function's clones.
    """
    if not site.function:
        binary = (
            os.path.basename(site.file) if site.file else library_name(site.module or "UNKNOWN")
        )
        return f"[{binary}]" if site.group in (Group.FILE, Group.MODULE) else f"UNRESOLVED {binary}"
    if site.group == Group.CAUSE:
        return f"[{site.kind.upper()}] {site.function}"
    if site.kind == TIMER and site.group == Group.KERNEL:
        return f"[KERNEL] {site.function}"
    is_chosen_name = site.kind == TIMER and site.traits.is_named_by_program
    name = site.function if is_chosen_name else _CLONE.sub("", site.function)
    return f"{name}()" if site.traits.is_call else name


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
