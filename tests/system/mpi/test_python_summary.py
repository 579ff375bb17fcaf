"""The summary of an MPI job in Python, against the ranks' own ledgers.

Whether waiting is a finding depends on the machine's load, so stored recordings of the same script
test that, in quick/analysis/test_python_findings.py.
"""

import json
import math
import shutil
from pathlib import Path

import pytest
from support import RECORDINGS
from support.parallel import launcher

SCRIPT = RECORDINGS / "sources/uneven.py"
MARKS = {"count_collisions": "# loop", "modes": "# lapack", "by_depth": "# sort"}


@pytest.mark.parametrize("backend", ["bpf", "perf"])
def test_the_summary_names_the_marked_lines(request, backend):
    profiler = request.getfixturevalue(backend)
    script = Path(shutil.copy(SCRIPT, ".")).resolve()
    command = ["env", "OPENBLAS_NUM_THREADS=1", "/usr/bin/python3", script]
    summary = profiler.run(*launcher("openmpi", 2), *command).summary
    lines = ["", *script.read_text().splitlines()]
    ledgers = [json.loads(Path(f"ledger.{rank}").read_text()) for rank in (0, 1)]
    hottest = {each["function"]: each for each in summary["hot_functions"]}
    for function, mark in MARKS.items():
        hot, spent = hottest[function], math.fsum(each[function] for each in ledgers) / 2
        assert hot["file"] == str(script) and lines[hot["line"]].endswith(mark)
        assert spent / 2 < hot["seconds"] < spent * 2
    assert hottest["modes"]["callee"] == "numpy's eigvalsh"
    assert summary["python"]["is_estimate"] == (backend == "perf")
