"""`tausample run`, which starts a command and profiles it."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tausample import runtime
from tausample.cli.options import help_sections
from tausample.cli.options.recording_options import recording_options, to_options
from tausample.cli.output.console import Console
from tausample.errors import TausampleError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _wrappers_in(folder: Path) -> list[Path]:
    if found := sorted(folder.resolve().glob(runtime.wrapper_library("*"))):
        return found
    raise TausampleError(f"{folder} holds no wrappers.", "Make them with `tausample wrap HEADER`.")


def _completions(context: click.Context, _: click.Parameter, begun: str) -> "list[CompletionItem]":
    """Completes the first word as a program on the PATH, and the others as files."""
    import glob  # every rank imports this module, and none needs these

    from click.shell_completion import CompletionItem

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
    "--wait",
    "waits_for_all",
    is_flag=True,
    help="Go on until the processes that the command leaves running have ended too.",
)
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
def command(
    program: tuple[str, ...], wrappers: tuple[Path, ...], waits_for_all: bool, **given: Any
) -> int:
    """Run a command and profile all that it starts. Exits with the command's status.

    \b
      tausample run -- ./app input
      tausample run --probe solve -- mpirun -np 4 ./app
      srun tausample run -- ./app
    """
    from tausample.sampler.cluster import steps

    if wrappers and not given["preload"]:
        raise click.UsageError("--wrappers are preloaded, which --no-preload forbids.")
    libraries = tuple(library for folder in wrappers for library in _wrappers_in(folder))
    options = dataclasses.replace(
        to_options(given, program), wrappers=libraries, waits_for_all=waits_for_all
    )
    if step := steps.of_many_ranks(os.environ, program[0], options.rank_variable):
        from tausample.sampler.session import rank_start

        rank_start.run_rank(program, options, step, Console())
    from tausample.sampler.session import launch

    return launch.run(program, options, Console())
