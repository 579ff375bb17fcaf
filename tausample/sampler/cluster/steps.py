"""Tells which launch of a parallel job this process is a rank of, the same way on every node."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_MOST_ANCESTORS = 32


class Step(NamedTuple):
    key: str
    size: int
    local_size: int  # the ranks on this node
    # Slurm kills all that is left of a step as soon as its last task on the node has ended.
    is_slurms: bool = False


def digest(*parts: object) -> str:
    """Short enough for a name, and it does not give away a launcher's key."""
    text = ascii(parts).encode()
    return f"{zlib.crc32(text):08x}{zlib.crc32(text[::-1]):08x}"


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def _key(environment: Mapping[str, str], *names: str) -> str:
    return digest(*map(environment.get, names))


def _open_mpi(environment: Mapping[str, str]) -> Step | None:
    size, local_size = (
        _number(environment, f"OMPI_COMM_WORLD_{name}") for name in ("SIZE", "LOCAL_SIZE")
    )
    if not (size and local_size and "PMIX_NAMESPACE" in environment):
        return None
    # The namespace has only 16 bits of chance in it, before Open MPI 5.
    key = _key(environment, "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
    return Step(key, size, local_size)


def _hydras_address() -> bytes | None:
    """Hydra gives its ranks no name for the job, but each proxy knows where mpiexec listens."""
    pid = os.getppid()
    for _ in range(_MOST_ANCESTORS):
        try:
            words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if b"hydra_pmi_proxy" in words[0] and b"--control-port" in words[:-1]:
                return words[words.index(b"--control-port") + 1]
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            break
    return None


def _hydra(environment: Mapping[str, str]) -> Step | None:
    size, local_size = _number(environment, "PMI_SIZE"), _number(environment, "MPI_LOCALNRANKS")
    address = size and local_size and _hydras_address()
    return Step(digest(address), size, local_size) if address else None


def _tasks_on_node(counts: str, node: int) -> int:
    """`counts` is as in 2(x3),1."""
    for count, repeats in re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", counts):
        if (node := node - int(repeats or 1)) < 0:
            return int(count)
    return 0


def _slurm(environment: Mapping[str, str]) -> Step | None:
    """A batch script and salloc's shell have a rank and SLURM_NTASKS too, but no step's size."""
    size, node = _number(environment, "SLURM_STEP_NUM_TASKS"), _number(environment, "SLURM_NODEID")
    local_size = _tasks_on_node(environment.get("SLURM_STEP_TASKS_PER_NODE", ""), node)
    if not (size and local_size and "SLURM_PROCID" in environment):
        return None
    names = ("JOB_ID", "STEP_ID", "RESTART_COUNT", "CLUSTER_NAME", "SRUN_COMM_PORT")
    key = _key(environment, *(f"SLURM_{name}" for name in names))
    return Step(key, size, local_size, is_slurms=True)


def innermost(environment: Mapping[str, str]) -> Step | None:
    """The ranks of an mpirun inherit the variables of a Slurm step that it, or its daemon, is."""
    return _open_mpi(environment) or _hydra(environment) or _slurm(environment)


def of_many_ranks(environment: Mapping[str, str]) -> Step | None:
    """None where `run` is on its own, as in the shell of `srun --pty`."""
    step = innermost(environment)
    is_alone = not step or step.size == 1 or (step.is_slurms and "SLURM_PTY_PORT" in environment)
    return None if is_alone else step
