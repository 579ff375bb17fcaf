"""tausample run"""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from tausample import runtime
from tausample.cli import help_sections
from tausample.cli.console import Console
from tausample.cli.recording_options import recording_options, to_options
from tausample.errors import TausampleError


def _wrappers_in(folder: Path) -> list[Path]:
    if found := sorted(folder.resolve().glob(runtime.wrapper_library("*"))):
        return found
    raise TausampleError(f"{folder} holds no wrappers.", "Make them with `tausample wrap HEADER`.")


def _completions(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
    """Programs on the PATH for the first word, and otherwise files."""
    folders = os.get_exec_path() if begun and "/" not in begun else []
    found = (each for folder in folders for each in Path(folder).glob(f"{glob.escape(begun)}*"))
    names = [] if context.params.get("program") else sorted({each.name for each in found})
    return list(map(CompletionItem, names)) or [CompletionItem(begun, type="file")]


@click.command(
    "run", cls=help_sections.Command, context_settings={"allow_interspersed_args": False}
)
@recording_options
@click.option("--start-paused", is_flag=True, help="Measure nothing until the program resumes.")
@click.option(
    "--preload/--no-preload",
    default=True,
    help="Preload libtausample, for in-process timers.  [default: on]",
)
@click.option(
    "--wrappers",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    metavar="DIR",
    help="Preload the timers that `tausample wrap` has built there. Repeats.",
)
@click.argument(
    "program", nargs=-1, required=True, metavar="-- COMMAND...", shell_complete=_completions
)
def command(program: tuple[str, ...], wrappers: tuple[Path, ...], **given: Any) -> int:
    """Run a command and profile all that it starts. Exits with the command's status.

    \b
      tausample run -- ./app input
      tausample run --probe solve -- mpirun -np 4 ./app
      srun tausample run -- ./app
    """
    from tausample.sampler import launch
    from tausample.sampler.cluster import joining, steps

    if wrappers and not given["preload"]:
        raise click.UsageError("--wrappers are preloaded, which --no-preload forbids.")
    libraries = tuple(library for folder in wrappers for library in _wrappers_in(folder))
    options = dataclasses.replace(to_options(given, program), wrappers=libraries)
    if step := steps.of_many_ranks(os.environ):
        joining.run_rank(program, options, step, Console())
    return launch.run(program, options, Console())
