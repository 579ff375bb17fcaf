"""A write of 8 bytes for each record, in the default run."""

import re
from typing import Any

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="small_io.c")
_SLACK = 1000  # for what the process does before `main`, and after it has counted


def _check(summary: dict[str, Any], printed: str) -> None:
    """The calls are no more than the program's own count."""
    found = re.match(r"At least ([\d,]+) calls of 8 bytes", summary["findings"][0]["evidence"])
    assert found and 0 < int(found[1].replace(",", "")) <= int(printed.split()[0]) + _SLACK


CASE = Planted(
    code="small_io",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="save",
    line_mark="the cause",
    backends=("perf", "bpf"),
    check=_check,
)
