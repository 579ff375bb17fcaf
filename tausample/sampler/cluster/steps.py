"""Tells which launch of a parallel job this process is a rank of, the same way on every node."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.sampler.system import ranks
from tausample.text import launchers

_MOST_ANCESTORS = 32
_BATCH_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "SGE_TASK_ID")
# Flux cancels a job 30 s after its first task has ended (src/shell/doom.c in flux-core).
_FLUX_PATIENCE = 20


class Step(NamedTuple):
    """One launch of a parallel job. `key` is the same on all its nodes. A count of 0 is unknown."""

    key: str
    size: int
    local_size: int  # the ranks on this node
    # False for a launcher that waits for whoever holds a rank's output. Slurm kills all that is
    # left of a step as soon as its last task on the node has ended, and an unknown launcher may.
    needs_supervisor: bool = False
    node_count: int = 0
    patience: int | None = None  # the seconds for which a rank's output may outlast the others
    # This process's rank, if the launch has no name. Its key is then that of any launch like it,
    # and only a rank that comes twice shows that there are two.
    rank_if_nameless: int | None = None

    @property
    def is_on_one_node(self) -> bool:
        """False also if that is unknown."""
        return 0 < self.size <= self.local_size

    @property
    def likely_local_size(self) -> int:
        """The number of ranks on this node, or an estimate of it."""
        if self.local_size:
            return self.local_size
        if self.node_count:
            return -(-self.size // self.node_count)
        cpus = os.cpu_count() or 1
        return min(self.size or cpus, cpus)


def digest(*parts: object) -> str:
    """Returns a hash that is short enough for a file's name, and does not reveal a secret part."""
    text = ascii(parts).encode()
    return f"{zlib.crc32(text):08x}{zlib.crc32(text[::-1]):08x}"


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def _key(environment: Mapping[str, str], names: Sequence[str], *more: object) -> str:
    return digest(*map(environment.get, names), *more)


def _open_mpi(environment: Mapping[str, str]) -> Step | None:
    size, local_size = (
        _number(environment, f"OMPI_COMM_WORLD_{name}") for name in ("SIZE", "LOCAL_SIZE")
    )
    if not (size and local_size and "PMIX_NAMESPACE" in environment):
        return None
    # Before Open MPI 5, the namespace has only 16 random bits.
    key = _key(environment, ["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"])
    return Step(key, size, local_size)


def _hydras_address() -> str | None:
    """Returns the address at which mpiexec listens, from the Hydra proxy above this process.

    MPICH's Hydra gives its ranks no other name for their job.
    """
    pid = os.getppid()
    for _ in range(_MOST_ANCESTORS):
        try:
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if address := launchers.hydra_option(words, "--control-port"):
                return address
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            break
    return None


def _hydra(environment: Mapping[str, str]) -> Step | None:
    """Returns the step of MPICH's or Intel's Hydra. Under `-pmi-port` it gives no size."""
    size, local_size = _number(environment, "PMI_SIZE"), _number(environment, "MPI_LOCALNRANKS")
    if not (local_size and (size or "PMI_ID" in environment)):
        return None
    name = ranks.intel_launch(environment) or _hydras_address()
    return Step(digest(name), size, local_size) if name else None


def _flux(environment: Mapping[str, str]) -> Step | None:
    size, nodes = _number(environment, "FLUX_JOB_SIZE"), _number(environment, "FLUX_JOB_NNODES")
    if not (size and (job := ranks.flux_job(environment))):
        return None
    return Step(
        key=digest(job, size),
        size=size,
        local_size=size // nodes if nodes in (1, size) else 0,
        node_count=nodes,
        patience=_FLUX_PATIENCE,
    )


def _pals(environment: Mapping[str, str]) -> Step | None:
    """Returns the step of Cray's PALS, which gives no size under PMIx.

    Slurm's plugin for Cray's MPI sets its variables too, with the name of the Slurm step.
    """
    name = environment.get("PALS_APID")
    if not name or "PALS_RANKID" not in environment or name == ranks.slurm_step(environment):
        return None
    local_size = _number(environment, "PALS_LOCAL_SIZE") or _number(environment, "PMI_LOCAL_SIZE")
    return Step(digest(name), _number(environment, "PMI_SIZE"), local_size, needs_supervisor=True)


def _tasks_on_node(counts: str, node: int) -> int:
    """Returns one node's number of tasks, from a list in Slurm's form, such as 2(x3),1."""
    for count, repeats in re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", counts):
        if (node := node - int(repeats or 1)) < 0:
            return int(count)
    return 0


def _slurm(environment: Mapping[str, str]) -> Step | None:
    """Returns the step of srun. A batch script or salloc's shell has a rank too, but no step."""
    size, node = _number(environment, "SLURM_STEP_NUM_TASKS"), _number(environment, "SLURM_NODEID")
    local_size = _tasks_on_node(environment.get("SLURM_STEP_TASKS_PER_NODE", ""), node)
    if not (size and local_size and "SLURM_PROCID" in environment):
        return None
    # Not srun's port, of which each component of a heterogeneous step has its own.
    names = [f"SLURM_{name}" for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT", "CLUSTER_NAME")]
    if "SLURM_PTY_PORT" in environment:  # a shell of `srun --pty` is on its own
        size = local_size = 1
    return Step(_key(environment, names), size, local_size, needs_supervisor=True)


def _unknown(environment: Mapping[str, str], users_variable: str | None) -> Step | None:
    """Returns the step of any other launcher that has set a rank variable."""
    variables = [each for each in ranks.rank_variables(users_variable) if each != "SLURM_PROCID"]
    if not (found := ranks.find_rank(environment, variables)):
        return None
    rank, variable = found
    name, slurms = ranks.launch_name(variable, environment), ranks.slurm_step(environment)
    if slurms and name in (slurms, f"slurm.pmix.{slurms}"):
        return None
    size = _number(environment, "PMI_SIZE") if variable in ("PMI_RANK", "PMI_ID") else 0
    if name:
        return Step(digest(variable, name), size, 0, needs_supervisor=True)
    key = _key(environment, _BATCH_JOBS, variable, size)
    return Step(key, size, 0, needs_supervisor=True, rank_if_nameless=rank)


def _known(environment: Mapping[str, str]) -> Step | None:
    return _open_mpi(environment) or _flux(environment) or _hydra(environment) or _pals(environment)


def innermost(environment: Mapping[str, str], users_variable: str | None = None) -> Step | None:
    """Returns the step that a process is a rank of, or None. `users_variable` is --rank-env.

    Slurm's comes last, because other launchers' ranks inherit the variables of a step around them.
    But a bare rank variable may be one that a wrapper has copied from Slurm's.
    """
    if step := _known(environment):
        return step
    slurms, unknown = _slurm(environment), _unknown(environment, users_variable)
    is_bare = unknown and unknown.rank_if_nameless is not None and not unknown.size
    return slurms if not unknown or (is_bare and slurms and slurms.size > 1) else unknown


def of_many_ranks(
    environment: Mapping[str, str], program: str, users_variable: str | None = None
) -> Step | None:
    """Returns the step of a `tausample run -- PROGRAM` that is one of several ranks, or None.

    In front of a launcher, a rank variable of no known launch is taken for a leftover.
    """
    step = innermost(environment, users_variable)
    if launchers.is_launcher(program):
        step = _known(environment) or _slurm(environment)
    return step if step and step.size != 1 else None
