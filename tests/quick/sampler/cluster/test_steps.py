"""Which launch a process is a rank of, when launchers run inside each other."""

import pytest

from tausample.sampler.cluster import steps

ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "7", "SLURM_NODEID": "2"}
SRUN = ALLOCATION | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_STEP_TASKS_PER_NODE": "3(x2),1",
}
ONE_TASK = SRUN | {
    "SLURM_STEP_NUM_TASKS": "1",
    "SLURM_STEP_TASKS_PER_NODE": "1",
    "SLURM_NODEID": "0",
}
SHELL = SRUN | {"SLURM_PTY_PORT": "1"}
FLUX = {"FLUX_JOB_ID": "f1", "FLUX_JOB_SIZE": "5", "FLUX_JOB_NNODES": "2", "FLUX_TASK_RANK": "0"}
PALS = {"PALS_APID": "a-b", "PALS_RANKID": "0", "PALS_LOCAL_SIZE": "4"}
INTEL = {"I_MPI_HYDRA_UUID": "u", "PMI_RANK": "0", "PMI_SIZE": "6", "MPI_LOCALNRANKS": "3"}


def sizes(environment, program="app", users_variable=None):
    step = steps.of_many_ranks(environment, program, users_variable)
    return step and (step.size, step.local_size)


@pytest.mark.parametrize(
    "environment, expected",
    [
        (SRUN, (7, 1)),
        (SRUN | {"SLURM_NODEID": "1"}, (7, 3)),
        (SRUN | {"PMI_RANK": "0", "PMI_SIZE": "7"}, (7, 1)),
        (SRUN | {"PMI_RANK": "0"}, (7, 1)),
        (SRUN | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, (7, 1)),
        (SRUN | PALS | {"PALS_APID": "7.0"}, (7, 1)),
        (SRUN | INTEL, (6, 3)),
        (SRUN | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "other"}, (0, 0)),
        (SHELL | {"PMI_RANK": "0", "PMI_SIZE": "2"}, (2, 0)),
        (ALLOCATION | PALS, (0, 4)),
        (FLUX, (5, 0)),
        (FLUX | {"FLUX_JOB_NNODES": "1"}, (5, 5)),
        (FLUX | {"FLUX_JOB_NNODES": "5"}, (5, 1)),
        (FLUX | PALS, (5, 0)),
        (FLUX | INTEL, (6, 3)),
        (FLUX | INTEL | {"PMI_SIZE": "5"}, (5, 0)),
        ({"PMI_ID": "3"}, (0, 0)),
    ],
)
def test_the_innermost_launch_gives_the_sizes(environment, expected):
    assert sizes(environment) == expected


@pytest.mark.parametrize(
    "environment",
    [
        {},
        ALLOCATION,
        ONE_TASK,
        ONE_TASK | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"},
        SHELL,
        SHELL | {"PMI_RANK": "0", "PMI_SIZE": "7"},
        FLUX | {"FLUX_JOB_SIZE": "1", "FLUX_JOB_NNODES": "1"},
        {"PMI_RANK": "0", "PMI_SIZE": "1"},
        {"PMI_RANK": "first"},
    ],
)
def test_a_process_that_is_not_one_of_several_ranks_is_on_its_own(environment):
    assert sizes(environment) is None


def test_a_leftover_rank_variable_does_not_count_in_front_of_a_launcher():
    assert sizes({"PMI_RANK": "0"}, "/usr/bin/mpirun") is None


def test_the_users_variable_counts_only_if_it_is_named():
    assert sizes({"MINE": "1"}) is None
    assert sizes({"MINE": "1"}, users_variable="MINE") == (0, 0)


def test_flux_jobs_of_two_instances_differ_though_their_ids_are_the_same():
    first, second = (steps.innermost(FLUX | {"FLUX_JOB_ID_PATH": f"/{n}/f1"}) for n in "ab")
    assert first.key != second.key and first.likely_local_size == 3
