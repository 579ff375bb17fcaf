"""Tells which MPI world (MPI_COMM_WORLD) a rank belongs to, with the same answer on every node.

A world is identified only by what its launcher gives to all of its ranks alike. A launcher that
gives nothing of the kind gets one key for all its launches, because merging two worlds does less
harm than splitting one.
"""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tausample.sampler.system import procfs, ranks
from tausample.text import launchers

# Before Open MPI 5 a namespace has only 16 random bits, so two launches may get the same one.
# This variable is the launch's secret key, and must never be stored as it is.
_OPEN_MPI_KEY = "OMPI_MCA_orte_precondition_transports"
_HYDRA_VARIABLES = {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"}


class World(NamedTuple):
    """An MPI world, as a rank's environment describes it."""

    key: str  # opaque, and fit to be stored
    # The launcher's name for it, or None if it gives none. Unlike the key, this stays the same
    # in a rank's child that has lost a part of the environment.
    name: str | None = None


def _key(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def hydra_launch(arguments: Sequence[str]) -> str | None:
    """Returns the name of the launch that a Hydra proxy serves; None for any other command line.

    Hydra gives its ranks no name for their job. But each proxy is told where mpiexec listens, and
    the number of its process group, which grows with each MPI_Comm_spawn.
    """
    if not (address := launchers.hydra_option(arguments, "--control-port")):
        return None
    return f"{address} {launchers.hydra_option(arguments, '--pgid')}"


def hydra_launch_at(pid: int) -> str | None:
    """Returns the launch of the nearest Hydra proxy among a running process and its ancestors."""
    found = (hydra_launch(procfs.arguments(each)) for each in [pid, *procfs.ancestors(pid)])
    return next(filter(None, found), None)


def _launch_name(
    variable: str, environment: Mapping[str, str], find_hydra: Callable[[], str | None]
) -> str | None:
    is_hydras = variable in ("PMI_RANK", "PMI_ID") and environment.keys() & _HYDRA_VARIABLES
    if is_hydras and not ranks.flux_job(environment):
        # Any Slurm step is that of its proxy, and differs between nodes.
        return ranks.intel_launch(environment) or find_hydra()
    return ranks.launch_name(variable, environment)


def of_rank(
    variable: str, environment: Mapping[str, str], find_hydra: Callable[[], str | None]
) -> World:
    """Returns the world of a process that has its rank in `variable`.

    `find_hydra` returns the launch of the Hydra proxy above the process, and is called only for
    Hydra's ranks. Ranks in a variable of the user's own choice are all in one world.
    """
    name = _launch_name(variable, environment, find_hydra)
    if name is None:
        return World(_key(variable))
    if variable == "OMPI_COMM_WORLD_RANK":
        return World(_key(name, environment.get(_OPEN_MPI_KEY)), name)
    # With a fixed range of ports, one mpiexec after another listens at the same address.
    size = environment.get("PMI_SIZE") if variable == "PMI_RANK" else None
    return World(_key(name, size), name)


def of_singleton(pid: int, start: int) -> World:
    """Returns the world of a process that has started MPI with no launcher."""
    return World(_key(os.uname().nodename, pid, start))


def singleton_variable(arguments: Sequence[str]) -> str | None:
    """Recognizes the server that a singleton starts for MPI_Comm_spawn, by its command line.

    Returns the rank variable that the server's own ranks get, or None for any other command.
    """
    if not (arguments and launchers.is_launcher(arguments[0])):
        return None
    if {"--singleton-died-pipe", "--singleton"} & set(arguments):  # orted and prte
        return "OMPI_COMM_WORLD_RANK"
    return "PMI_RANK" if "-pmi_args" in arguments[1:2] else None
