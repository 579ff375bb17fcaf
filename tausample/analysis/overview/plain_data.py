"""The summary as plain data, for `report --json` and pandas. The manual describes the keys."""

from typing import Any

from tausample.analysis.efficiency import Efficiency, Factors
from tausample.analysis.findings.finding import Finding
from tausample.analysis.overview.hot_functions import HotFunction
from tausample.analysis.overview.overview import Overview
from tausample.analysis.overview.python_time import PythonTime
from tausample.analysis.waiting.call_sites import MeanWaiting
from tausample.profile.tree import Site

_PLACE = ("function", "file", "line", "module", "address")
_OF_HOT_FUNCTION = ("seconds", "share", "samples", "callee", "callee_share", "is_library")
FINDING_KEYS = ("code", "seconds", *_PLACE, "ranks", "message", "evidence", "advice")
HOT_FUNCTION_KEYS = (*_PLACE, *_OF_HOT_FUNCTION)
_STATES = ("running", "blocked", "preempted")
_FACTORS = ("parallel", "load_balance", "communication")
_MARKS = ("includes_start_and_end", "is_estimate")
_MOST_FUNCTIONS = 20


def _factors(factors: Factors | None) -> dict[str, float] | None:
    return None if factors is None else {name: getattr(factors, name) for name in _FACTORS}


def of_efficiency(efficiency: Efficiency | None) -> dict[str, Any]:
    """The keys are always there, and hold null where the profile does not tell."""
    if efficiency is None:
        return dict.fromkeys([*_FACTORS, "mpi", "openmp", "seconds", *_MARKS])
    return {
        **{name: getattr(efficiency.whole, name) for name in _FACTORS},
        "mpi": _factors(efficiency.mpi),
        "openmp": _factors(efficiency.openmp),
        "seconds": efficiency.elapsed_seconds,
        **{name: getattr(efficiency, name) for name in _MARKS},
    }


def _waiting(overview: Overview) -> dict[str, float | None]:
    """A program that makes no blocking call waits for no rank. Untimed calls leave that open."""
    if overview.waiting:
        return {name: float(value) for name, value in overview.waiting._asdict().items()}
    is_unknown = overview.efficiency and overview.efficiency.is_estimate
    return dict.fromkeys(MeanWaiting._fields, None if is_unknown else 0.0)


def _place(site: Site | None) -> dict[str, Any]:
    return {
        "function": site and site.function,
        "file": site and site.file,
        "line": (site and site.line) or None,
        "module": site and site.module,
        "address": site.address if site and not site.function else None,
    }


def of_finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "seconds": float(finding.seconds),
        **_place(finding.cause),
        "ranks": [int(rank) for rank in finding.ranks],
        "message": finding.message,
        "evidence": finding.evidence,
        "advice": finding.advice,
    }


def of_hot_function(hot: HotFunction) -> dict[str, Any]:
    return _place(hot.site) | {name: getattr(hot, name) for name in _OF_HOT_FUNCTION}


def of_python(python: PythonTime, wall_seconds: float) -> dict[str, Any]:
    def amount(seconds: float) -> dict[str, float]:
        return {"seconds": seconds, "share": min(seconds / wall_seconds, 1) if wall_seconds else 0}

    libraries = [{"name": name} | amount(each) for name, each in python.libraries.items()]
    lines = [
        {"name": each.name}
        | amount(each.seconds)
        | {key: _place(each.line)[key] for key in ("function", "file", "line")}
        for each in python.imports
    ]
    return {
        "own": amount(python.own),
        "native": amount(python.native) | {"libraries": libraries[:_MOST_FUNCTIONS]},
        "imports": amount(python.importing) | {"lines": lines[:_MOST_FUNCTIONS]},
        "unknown": amount(python.unknown),
        "is_estimate": python.is_estimate,
    }


def of_overview(overview: Overview) -> dict[str, Any]:
    """Returns the document. Fractions run from 0 to 1, and times are seconds for the mean rank."""
    wall_time, python = overview.figures.wall_time, overview.python
    return {
        "duration": overview.figures.duration,
        "samples": overview.figures.samples,
        "wall": (wall_time and wall_time.shares) or dict.fromkeys(_STATES),
        "time": overview.time.shares,
        **({"python": of_python(python, overview.time.total)} if python else {}),
        "efficiency": of_efficiency(overview.efficiency),
        "waiting": _waiting(overview),
        "findings": list(map(of_finding, overview.findings)),
        "hot_functions": list(map(of_hot_function, overview.hot_functions[:_MOST_FUNCTIONS])),
        "doubts": [{"code": each.code, "text": each.text} for each in overview.doubts],
    }
