"""Chooses the processes to show, and finds their ranks."""

import os
import re
from typing import NamedTuple

from tausample.sampler import procfs, ranks

_LAUNCHER = re.compile(
    r"srun|salloc|sbatch|(mpirun|mpiexec|oshrun|orterun|prterun)(\..*)?|orted|prted?|hydra_\w+"
    r"|aprun|jsrun|palsd"
)
# These count as launchers while they have a child.
_WRAPPER = re.compile(r"(ba|da|z|k|t?c)?sh|timeout|time|sudo|su|flock|xargs|starter|apptainer")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


class Subject(NamedTuple):
    pid: int
    program: str
    rank: int | None
    step: str | None
    job_size: int | None


def describe(pid: int) -> Subject:
    tid = procfs.live_thread(pid) or pid
    variables = procfs.environment(tid)
    path = procfs.executable(tid)
    program = procfs.name(pid) if path == "unknown" else os.path.basename(path)
    rank, variable = ranks.find_rank(variables, ranks.rank_variables(None)) or (None, None)
    step = variables.get("SLURM_STEP_ID")
    if rank is None or (variable == "SLURM_PROCID" and step is None):  # a batch script has one
        return Subject(pid, program, None, None, None)
    size = ranks.find_rank(variables, list(_SIZE_VARIABLES))
    # mpirun's ranks are in a step on some nodes, and in the batch script on its own.
    is_sruns = (
        variables.get("SLURM_PROCID") == str(rank) and "OMPI_COMM_WORLD_RANK" not in variables
    )
    is_hydras = "MPI_LOCALRANKID" in variables
    return Subject(
        pid, program, rank, step if is_sruns and not is_hydras else None, size and size[0]
    )


def choose(pids: list[int]) -> list[Subject]:
    """Leaves out launchers, and the shells and scripts around them and around ranks."""
    subjects = [describe(pid) for pid in pids]
    above = {each.pid: procfs.ancestors(each.pid) for each in subjects}
    parents = {pid for each in [*above.values(), procfs.ancestors(os.getpid())] for pid in each}
    launchers = {each.pid for each in subjects if _LAUNCHER.fullmatch(each.program)}
    starters = {
        pid for s in subjects if s.rank is not None or s.pid in launchers for pid in above[s.pid]
    }
    return [
        each
        for each in subjects
        if each.pid not in launchers
        and not (each.rank is None and each.pid in starters)
        and not (each.pid in parents and _WRAPPER.fullmatch(each.program))
    ]
