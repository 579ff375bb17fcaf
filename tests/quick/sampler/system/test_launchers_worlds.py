"""World keys from the variables of launchers, of which most cannot be run here."""

import pytest

from tausample.recording import schema
from tausample.sampler.processes import rank_ids
from tausample.sampler.system import ranks

SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1"}
OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": "3",
    "PMIX_NAMESPACE": "1026818049",
    "OMPI_MCA_orte_precondition_transports": "36094b20e0654ece-446bbed49aa0fa1e",
}


def started(*environments, users_variable=None, program="app"):
    """The record of a process that has run a program with each environment in turn."""
    finder = rank_ids.RankFinder(ranks.rank_variables(users_variable))
    record, lineage = schema.Process(1, 0, None, 0), rank_ids.Lineage()
    for each in environments:
        finder.update(record, lineage, arguments=[program], environment=each, parent_pid=None)
    return record


@pytest.mark.parametrize(
    ("rank", "launch", "more"),
    [
        ("PALS_RANKID", "PALS_APID", {}),
        ("PMI_RANK", "PALS_APID", SLURM),
        ("ALPS_APP_PE", "ALPS_APP_ID", {}),
        ("PMIX_RANK", "PMIX_NAMESPACE", {}),
        ("OMPI_COMM_WORLD_RANK", "OMPI_MCA_ess_base_jobid", {}),
        ("OMPI_COMM_WORLD_RANK", "OMPI_MCA_orte_precondition_transports", OPEN_MPI),
        ("SLURM_PROCID", "SLURM_STEP_ID", SLURM),
    ],
)
def test_ranks_share_a_world_if_they_share_a_launch(rank, launch, more):
    first, second, other = (
        started(more | {rank: number, launch: name}).world
        for number, name in (("0", "5"), ("1", "5"), ("0", "6"))
    )
    assert first == second != other


def test_the_parts_of_a_heterogeneous_step_are_one_world():
    first, second = (started(SLURM | {"SLURM_SRUN_COMM_PORT": port}) for port in ("1", "2"))
    assert first.world == second.world is not None


@pytest.mark.parametrize("more", [{}, {"MPI_LOCALNRANKS": "1", "PMI_SIZE": "2"}])
def test_an_unknown_launcher_is_not_split_by_the_steps_of_its_daemons(more):
    in_a_step = SLURM | {"SLURM_STEP_NUM_TASKS": "2"}
    first, second = (started(more | each | {"PMI_RANK": "1"}) for each in ({}, in_a_step))
    assert first.world == second.world is not None


def test_ranks_in_the_users_variable_are_one_world():
    first, second = (
        started(each | {"MINE": "0"}, users_variable="MINE") for each in (OPEN_MPI, SLURM)
    )
    assert first.world == second.world is not None


@pytest.mark.parametrize(
    "left",
    [{}, SLURM, {"OMPI_COMM_WORLD_RANK": "3"}, {"PMIX_RANK": "3", "PMIX_NAMESPACE": "1026818049"}],
)
def test_a_helper_that_has_lost_variables_keeps_its_rank_and_world(left):
    whole = OPEN_MPI | SLURM | {"PMIX_RANK": "3"}
    helper = started(whole, left)
    assert (helper.rank, helper.world) == (3, started(whole).world)


def test_a_launch_inside_a_rank_is_another_world():
    inner = started(OPEN_MPI, OPEN_MPI | {"PMIX_NAMESPACE": "5"})
    assert inner.world != started(OPEN_MPI).world


def test_a_daemon_that_srun_has_started_is_no_rank():
    daemon = started(SLURM, program="/usr/bin/orted")
    assert (daemon.rank, daemon.world) == (None, None)


def test_hydras_rank_hides_the_one_that_slurms_pmix_has_given_its_proxy():
    proxy = SLURM | {"PMIX_RANK": "1", "PMIX_NAMESPACE": "slurm.pmix.7.0"}
    assert started(proxy).rank == 1
    assert started(proxy | {"PMI_RANK": "5", "MPI_LOCALRANKID": "1"}).rank == 5


def test_open_mpis_key_is_not_stored():
    assert "36094b20" not in repr(started(OPEN_MPI))
