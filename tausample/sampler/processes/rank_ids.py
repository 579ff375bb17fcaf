"""Gives each process its MPI world and its rank there, from its environment and ancestry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tausample.recording import schema
from tausample.sampler.system import ranks, worlds
from tausample.text import launchers


@dataclass(eq=False)
class Lineage:
    """What a process has inherited that bears on its world. A child starts with a copy."""

    world_name: str | None = None  # the launcher's name for the world that it is in
    hydra_launch: str | None = None  # of the nearest Hydra proxy among it and its ancestors
    # The task that a launcher's daemon is, if srun or the like has started it. Its helpers inherit
    # that rank, and its ranks get one that hides it.
    daemons_task: tuple[object, ...] | None = None
    # The process that has started MPI with no launcher, if this is that one or a helper of it.
    singleton: schema.Process | None = None


def inherit(child: schema.Process, parent: schema.Process, lineage: Lineage) -> Lineage:
    """Gives a forked child its parent's rank and world, and returns the child's lineage."""
    child.rank, child.rank_variable, child.world = parent.rank, parent.rank_variable, parent.world
    child.environment = parent.environment
    return replace(lineage)


def clear(record: schema.Process, lineage: Lineage) -> None:
    """Takes a process out of its rank and world."""
    record.rank = record.rank_variable = record.world = None
    lineage.world_name = lineage.singleton = None


def join_singleton(record: schema.Process, singleton: schema.Process, variable: str) -> None:
    """Makes a singleton, or one of its helpers, rank 0 of the singleton's own world."""
    record.rank, record.rank_variable = 0, variable
    record.world = worlds.of_singleton(singleton.pid, singleton.start).key


def _task(
    found: tuple[int, str] | None, environment: Mapping[str, str]
) -> tuple[object, ...] | None:
    """Returns what tells one task of a launch from any other, or None if the launch has no name."""
    name = found and ranks.launch_name(found[1], environment)
    return (found, name, environment.get("MPI_LOCALRANKID")) if name else None


class RankFinder:
    """Updates a process's rank and world whenever its environment becomes known."""

    def __init__(self, variables: Sequence[str]) -> None:
        self.variables = variables  # the most specific first
        self._last_hydra_launch: str | None = None

    def update(
        self,
        record: schema.Process,
        lineage: Lineage,
        *,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        parent_pid: int | None,
    ) -> None:
        """Takes in a new program's command line and environment. Each is empty if unreadable."""
        inherited = record.environment
        if environment or not record.rank_variable:
            record.environment = ranks.kept_environment(environment, self.variables)
        if launch := worlds.hydra_launch(arguments):
            lineage.hydra_launch = self._last_hydra_launch = launch
        found = ranks.find_rank(environment, self.variables)
        task = _task(found, environment)
        if arguments and (
            launchers.is_daemon(arguments[0]) or worlds.singleton_variable(arguments)
        ):
            # It may have a rank from the srun that has started it, but is no part of the program.
            lineage.daemons_task = task or lineage.daemons_task
            clear(record, lineage)
            return
        if task and task == lineage.daemons_task:
            return
        if found is None or self._is_helper(record, lineage, found[1], inherited):
            return
        rank, variable = found

        def find_hydra() -> str | None:
            # The proxy is not traced when it has started `run`, or when a rank is attached to.
            # If it has ended unseen, the launch that was seen last is the likeliest.
            launch = lineage.hydra_launch or worlds.hydra_launch_at(parent_pid or record.pid)
            self._last_hydra_launch = launch or self._last_hydra_launch
            return self._last_hydra_launch

        world = worlds.of_rank(variable, environment, find_hydra)
        if world.name is None:
            is_same_world = variable == record.rank_variable
        else:
            is_same_world = world.name == lineage.world_name
        if not is_same_world:
            record.world, lineage.world_name, lineage.singleton = world.key, world.name, None
        record.rank, record.rank_variable = rank, variable

    def _is_helper(
        self, record: schema.Process, lineage: Lineage, variable: str, inherited: Mapping[str, str]
    ) -> bool:
        """Whether the rank in `variable` is to be ignored in favour of the inherited one."""
        if lineage.singleton and variable == "PMIX_RANK":  # Open MPI sets it inside a singleton
            return True
        if record.rank_variable is None:
            return False
        # A rank may start a helper without its launcher's variables, which uncovers Slurm's.
        is_less_specific = self.variables.index(variable) > self.variables.index(
            record.rank_variable
        )
        return is_less_specific and inherited.get(variable) == record.environment[variable]
