"""Applies every rule to a run, and ranks what they find."""

import importlib
import os
import pkgutil
from collections.abc import Iterable
from typing import NamedTuple

from tausample.analysis.findings import rules
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.errors import TausampleError

# A finding is reported if its cure could save this share of the run, and this many seconds.
LEAST_SHARE, LEAST_SECONDS = 0.05, 0.1
# A loss that is over this many times as large as its supposed causes has a cause of its own.
_MOST_EXPLAINED = 3


class Diagnosis(NamedTuple):
    """What the rules have found."""

    findings: list[Finding]  # the largest first
    failures: dict[str, Exception]  # by the code of each rule that broke down


def codes() -> list[str]:
    """Returns the code of every rule."""
    return [module.name for module in pkgutil.iter_modules(rules.__path__)]


def import_rules() -> None:
    """Imports every rule, for a caller that has time to spare."""
    for code in codes():
        importlib.import_module(f"{rules.__name__}.{code}")


def _apply(code: str, case: Case) -> list[Finding]:
    return list(importlib.import_module(f"{rules.__name__}.{code}").find(case))


def least_seconds(duration: float) -> float:
    """Returns what a cure must save in a run of this length, for its finding to be reported."""
    return max(LEAST_SHARE * duration, LEAST_SECONDS)


def ranked(found: Iterable[Finding], duration: float) -> list[Finding]:
    """Returns the findings that are worth acting on, the largest first.

    A cause hides its symptoms. Of two findings that explain each other, the larger stays.
    """
    least = least_seconds(duration)
    large = (each for each in found if each.seconds >= (each.least_seconds or least))
    kept = sorted(large, key=lambda each: -each.seconds)
    for symptom in reversed(kept.copy()):
        others = (each for each in kept if each is not symptom)
        explained = sum(each.seconds for each in others if symptom.code in each.explains)
        if symptom.seconds <= _MOST_EXPLAINED * explained:
            kept = [each for each in kept if each is not symptom]
    return kept


def findings(case: Case) -> list[Finding]:
    """Returns the ranked findings of all rules. A rule's error is passed on."""
    return ranked((each for code in codes() for each in _apply(code, case)), case.duration)


def diagnose(case: Case) -> Diagnosis:
    """As `findings`, but a rule that breaks down takes no other figure with it."""
    found, failures = [], {}
    for code in codes():
        try:
            found += _apply(code, case)
        except TausampleError:
            raise  # the recording cannot be read, which is no fault of one rule
        except Exception as error:
            if os.environ.get("TAUSAMPLE_DEBUG"):
                raise
            failures[code] = error
    return Diagnosis(ranked(found, case.duration), failures)
