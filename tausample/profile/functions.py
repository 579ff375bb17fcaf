"""A profile by function, under names that stay the same from one build to the next."""

import functools
import os
import re

import pandas as pd

from tausample.profile.tree import APPLICATION, CALLS, SAMPLE, TIMER, WAITS, Site
from tausample.profile.views import Summary

WAIT = "wait"
OUTSIDE_TIMERS = (TIMER, APPLICATION.function)
_CLONE = re.compile(
    r" \[clone [^\]]*\]"
    r"|(\.(isra|constprop|part|cold|lto_priv|localalias|clone|llvm|__uniq|specialized|simdclone)"
    r"(\.\d+)*)+(?=$|\.)"
    # Regions are numbered through the file, so that adding one renames the others.
    r"|(?<=\._omp_fn)\.\d+|(?<=omp_outlined)(\.\.?\d+)+$|(?<=omp_outlined_debug__)\.\d+$"
)
_LEFT_OUT = Site("", "")


def library_name(module: str) -> str:
    """Without its folder and version."""
    return re.sub(r"(-\d+\.[\d.]+)?\.so(\.[\d.]*)?$", ".so", os.path.basename(module))


def lasting_name(site: Site) -> str:
    if not site.function:
        place = os.path.basename(site.file) if site.file else library_name(site.module or "UNKNOWN")
        return f"[{place}]" if site.group in ("file", "module") else f"UNRESOLVED {place}"
    if site.group == "cause":
        return f"[{site.kind.upper()}] {site.function}"
    if site.kind == TIMER and site.group == "kernel":
        return f"[KERNEL] {site.function}"
    is_chosen_name = site.kind == TIMER and site.group in ("manual", "phase")
    name = site.function if is_chosen_name else _CLONE.sub("", site.function)
    return name + "()" * (site.group in CALLS)


def _key(site: Site) -> Site:
    if site.kind in (TIMER, SAMPLE) or (site.kind in WAITS and site.group == "cause"):
        return Site(WAIT if site.kind in WAITS else site.kind, "", lasting_name(site))
    return _LEFT_OUT


def by_function(summary: Summary, column: str | None = None) -> pd.DataFrame:
    """By kind and name: calls, and the row's own seconds or counts of `column`, for a mean rank."""
    rows = []
    for row in summary.flat(functools.cache(_key)):
        time = (row.inclusive if row.site.kind == WAIT else row.exclusive) / 1e9
        amount = row.counts[column] if column else time
        if row.site != _LEFT_OUT and (amount or row.site.kind == TIMER):
            rows.append((row.site.kind, row.site.function, row.calls, amount))
    table = pd.DataFrame(rows, columns=["kind", "name", "calls", "amount"])
    return table.astype({"calls": float, "amount": float}).set_index(["kind", "name"])
