"""Reads a process's rank, and the few variables that a recording keeps, from its environment."""

import re

from tausample.symbolize.elf import decode

# The most specific first: inside a Slurm job, mpirun itself has a SLURM_PROCID.
RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "SLURM_PROCID",
)
_JOB_AND_STEP = {"SLURM_JOB_ID", "SLURM_STEP_ID"}
# Launchers also pass keys and tokens, so theirs are kept by name and not by prefix.
_KEPT = re.compile(
    r"(OMP|GOMP|KMP|TAU)_\w+|PROFILEDIR|OMPI_COMM_WORLD_\w+|PMI_SIZE|PALS_(APID|LOCAL_RANKID)|ALPS_APP_ID"
    r"|SLURM_(JOB_ID|STEP_ID|NTASKS|STEP_NUM_TASKS|LOCALID|NODEID|CPUS_PER_TASK)"
)


def rank_variables(users_choice: str | None) -> list[str]:
    return list(dict.fromkeys(filter(None, [users_choice, *RANK_VARIABLES])))


def kept_environment(block: bytes, variables: list[str]) -> dict[str, str]:
    entries = (entry.partition("=") for entry in decode(block).split("\0"))
    return {name: value for name, _, value in entries if name in variables or _KEPT.fullmatch(name)}


def find_rank(environment: dict[str, str], variables: list[str]) -> tuple[int, str] | None:
    for name in variables:
        # A batch script, and all that it runs without srun, has a SLURM_PROCID but is no rank.
        if name == "SLURM_PROCID" and environment.keys() & _JOB_AND_STEP == {"SLURM_JOB_ID"}:
            continue
        if re.fullmatch(r"[0-9]{1,9}", value := environment.get(name, "").strip()):
            return int(value), name
    return None
