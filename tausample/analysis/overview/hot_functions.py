"""Ranks the user's functions by their time, with a library's time in the call that entered it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tausample.analysis import split, support_code, user_code
from tausample.analysis.findings.case import Case
from tausample.analysis.overview import python_time
from tausample.analysis.python import entries, imports
from tausample.analysis.rules import mpi_names
from tausample.analysis.user_code import NO_FRAME
from tausample.catalog import estimates
from tausample.catalog.estimates import PAGE_FAULTS, UNSAMPLED_KERNEL
from tausample.catalog.groups import Group
from tausample.profile.tree import CONTEXT, MODULE_BODY, ROOT, SAMPLE, TIMER, UNWIND, Site, Tree
from tausample.text import python_paths
from tausample.text.module_names import plain_name

# The row for kernel time that no stack leads to. Under the perf backend that is all but faults.
STACKLESS_KERNEL = Site(UNWIND, Group.KERNEL, UNSAMPLED_KERNEL)
IN_FAULTS, IN_KERNEL = "page faults", "the kernel"  # callees that are no function
# The rows for the interpreter's time in stacks with no Python frame, by a function in the stack.
_OUTSIDE_PYTHON = "the interpreter, outside any Python line"
_STAGES = {
    **dict.fromkeys(
        ("pymain_init", "Py_InitializeFromConfig", "Py_InitializeEx"), "Python's start"
    ),
    **dict.fromkeys(("Py_Exit", "Py_Finalize", "Py_FinalizeEx"), "Python's exit"),
}
# With fewer samples than this, or less time, a function's share is mostly chance.
_LEAST_SAMPLES, _LEAST_TIME = 5, 50_000_000
_LEAST_SHARE = 0.005
_FAULT = re.compile(rf"{re.escape(PAGE_FAULTS)}|(asm_)?exc_page_fault")
# What glibc and the linker add to the name by which a program calls a function.
_DECORATION = re.compile(r"^__(GI_+)?(libc_)?(?!\w+::)|_(ss+e\d|avx|evex|erms|fma)\w*$|@plt$")


@dataclass(frozen=True, kw_only=True)
class HotFunction:
    """One function of the user's code, and its time with that of the libraries that it calls."""

    site: Site  # with its hottest line
    seconds: float  # of the mean rank
    share: float  # of wall time; or of all samples, if a counter drove the sampling
    samples: int  # of all ranks; 0 if the time is a timer's
    callee: str | None  # the library's function that has most of the time that is not its own
    callee_share: float  # of `seconds`
    is_library: bool  # no stack or timer tells which of the user's code called this function
    caller: str | None = None  # of code with no name: the named function above it


class _Charge(NamedTuple):
    """Where one node's time goes."""

    site: Site
    callee: str | None = None
    is_library: bool = False


@dataclass
class _Sums:
    """What one function is charged with. A weight is nanoseconds, or else a count of samples."""

    lines: Counter[Site] = field(default_factory=Counter)
    callees: Counter[str] = field(default_factory=Counter)
    time: float = 0
    samples: int = 0
    is_library: bool = False


def _callee_name(site: Site) -> str:
    if site.group == Group.KERNEL or site.function == UNSAMPLED_KERNEL:
        return IN_FAULTS if _FAULT.match(site.function or "") else IN_KERNEL
    if support_code.is_openmp_library(site.module or ""):
        return "OpenMP's runtime"
    if not site.function:
        return plain_name(site.file or site.module or "unknown code")
    if mpi_names.api_of_function(site.function):
        return mpi_names.public_name(site.function)
    return _DECORATION.sub("", entries.without_cythons_scopes(site.function))


def _is_native(site: Site) -> bool:
    """Whether a frame is in the kernel, or in a known binary other than the interpreter."""
    is_known = site.group != Group.NOTE and site.module != "UNKNOWN"
    return split.is_kernel(site) or (is_known and not python_time.is_pythons(site))


def _callee_of_python(called: list[Site]) -> str | None:
    """Returns what a line of Python has called, as in `scipy's eigh`."""
    code = [site for site in called if site.group == Group.PYTHON or _is_native(site)]
    if not code:
        return None
    entry = code[0]
    if (behind := next(filter(entries.is_plain, code), None)) and entries.is_relay(entry, behind):
        entry = behind
    package = python_paths.package(entry.module or "")
    name = entry.function if entry.group == Group.PYTHON else _callee_name(entry)
    return f"{package}'s {name}" if package and entry.function else name


def _path(tree: Tree, node: int, top: int) -> list[Site]:
    """Returns the labels beneath `top` down to a sample, or those of its whole stack."""
    path = []
    while node != top and tree.sites[node].kind != CONTEXT:
        path.append(tree.sites[node])
        node = tree.parents[node]
    return path[::-1]


def _of_sample(tree: Tree, node: int, frame: int, own_timer: int, timer: int) -> _Charge | None:
    """Returns None for a sample that is in no code of the program's, nor in the kernel.

    Python's imports have figures of their own, and so are left out too.
    """
    call = tree.sites[timer] if tree.sites[timer].traits.is_call else None
    path = _path(tree, node, frame)
    if any(map(imports.is_import_system, path)):
        return None
    if frame != NO_FRAME:
        # Inlined code, and code with no name in the same binary, are part of the function.
        module = tree.sites[frame].module
        foreign = (
            s for s in path if s.group != Group.INLINED and (s.function or s.module != module)
        )
        called = [site for site in foreign if not estimates.is_row(site.function)]
        if tree.sites[frame].group == Group.PYTHON and not call:
            callee = _callee_of_python(called)
        else:
            callee = _callee_name(call or called[0]) if called else None
        return _Charge(user_code.as_written(tree, frame), callee)
    code = [site for site in path if site.group not in (Group.NOTE, Group.KERNEL, Group.INLINED)]
    if not code:
        in_kernel = any(map(split.is_kernel, path))
        return _Charge(STACKLESS_KERNEL, is_library=True) if in_kernel else None
    if in_python := [site for site in code if site.group == Group.PYTHON]:
        return _Charge(in_python[-1]._replace(kind=UNWIND), is_library=True)
    if not call and own_timer == NO_FRAME and any(map(python_time.is_pythons, code)):
        stages = (_STAGES[site.function] for site in path if site.function in _STAGES)
        return _Charge(Site(UNWIND, Group.NOTE, next(stages, _OUTSIDE_PYTHON)))
    name = _callee_name(call or code[-1])
    if own_timer != NO_FRAME:
        return _Charge(user_code.as_written(tree, own_timer), name)
    module = code[-1].module if not call and name == code[-1].function else None
    if not call and mpi_names.is_library(code[-1].module or ""):
        name, module = "MPI", None
    return _Charge(Site(UNWIND, Group.USER, name, module=module), is_library=True)


def _charges(case: Case, by_samples: bool) -> Iterator[tuple[int, _Charge]]:
    tree, sums = case.data.tree, case.by_node
    own_timers, timers = user_code.timers(tree).tolist(), tree.timers(with_kernel=False).tolist()
    is_used = (sums["exclusive"] > 0) | (sums["calls"] > 0)
    for node in np.flatnonzero(tree.is_kind(SAMPLE if by_samples else TIMER) & is_used).tolist():
        own, site = own_timers[node], tree.sites[node]
        if by_samples:
            if charge := _of_sample(tree, node, int(case.user_frames[node]), own, timers[node]):
                yield node, charge
        elif own != NO_FRAME:
            is_called = site.traits.is_call or site.group == Group.KERNEL
            callee = _callee_name(site) if is_called else None
            yield node, _Charge(user_code.as_written(tree, own), callee)
        elif node != ROOT and site.group != Group.NOTE:
            yield node, _Charge(site, is_library=site.group != Group.OPENMP)


def of_case(case: Case, wall_seconds: float) -> list[HotFunction]:
    """Returns the functions with a share worth stating, the hottest first.

    Samples give their CPU time. In a profile that has none, timers give their wall time.
    """
    times, counts = case.by_node["exclusive"].tolist(), case.by_node["calls"].tolist()
    sample_count = float(case.by_node["calls"][case.data.tree.is_kind(SAMPLE)].sum())
    by_samples, by_count = sample_count > 0, bool(case.data.sampled_on and sample_count)
    functions: dict[Site, _Sums] = defaultdict(_Sums)
    for node, (site, callee, is_library) in _charges(case, by_samples):
        weight = round(counts[node] if by_count else times[node])
        # A script's top level is a series of unrelated steps, so each of its lines has a row.
        is_by_line = site.function in (None, MODULE_BODY)
        sums = functions[site if is_by_line else site._replace(file=None, line=0)]
        sums.lines[site] += weight
        if callee:
            sums.callees[callee] += weight
        sums.time += times[node]
        sums.samples += round(counts[node]) if by_samples else 0
        sums.is_library = is_library
    whole = sample_count if by_count else wall_seconds * 1e9 * case.rank_count
    found = []
    for sums in functions.values():
        weight = sums.lines.total()
        is_seen = not by_samples or sums.samples >= _LEAST_SAMPLES or sums.time >= _LEAST_TIME
        if is_seen and weight >= _LEAST_SHARE * whole > 0:
            callee, in_callee = next(iter(sums.callees.most_common(1)), (None, 0))
            site = sums.lines.most_common(1)[0][0]
            hot = HotFunction(
                site=site,
                caller=case.named_caller(site),
                seconds=sums.time / case.rank_count / 1e9,
                share=min(weight / whole, 1),
                samples=sums.samples,
                callee=callee,
                callee_share=in_callee / weight,
                is_library=sums.is_library,
            )
            found.append(hot)
    return sorted(found, key=lambda hot: (-hot.share, hot.site.function or ""))
