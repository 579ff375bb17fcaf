"""tausample record"""

from typing import Any

import click

from tausample.cli import options
from tausample.cli.console import Console
from tausample.cli.recording_options import recording_options, to_options


@click.command("record")
@click.option("-p", "--pid", type=int, required=True, metavar="PID", help="The process.")
@click.option(
    "--duration", type=options.Number(0, min_open=True), metavar="SECONDS", help="Stop after this."
)
@recording_options
def command(pid: int, duration: float | None, **given: Any) -> None:
    """Profile a running process and its descendants, until they end or Ctrl-C.

    \b
      tausample record --ebs --pid 1234 --duration 5
    """
    from tausample.sampler import attach, procfs

    chosen = to_options(given, [procfs.executable(pid)])
    if not (
        chosen.is_sampling or chosen.measures_waits or chosen.wants_uprobes or chosen.needs_bpf
    ):
        raise click.UsageError(
            "With sampling and blocked time off and no --probe there is nothing to record."
        )
    attach.record_attached(pid, duration, chosen, Console())
