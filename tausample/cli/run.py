"""tausample run"""

from typing import Any

import click

from tausample.cli import options
from tausample.cli.console import Console


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.recording_options
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def command(program: tuple[str, ...], **given: Any) -> int:
    """Run a command and profile all that it starts. Exits with the command's status.

    \b
      tausample run -- ./app input
      tausample run --probe 'MPI_*' --probe solve -- mpirun -np 4 ./app
    """
    from tausample.sampler import launch

    return launch.run(program, options.to_options(given), Console())
