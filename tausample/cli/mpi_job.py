"""Under mpirun or srun, the first rank runs the command and the others are its worker pool."""

import contextlib
import functools
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tausample.cli.output.console import Console
from tausample.loaders.workers import Forks, WorkerPool, serve

# Pairs of variables for a rank and a size, the most specific first. SLURM_NTASKS will not do as a
# size, because a job's shell has it too.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_OF_PROCESS_MANAGERS = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_CONTROL_PORT"}
_LAUNCHERS = ("mpirun", "mpiexec", "orte", "prte", "hydra_", "slurmstepd")
_POLL_SECONDS = 0.002  # MPI's own waiting spins, and would take a core from a rank that works


class Task(NamedTuple):
    """This process's rank, and how many copies of the command the launcher has started."""

    rank: int
    size: int


def _task_in(environment: Mapping[str, str]) -> Task | None:
    for names in _VARIABLES:
        values = [environment.get(name, "") for name in names]
        if all(value.isdecimal() and len(value) < 10 for value in values):
            return Task(*map(int, values))
    return None


def _was_started_as(task: Task) -> bool:
    """Whether the launcher started this command itself as `task`.

    If the task is a shell or script that runs this command, the other tasks may never run it. A
    wrapper such as `time`, whose arguments end in this command's, is looked through.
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
    """Returns this process's task, if a launcher has started this command several times over."""
    task = _task_in(os.environ)
    return task if task and task.size > 1 and _was_started_as(task) else None


class _Peer:
    """A link to another rank, for the worker pool."""

    def __init__(self, world: Any, rank: int) -> None:
        self._world, self.rank = world, rank

    def send(self, obj: Any) -> None:
        self._world.send(obj, self.rank)

    def has_sent(self) -> bool:
        return bool(self._world.iprobe(self.rank))

    def recv(self) -> Any:
        while not self.has_sent():
            time.sleep(_POLL_SECONDS)
        return self._world.recv(source=self.rank)

    def close(self) -> None:
        self.send(None)


class _Ranks(WorkerPool):
    """The worker pool of rank 0, whose workers are all the other ranks."""

    def __init__(self, world: Any) -> None:
        super().__init__()
        self._workers = [_Peer(world, rank) for rank in range(1, world.size)]

    def _ready(self, may_wait: bool) -> Sequence[_Peer]:
        while not (ready := [each for each in self._busy if each.has_sent()]) and may_wait:
            time.sleep(_POLL_SECONDS)
        return ready

    def close(self) -> None:
        self._drop_answers()
        while self._workers:
            self._workers.pop().close()


def _without_mpi(task: Task, message: str, hint: str) -> None:
    """Leaves all the work to the first task, which says why. The others exit."""
    if task.rank:
        sys.exit(0)
    Console().say(f"{message}, so one rank of {task.size:,} does all the work. {hint}")


@functools.cache
def _join(task: Task) -> Any:
    """Initialises MPI and returns mpi4py's module.

    If that fails, only the first task returns, with None.
    """
    if not os.environ.keys() & _OF_PROCESS_MANAGERS:  # Open MPI would abort
        return _without_mpi(task, "srun set up no MPI", "Give it --mpi, as in --mpi=pmix.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of another launcher, on every rank
            from mpi4py import MPI
    except ModuleNotFoundError:
        return _without_mpi(task, "mpi4py is not installed", "Install tausample[mpi].")
    except (ImportError, RuntimeError, OSError):
        hint = "Load the launcher's MPI, or build mpi4py with it."
        return _without_mpi(task, "mpi4py finds no MPI library", hint)
    if MPI.COMM_WORLD.size == task.size:
        return MPI
    MPI.Finalize()
    hint = "Build mpi4py with the launcher's MPI, or give srun the right --mpi."
    return _without_mpi(task, "mpi4py's MPI does not know this launcher", hint)


@contextlib.contextmanager
def worker_pool() -> Iterator[WorkerPool]:
    """Opens a pool of forked processes or, in an MPI job, of the other ranks.

    In an MPI job only the first rank enters the block. The others serve it, and then exit.
    """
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
