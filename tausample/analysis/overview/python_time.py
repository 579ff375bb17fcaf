"""Divides a Python program's compute time into Python's own and native code's, with its imports."""

import os
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tausample.analysis import split
from tausample.analysis.activities import Activity
from tausample.analysis.findings.case import Case
from tausample.analysis.overview.time_split import TimeSplit
from tausample.analysis.python import imports
from tausample.analysis.python.imports import Import
from tausample.catalog import estimates
from tausample.catalog.groups import Group
from tausample.catalog.python import UNKNOWN_FRAMES
from tausample.profile.tree import SAMPLE, UNWIND, Site, Tree
from tausample.text import python_paths
from tausample.text.module_names import extension_name

# A shared library's version, and the hash that a wheel adds to its copy.
_AFTER_NAME = re.compile(r"(64_)?(p?-r?\d[\w.]*|-[0-9a-f]{8})*\.so[.\d]*$")
_NO_LIBRARY = "other"


@dataclass(frozen=True, kw_only=True)
class PythonTime:
    """Seconds of the mean rank. `own` and `native` add up to its compute time."""

    beneath: float  # the samples and waits that have a Python frame anywhere in their stack
    own: float  # in Python's frames and the interpreter
    libraries: dict[str, float]  # native code by its package or binary, the largest first
    imports: list[Import]  # the longest first. They overlap the others, and have blocked time too.
    unknown: float  # running and blocked time with unknown frames, unless known to be an import's
    is_estimate: bool  # some Python frames were read from outside

    @property
    def native(self) -> float:
        return sum(self.libraries.values())

    @property
    def importing(self) -> float:
        return sum(each.seconds for each in self.imports)


def is_pythons(site: Site) -> bool:
    """Whether a label is a Python frame or the interpreter's own code."""
    is_frame = site.group == Group.PYTHON or site.function == UNKNOWN_FRAMES
    return is_frame or python_paths.is_interpreter(site.module or "")


def library_name(site: Site) -> str:
    """Returns the package of an extension, or else a binary's name without its version."""
    if extension := extension_name(site.module or ""):
        return extension.partition(".")[0]
    if site.group == Group.NOTE:  # such as [probe overhead]
        return site.function or _NO_LIBRARY
    return _AFTER_NAME.sub("", os.path.basename(site.module or _NO_LIBRARY))


def _code_of(tree: Tree, node: int) -> Site:
    """Returns a sample's label; for a short thread's estimate, the code that it began in."""
    site, caller = tree.sites[node], tree.sites[tree.parents[node]]
    if not (site.function and estimates.is_row(site.function)):
        return site
    if site.function.startswith(estimates.MAIN_THREAD):
        return Site(SAMPLE, Group.USER, module=site.function.removeprefix(estimates.MAIN_THREAD))
    return Site(SAMPLE, Group.USER, module=caller.module if caller.kind == UNWIND else None)


def _compute_by_library(case: Case) -> Counter[str | None]:
    """Returns the weight of the samples in each library, and under None that of Python's own."""
    tree, found = case.data.tree, Counter[str | None]()
    weights = case.by_node["exclusive" if case.data.has_clock_samples else "calls"]
    is_work = tree.is_kind(SAMPLE) & (case.activities == Activity.WORK) & (weights > 0)
    for node in np.flatnonzero(is_work).tolist():
        if not split.is_kernel(site := _code_of(tree, node)):
            found[None if is_pythons(site) else library_name(site)] += weights[node]
    return found


def of_case(case: Case, time: TimeSplit) -> PythonTime | None:
    """Returns None unless some of the selected time has a Python frame in its stack."""
    tree, sums = case.data.tree, case.by_node
    if not tree.has_python:
        return None
    is_in_python = [False]
    for _, parent, site in tree.below_root():
        is_in_python.append(is_in_python[parent] or site.group == Group.PYTHON)
    if not ((sums["exclusive"] > 0) | (sums["calls"] > 0))[is_in_python].any():
        return None
    weights = _compute_by_library(case)
    scale = time.seconds["compute"] / max(weights.total(), 1)
    seconds = sums["exclusive"] / case.rank_count / 1e9
    return PythonTime(
        beneath=float(seconds[is_in_python].sum()),
        own=float(weights[None] * scale),
        libraries={name: float(each * scale) for name, each in weights.most_common() if name},
        imports=imports.by_line(tree, case.user_frames, seconds),
        unknown=imports.perhaps_missed(tree, seconds),
        is_estimate=bool(case.data.estimated_frames),
    )
