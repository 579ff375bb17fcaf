"""Another process of the same user takes half of the program's CPU. The cure is to stop it."""

from dataclasses import replace
from typing import Any

from benchmarks.planted.case import Planted, Setup, usable_cpus

_ON_ONE_CPU = ("taskset", "-c", usable_cpus(1))
_CURED = Setup(source="outside_noise.c", launcher=_ON_ONE_CPU)


def _check(summary: dict[str, Any], printed: str) -> None:
    assert "the process noise_maker" in summary["findings"][0]["message"]


CASE = Planted(
    code="outside_noise",
    problem=replace(_CURED, noise=Setup(source="noise_maker.c", launcher=_ON_ONE_CPU)),
    cured=_CURED,
    function=None,
    backends=("perf", "bpf"),
    check=_check,
)
