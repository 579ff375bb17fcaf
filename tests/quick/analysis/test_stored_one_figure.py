"""Every output gives the same headline figures for the stored recordings."""

import pytest
from support import RECORDINGS, Recording, one_figure

from tausample.cli.output import result_lines, run_summary
from tausample.loaders.summary.summary import summarize

STORED = ["1", "version1/mpi", "version1/openmp", "version1/io", "version1/perf", "version1/crash"]


@pytest.mark.parametrize("name", STORED)
def test_all_outputs_agree(name):
    path = RECORDINGS / name
    recording, facts = Recording(path), summarize(path)
    printed = run_summary.after_recording(facts, result_lines.of_recording(path))
    assert "compute" in printed
    one_figure.check_all_outputs(recording, printed)
    expected = one_figure.Expected.of(recording.info)
    one_figure.check_run_summary(run_summary.after_recording(facts, None), None, expected)
