"""The seconds that each planted problem's finding predicts, and those that its cure gains."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks import common
from benchmarks.planted.case import Planted, Setup, all_cases

_ROUNDS = 3
_TOLERANCE = 0.25
_AS_ROOT = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]


def _seconds(setup: Setup, folder: Path, profiler: Sequence[str] = ()) -> float:
    """Runs the program once, beside its noise maker if it has one."""
    command = [*_AS_ROOT, *setup.prefix, *profiler, *setup.build(folder)]
    common.remove_output()
    with setup.noise_running(folder):
        return common.seconds(common.run, command)


def _prediction(case: Planted, folder: Path, backend: str) -> tuple[str, float]:
    """The code of the first finding, and the seconds of the one that was planted."""
    options = ["-o", str(common.OUTPUT), "--backend", backend, *case.options]
    _seconds(case.problem, folder, [*common.TAUSAMPLE, "run", *options, "--"])
    summary = common.run([*common.TAUSAMPLE, "report", str(common.OUTPUT), "--json"])
    found = json.loads(summary)["findings"]
    planted = (finding["seconds"] for finding in found if finding["code"] == case.code)
    return (found[0]["code"] if found else "none"), next(planted, 0.0)


def _rows(name: str, case: Planted) -> common.Rows:
    problem, cured = (Path(name, variant).resolve() for variant in ("problem", "cured"))
    # The two take turns, so that a slow spell of the machine hits both alike.
    turns = [(_seconds(case.problem, problem), _seconds(case.cured, cured)) for _ in range(_ROUNDS)]
    gains = [before - after for before, after in turns]
    run = statistics.median(before for before, _ in turns)
    rows = []
    for backend in ("perf", "bpf"):
        first, predicted = _prediction(case, problem, backend)
        holds = abs(statistics.median(gains) - predicted) <= _TOLERANCE * predicted
        figures = [f"{run:.2f}", f"{predicted:.2f}", common.spread(gains, 2)]
        rows.append([name, backend, first, *figures, "yes" if holds else "no"])
    return rows


def measure(*names: str) -> common.Rows:
    """Measures the cases of these names, or all."""
    cases = all_cases()
    if unknown := set(names) - cases.keys():
        raise SystemExit(f"No case is called {unknown.pop()}. There are: {', '.join(cases)}")
    figures = ["Run (s)", "Predicted gain (s)", "Measured gain (s)"]
    return [
        ["Case", "Backend", "First finding", *figures, f"Within {_TOLERANCE:.0%}"],
        *(row for name in names or cases for row in _rows(name, cases[name])),
    ]
