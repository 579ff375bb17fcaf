"""Under mpirun or srun, the first rank runs the command and the others are its crew."""

import contextlib
import functools
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tausample.cli.console import Console
from tausample.crew import Crew, Forks, serve

# A rank and a size, the most specific first. SLURM_NTASKS is not one: a job's shell has it.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_OF_PROCESS_MANAGERS = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_CONTROL_PORT"}
_LAUNCHERS = ("mpirun", "mpiexec", "orte", "prte", "hydra_", "slurmstepd")
_POLL_SECONDS = 0.002  # MPI's own waiting spins, and would take a core from a rank that works


class Task(NamedTuple):
    rank: int
    size: int


def _task_in(environment: Mapping[str, str]) -> Task | None:
    for names in _VARIABLES:
        values = [environment.get(name, "") for name in names]
        if all(value.isdecimal() and len(value) < 10 for value in values):
            return Task(*map(int, values))
    return None


def _was_started_as(task: Task) -> bool:
    """Not by a shell or script that is itself the task: the other tasks may never call us.

    A wrapper such as `time`, whose arguments end in ours, is looked through.
    """
    pid, ours = os.getppid(), list(map(os.fsencode, sys.argv[1:]))
    with contextlib.suppress(OSError):  # slurmstepd is root's
        while not Path(f"/proc/{pid}/comm").read_text(errors="replace").startswith(_LAUNCHERS):
            entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            if _task_in(dict(entry.partition("=")[::2] for entry in entries)) != task:
                break
            if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[-len(ours) - 1 : -1] != ours:
                return False
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return True


def own_task() -> Task | None:
    """If a launcher has started this command several times over."""
    task = _task_in(os.environ)
    return task if task and task.size > 1 and _was_started_as(task) else None


class _Peer:
    def __init__(self, world: Any, rank: int) -> None:
        self._world, self.rank = world, rank

    def send(self, message: Any) -> None:
        self._world.send(message, self.rank)

    def has_sent(self) -> bool:
        return bool(self._world.iprobe(self.rank))

    def recv(self) -> Any:
        while not self.has_sent():
            time.sleep(_POLL_SECONDS)
        return self._world.recv(source=self.rank)

    def close(self) -> None:
        self.send(None)


class _Ranks(Crew):
    def __init__(self, world: Any) -> None:
        super().__init__()
        self._members = [_Peer(world, rank) for rank in range(1, world.size)]

    def _ready(self, may_wait: bool) -> Sequence[_Peer]:
        while not (ready := [each for each in self._busy if each.has_sent()]) and may_wait:
            time.sleep(_POLL_SECONDS)
        return ready

    def close(self) -> None:
        self._drop_answers()
        while self._members:
            self._members.pop().close()


def _without_mpi(task: Task, cause: str, cure: str) -> None:
    if task.rank:
        sys.exit(0)
    Console().say(f"{cause}, so one rank of {task.size:,} does all the work. {cure}")


@functools.cache
def _join(task: Task) -> Any:
    """The MPI module. With none to be had, only the first task returns."""
    if not os.environ.keys() & _OF_PROCESS_MANAGERS:  # Open MPI would abort
        return _without_mpi(task, "srun set up no MPI", "Give it --mpi, as in --mpi=pmix.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of another launcher, on every rank
            from mpi4py import MPI
    except ModuleNotFoundError:
        return _without_mpi(task, "mpi4py is not installed", "Install tausample[mpi].")
    except (ImportError, RuntimeError, OSError):
        cure = "Load the launcher's MPI, or build mpi4py with it."
        return _without_mpi(task, "mpi4py finds no MPI library", cure)
    if MPI.COMM_WORLD.size == task.size:
        return MPI
    MPI.Finalize()
    cure = "Build mpi4py with the launcher's MPI, or give srun the right --mpi."
    return _without_mpi(task, "mpi4py's MPI does not know this launcher", cure)


@contextlib.contextmanager
def crew() -> Iterator[Crew]:
    """In an MPI job only the first rank enters the block. The others serve it, and then exit."""
    task = own_task()
    mpi = _join(task) if task else None
    if mpi is None or mpi.Is_finalized():
        with contextlib.closing(Forks()) as forks:
            yield forks
        return
    from mpi4py.util import pkl5  # for messages past 2 GB

    world = pkl5.Intracomm(mpi.COMM_WORLD)
    if world.rank:
        serve(_Peer(world, 0))
        mpi.Finalize()
        sys.exit(0)
    try:
        with contextlib.closing(_Ranks(world)) as ranks:
            yield ranks
    finally:
        mpi.Finalize()
