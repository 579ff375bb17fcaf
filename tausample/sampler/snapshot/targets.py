"""Chooses the processes to show, and finds their ranks."""

import os
import re
from typing import NamedTuple

from tausample.sampler.system import procfs, ranks, worlds
from tausample.text.launchers import is_launcher

# These count as launchers while they have a child.
_WRAPPER = re.compile(r"(ba|da|z|k|t?c)?sh|timeout|time|sudo|su|flock|xargs|starter|apptainer")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS")


class Target(NamedTuple):
    """A process whose stacks are to be shown."""

    pid: int
    program: str
    rank: int | None = None
    step: str | None = None  # Slurm's, for a rank that srun has started
    job_size: int | None = None
    world_key: str | None = None


def describe(pid: int) -> Target:
    """Returns a process's program and rank, from /proc."""
    tid = procfs.live_thread(pid) or pid
    variables = procfs.environment(tid)
    path = procfs.executable(tid)
    program = procfs.name(pid) if path == "unknown" else os.path.basename(path)
    rank, variable = ranks.find_rank(variables, ranks.rank_variables(None)) or (None, None)
    step = variables.get("SLURM_STEP_ID")
    is_batch_script = variable == "SLURM_PROCID" and step is None
    if rank is None or variable is None or is_batch_script:
        return Target(pid=pid, program=program)
    size = ranks.find_rank(variables, list(_SIZE_VARIABLES))
    # mpirun's ranks are in a step on some nodes, and in the batch script on its own.
    is_sruns = (
        variables.get("SLURM_PROCID") == str(rank) and "OMPI_COMM_WORLD_RANK" not in variables
    )
    is_hydras = "MPI_LOCALRANKID" in variables
    return Target(
        pid=pid,
        program=program,
        rank=rank,
        step=step if is_sruns and not is_hydras else None,
        job_size=size[0] if size else None,
        world_key=worlds.of_rank(variable, variables, lambda: worlds.hydra_launch_at(pid)).key,
    )


def choose(pids: list[int]) -> list[Target]:
    """Returns the processes to show: all but launchers, and the scripts around them and ranks."""
    targets = [describe(pid) for pid in pids]
    above = {each.pid: procfs.ancestors(each.pid) for each in targets}
    parents = {pid for each in [*above.values(), procfs.ancestors(os.getpid())] for pid in each}
    launchers = {each.pid for each in targets if is_launcher(each.program)}
    starters = {
        pid for s in targets if s.rank is not None or s.pid in launchers for pid in above[s.pid]
    }
    return [
        each
        for each in targets
        if each.pid not in launchers
        and not (each.rank is None and each.pid in starters)
        and not (each.pid in parents and _WRAPPER.fullmatch(each.program))
    ]
