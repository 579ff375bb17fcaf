"""POP's efficiencies against the ledger of programs/efficiency.c."""

import numpy as np
import pytest
from support import MPIRUN, one_figure

pytestmark = pytest.mark.alone
TOLERANCE = 0.02


def factors(useful, elapsed):
    return {
        "load_balance": useful.mean() / useful.max(),
        "communication": useful.max() / elapsed.max(),
        "parallel": useful.mean() / elapsed.max(),
    }


def ledger(recording):
    """Each rank's elapsed time, its time outside MPI, and its threads' work."""
    table = np.array([line.split() for line in recording.result.stdout.splitlines()], float)
    assert table.shape == (2, 4)
    return table[:, 0], table[:, 1], table[:, 2:]


def assert_close(found, truth):
    assert {name: found[name] for name in truth} == pytest.approx(truth, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("backend", "mode"), [("perf", "fixed"), ("perf", "turns"), ("bpf", "fixed")]
)
def test_the_efficiencies_of_two_ranks(request, build, backend, mode):
    program = build("efficiency.c", compiler="mpicc")
    recording = request.getfixturevalue(backend).run(*MPIRUN, program, mode, rate=None)
    elapsed, outside, _ = ledger(recording)
    found = recording.summary["efficiency"]
    assert_close(found, factors(outside, elapsed))
    assert not (found["includes_start_and_end"] or found["is_estimate"] or found["openmp"])
    expected = one_figure.Expected.of(recording.info)
    assert "  efficiency " in recording.result.stderr
    one_figure.check_run_summary(recording.result.stderr, recording.summary, expected)


def test_the_hybrid_efficiencies(perf, build):
    program = build("efficiency.c", "-fopenmp", compiler="mpicc")
    passive = ("--bind-to", "none", "-x", "OMP_WAIT_POLICY=passive")
    recording = perf.run(*MPIRUN, *passive, program, "fixed", rate=None)
    elapsed, outside, worked = ledger(recording)
    found = recording.summary["efficiency"]
    assert_close(found, factors(worked, elapsed))
    assert_close(found["mpi"], factors(outside, elapsed))
    assert found["openmp"]["parallel"] * found["mpi"]["parallel"] == pytest.approx(
        found["parallel"]
    )
