"""`tausample record`, which profiles processes that are already running."""

from pathlib import Path
from typing import Any

import click

from tausample.cli.options import common, help_sections
from tausample.cli.options.recording_options import recording_options, to_options
from tausample.cli.options.targets import TARGET_SETTINGS, chosen_target, target_options
from tausample.cli.output.console import Console
from tausample.sampler.system import importing


@click.command("record", cls=help_sections.Command, context_settings=TARGET_SETTINGS)
@target_options
@click.option(
    "--duration", type=common.Number(0, min_open=True), metavar="SECONDS", help="Stop after this."
)
@click.option(
    "--wait",
    "waits",
    is_flag=True,
    help="Go on while the job or cgroup has no process, until stopped.",
)
@recording_options
def command(
    pid: int | None,
    job: int | None,
    cgroup: Path | None,
    duration: float | None,
    waits: bool,
    **given: Any,
) -> None:
    """Profile running processes, until they end or Ctrl-C.

    \b
      tausample record --ebs --pid 1234 --duration 5
      srun --overlap --jobid 77 tausample record --job 77 --duration 60
    """
    with importing.many_modules():
        from tausample.sampler.session import attach
        from tausample.sampler.system import procfs, slurm_jobs

    target = chosen_target(pid, job, cgroup)
    if waits and isinstance(target, int):
        raise click.UsageError("--wait goes with --job or --cgroup.")
    chosen = to_options(given, [procfs.executable(target)] if isinstance(target, int) else [])
    if not (
        chosen.is_sampling or chosen.measures_waits or chosen.wants_uprobes or chosen.needs_bpf
    ):
        raise click.UsageError(
            "With sampling and blocked time off and no --probe there is nothing to record."
        )
    if isinstance(target, int):
        attach.record_attached(target, duration=duration, options=chosen, say=Console())
    elif not (task := slurm_jobs.own_task()) or task.is_first_on_node:
        attach.record_group(target, duration=duration, waits=waits, options=chosen, say=Console())
