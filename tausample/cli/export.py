"""tausample export"""

import dataclasses
import importlib
from pathlib import Path
from typing import Any

import click

from tausample.cli import options
from tausample.cli.console import Console


@click.command("export")
@options.source_argument
@click.option("--format", "format_name", type=click.Choice(["tau", "folded"]), required=True)
@click.option(
    *("-o", "--output"),
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help="A folder for tau; a file, or - for standard output, for folded.",
)
@click.option(
    "--whole", is_flag=True, help="Ignore the TAU_CALLPATH and TAU_EBS settings of the run."
)
@options.selection_options
def command(source: Path, format_name: str, output: Path, whole: bool, **selected: Any) -> None:
    """Write a profile for another tool.

    \b
      tausample export app.tausample --format tau -o profiles      # ParaProf, pprof, Hatchet
      tausample export app.tausample --format folded -o app.folded # flame graphs
    """
    if output.suffix == ".tsr":
        raise click.UsageError("-o names a recording's file, which is never overwritten.")
    if format_name == "tau" and str(output) == "-":
        raise click.UsageError("TAU profiles are several files; give -o a folder.")
    data, _ = options.load_selected(source, selected)
    if whole:
        data = dataclasses.replace(data, presentation={})
    importlib.import_module(f"tausample.exporters.{format_name}").export(data, output)
    if str(output) != "-":
        Console().say(f"wrote {output}")
