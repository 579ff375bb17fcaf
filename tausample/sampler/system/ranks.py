"""Reads a process's rank and launch, and the variables to record, from its environment."""

import re
from collections.abc import Mapping, Sequence

# The most specific first: inside a Slurm job, mpirun itself has a SLURM_PROCID.
# runtime/core/remote.c has them too.
RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_ID",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
)
# For each rank variable, the variables that name the launch. The first that is set counts.
_LAUNCH_NAMES = {
    "OMPI_COMM_WORLD_RANK": ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    "PMIX_RANK": ("PMIX_NAMESPACE", "PALS_APID"),
    "PMI_RANK": ("PALS_APID", "ALPS_APP_ID"),
    "PALS_RANKID": ("PALS_APID",),
    "ALPS_APP_PE": ("ALPS_APP_ID",),
}
_JOB_AND_STEP = {"SLURM_JOB_ID", "SLURM_STEP_ID"}
# Launchers also pass keys and tokens, so their variables are kept by name and not by prefix.
_KEPT = re.compile(
    r"(OMP|GOMP|KMP|TAU)_\w+|PROFILEDIR|OMPI_COMM_WORLD_\w+|PMI_SIZE|PALS_(APID|LOCAL_RANKID)|ALPS_APP_ID"
    r"|PMIX_NAMESPACE|SLURM_(JOB_ID|STEP_ID|NTASKS|STEP_NUM_TASKS|LOCALID|NODEID|CPUS_PER_TASK)"
    r"|FLUX_JOB_(ID|SIZE)"
)


def rank_variables(users_choice: str | None) -> list[str]:
    """Returns the variables in which a rank is looked for, the most specific first."""
    return list(dict.fromkeys(filter(None, [users_choice, *RANK_VARIABLES])))


def kept_environment(environment: Mapping[str, str], variables: Sequence[str]) -> dict[str, str]:
    """Returns the part of an environment that a recording stores, with the rank `variables`."""
    return {
        name: value
        for name, value in environment.items()
        if name in variables or _KEPT.fullmatch(name)
    }


def _is_hydras_under_slurms_pmix(environment: Mapping[str, str]) -> bool:
    """With MpiDefault=pmix, Hydra's ranks inherit the PMIX_RANK that srun has given their proxy."""
    is_hydras = "MPI_LOCALRANKID" in environment and environment.keys() & {"PMI_RANK", "PMI_ID"}
    return bool(is_hydras) and environment.get("PMIX_NAMESPACE", "").startswith("slurm.pmix.")


def find_rank(environment: Mapping[str, str], variables: Sequence[str]) -> tuple[int, str] | None:
    """Returns the number in the first of `variables` that holds one, and that variable's name."""
    for name in variables:
        # A batch script, and all that it runs without srun, has a SLURM_PROCID but is no rank.
        if name == "SLURM_PROCID" and environment.keys() & _JOB_AND_STEP == {"SLURM_JOB_ID"}:
            continue
        if name == "PMIX_RANK" and _is_hydras_under_slurms_pmix(environment):
            continue
        if re.fullmatch(r"[0-9]{1,9}", value := environment.get(name, "").strip()):
            return int(value), name
    return None


def slurm_step(environment: Mapping[str, str]) -> str | None:
    """Returns JOB.STEP. srun's port is no part of it: a heterogeneous step has several."""
    job, step = environment.get("SLURM_JOB_ID"), environment.get("SLURM_STEP_ID")
    return f"{job}.{step}" if job and step else None


def flux_job(environment: Mapping[str, str]) -> str | None:
    """Returns the Flux job of which this is a task; None in a launch that such a task has made.

    A job's id is unique only within its Flux instance, so the ids of the instances come with it.
    """
    job, size = environment.get("FLUX_JOB_ID"), environment.get("FLUX_JOB_SIZE")
    if not (job and size) or "PMI_ID" in environment or environment.get("PMI_SIZE", size) != size:
        return None
    enclosing = environment.get("FLUX_ENCLOSING_ID", "")
    return environment.get("FLUX_JOB_ID_PATH") or f"{enclosing}/{job}"


def launch_name(variable: str, environment: Mapping[str, str]) -> str | None:
    """Returns the name that the launcher which has set `variable` gives its launch, if any."""
    if variable == "SLURM_PROCID":
        return slurm_step(environment)
    if variable in ("PMI_RANK", "FLUX_TASK_RANK") and (job := flux_job(environment)):
        return job
    for name in _LAUNCH_NAMES.get(variable, ()):
        if value := environment.get(name):
            return value
    size = environment.get("PMI_SIZE")
    if variable == "PMI_RANK" and size and size == environment.get("SLURM_STEP_NUM_TASKS"):
        return slurm_step(environment)  # srun --mpi=pmi2
    return None


def intel_launch(environment: Mapping[str, str]) -> str | None:
    """Returns the name of a launch of Intel MPI's Hydra, with the number of its process group."""
    uuid = environment.get("I_MPI_HYDRA_UUID")
    return f"{uuid} {environment.get('HYDRA_BSTRAP_PGID')}" if uuid else None
