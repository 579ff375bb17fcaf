"""The same small writes under --io, which counts them exactly and names their file."""

from dataclasses import replace
from typing import Any

from benchmarks.planted.cases import small_io


def _check(summary: dict[str, Any], printed: str) -> None:
    first = summary["findings"][0]
    calls = int(printed.split()[0]) + 1  # with the one that printed this
    assert "/results" in first["message"]
    assert first["evidence"].startswith(f"{calls:,} calls of 8 bytes")


CASE = replace(small_io.CASE, options=("--io",), backends=("perf",), check=_check)
