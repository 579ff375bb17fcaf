"""`tausample stacks`, which prints every thread's present stack."""

import json
import sys
from pathlib import Path

import click

from tausample.cli.options.targets import TARGET_SETTINGS, chosen_target, target_options
from tausample.cli.output.console import Console
from tausample.errors import TausampleError


@click.command("stacks", context_settings=TARGET_SETTINGS)
@target_options
@click.option("--json", "as_json", is_flag=True, help="For scripts, with each thread's own stack.")
@click.option(
    "--interpreter-frames", is_flag=True, help="Keep the interpreter's C frames among Python's."
)
def command(
    pid: int | None, job: int | None, cgroup: Path | None, as_json: bool, interpreter_frames: bool
) -> None:
    """Print every thread's present stack, without stopping any. Ranks that are alike are grouped.

    \b
      tausample stacks --pid 1234
      srun --overlap --jobid 77 tausample stacks --job 77
    """
    from tausample.sampler.system import slurm_jobs

    target = chosen_target(pid, job, cgroup)
    task = None if isinstance(target, int) else slurm_jobs.own_task()
    if task and not task.is_first_on_node:
        return
    from tausample.cli.output import stack_lines
    from tausample.sampler.snapshot import gathering, node_snapshot

    console = Console()
    snapshot = node_snapshot.take(target, console.progress, interpreter_frames)
    if task and task.nodes > 1 and not gathering.gather(snapshot, task):
        return
    if not snapshot.threads and (not task or len(snapshot.hosts) == task.nodes):
        if isinstance(target, int):
            raise TausampleError(f"Process {target} ended while it was looked at.")
        raise TausampleError(
            f"No program of {target.name} is running on {', '.join(snapshot.hosts[:3])}.",
            f"Look on its nodes: srun --overlap --jobid {job} tausample stacks --job {job}"
            if job and not task
            else "",
        )
    if as_json:
        sys.stdout.write(json.dumps(stack_lines.facts(snapshot)) + "\n")
        return
    sys.stdout.write(stack_lines.as_text(snapshot))
    sys.stdout.flush()
    for text in stack_lines.warnings(snapshot):
        console.say(f"warning: {text}")
