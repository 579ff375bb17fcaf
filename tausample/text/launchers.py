"""Recognizes launchers and their daemons by their program names and command lines."""

import os
import re
from collections.abc import Sequence

# `flux run` becomes flux-job. The name flux is left out, because programs have it too.
_COMMAND = re.compile(
    r"srun|salloc|sbatch|(mpirun|mpiexec|oshrun|orterun|prterun)(\..*)?|prun|mpirun_rsh|aprun|jsrun"
    r"|flux-job"
)
_DAEMON = re.compile(r"orted|prted?|hydra_\w+|mpispawn|palsd|flux-shell|flux-broker(-\d+)?")


def is_daemon(program: str) -> bool:
    """Whether a program, given by name or path, starts a node's ranks for a launcher."""
    return bool(_DAEMON.fullmatch(os.path.basename(program)))


def is_launcher(program: str) -> bool:
    """Whether a program, given by name or path, is a launcher's command or its daemon."""
    return bool(_COMMAND.fullmatch(os.path.basename(program))) or is_daemon(program)


def starts_ranks(program: str) -> bool:
    """Whether a program is a launcher's command whose only purpose is to start ranks."""
    name = os.path.basename(program)
    return bool(_COMMAND.fullmatch(name)) and name not in ("salloc", "sbatch")


def hydra_option(arguments: Sequence[str], option: str) -> str | None:
    """Returns an option's value from the command line of a Hydra proxy; None for other programs."""
    if arguments and "hydra_pmi_proxy" in arguments[0] and option in arguments[:-1]:
        return arguments[arguments.index(option) + 1]
    return None
