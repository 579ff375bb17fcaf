"""A large buffer is allocated and freed at each step."""

import re
from typing import Any

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="page_faults.c")
_SLACK = 1000  # for what the process does before `main`, and after it has counted


def _check(summary: dict[str, Any], printed: str) -> None:
    """The faults are no more than the program's own count."""
    found = re.search(r"at least ([\d,]+) page faults", summary["findings"][0]["evidence"])
    assert found and 0 < int(found[1].replace(",", "")) <= int(printed.split()[0]) + _SLACK


CASE = Planted(
    code="page_faults",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="step",
    line_mark="the cause",
    backends=("perf", "bpf"),
    check=_check,
)
