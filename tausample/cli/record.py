"""tausample record"""

from pathlib import Path
from typing import Any

import click

from tausample.cli import help_sections, options
from tausample.cli.console import Console
from tausample.cli.recording_options import recording_options, to_options
from tausample.cli.targets import TARGET_SETTINGS, chosen_target, target_options


@click.command("record", cls=help_sections.Command, context_settings=TARGET_SETTINGS)
@target_options
@click.option(
    "--duration", type=options.Number(0, min_open=True), metavar="SECONDS", help="Stop after this."
)
@click.option(
    *("--wait", "waits"),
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
    from tausample.sampler import attach, jobs, procfs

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
        attach.record_attached(target, duration, chosen, Console())
    elif not (task := jobs.own_task()) or task.is_first_on_node:
        attach.record_group(target, duration, waits, chosen, Console())
