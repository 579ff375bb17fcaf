"""The options with which `record` and `stacks` name running processes."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tausample.cli.options.common import F, together

if TYPE_CHECKING:
    from tausample.sampler.system.process_groups import Group

# Words that are no option reach `chosen_target`, which knows what was meant.
TARGET_SETTINGS = {"allow_extra_args": True, "allow_interspersed_args": False}


def _job_number(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= 10 and int(text)):
        raise click.BadParameter(
            f"'{text}' is not a job's number. For a task of an array, `squeue -o '%i %A'` shows it."
        )
    return int(text)


def target_options(function: F) -> F:
    """Adds --pid, --job and --cgroup to a command."""
    return together(
        [
            click.option(
                "-p", "--pid", type=int, metavar="PID", help="A process and its descendants."
            ),
            click.option(
                "--job",
                callback=_job_number,
                metavar="SLURM_JOB_ID",
                help="All of a Slurm job on this node.",
            ),
            click.option(
                "--cgroup",
                type=click.Path(path_type=Path, readable=False),
                metavar="PATH",
                help="All of a cgroup and of those beneath it.",
            ),
        ]
    )(function)


def chosen_target(pid: int | None, job: int | None, cgroup: Path | None) -> "int | Group":
    """Returns the pid or the group that the options name. Exactly one must be given."""
    if words := click.get_current_context().args:
        if pid or job or cgroup:
            hint = ""
        elif words[0].isdecimal():
            hint = f"For a process, write --pid {words[0]}."
        else:
            hint = f"To start a program, write `tausample run -- {shlex.join(words)}`."
        raise click.UsageError(f"Unexpected argument '{words[0]}'. {hint}".strip())
    if [pid, job, cgroup].count(None) != 2:
        raise click.UsageError("Give one of --pid, --job and --cgroup.")
    from tausample.sampler.system import cgroups, slurm_jobs

    if cgroup:
        return cgroups.Cgroup(cgroup)
    return slurm_jobs.SlurmJob(job) if job else pid or 0
