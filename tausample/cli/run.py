"""tausample run"""

from typing import Any

import click

from tausample.cli.console import Console
from tausample.cli.recording_options import recording_options, to_options


@click.command("run", context_settings={"allow_interspersed_args": False})
@recording_options
@click.option("--start-paused", is_flag=True, help="Measure nothing until the program resumes.")
@click.option(
    "--preload/--no-preload",
    default=True,
    help="Preload libtausample, for in-process timers.  [default: on]",
)
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def command(program: tuple[str, ...], **given: Any) -> int:
    """Run a command and profile all that it starts. Exits with the command's status.

    \b
      tausample run -- ./app input
      tausample run --probe 'MPI_*' --probe solve -- mpirun -np 4 ./app
    """
    from tausample.sampler import launch

    return launch.run(program, to_options(given, program), Console())
