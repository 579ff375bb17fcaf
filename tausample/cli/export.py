"""tausample export"""

import dataclasses
import importlib
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import click

from tausample.cli import options
from tausample.cli.console import Console
from tausample.exporters import files


class _Format(NamedTuple):
    writer: str  # MODULE.FUNCTION in tausample.exporters; it takes the measurements and the path
    purpose: str
    output: str = "text"  # or "binary" or "folder"
    needs: Literal["nodes", "threads", "metadata"] = "metadata"  # as options.load_totals has it


_FORMATS = {
    "tau": _Format("tau.export", "profile.N.C.T, for ParaProf, TAU's pprof and Hatchet", "folder"),
    "tau-merged": _Format("tau_merged.export", "tauprofile.xml, for ParaProf"),
    "folded": _Format("folded.export", "stacks and counts, for flame graph tools", needs="nodes"),
    "flamegraph": _Format("flamegraph.export", "an SVG file, for a browser"),
    "pprof": _Format("pprof.export", "for Google's pprof", "binary"),
    "csv": _Format("table.export_csv", "one table, for spreadsheets and R"),
    "parquet": _Format("table.export_parquet", "the same table, for pandas and DuckDB", "binary"),
}
_FOLDERS = " and ".join(name for name, each in _FORMATS.items() if each.output == "folder")
_LIST = "\n".join(f"  {name:<11} {each.purpose}" for name, each in _FORMATS.items())


def _check(name: str, output: Path) -> None:
    files.spare_measurements(output)
    if str(output) == "-" and _FORMATS[name].output == "folder":
        raise click.UsageError(f"--format {name} is several files; give -o a folder.")
    if str(output) == "-" and _FORMATS[name].output == "binary" and sys.stdout.isatty():
        raise click.UsageError(f"--format {name} is not text; give -o a file, or use a pipe.")


@click.command("export", epilog=f"\b\nFormats:\n{_LIST}")
@options.source_argument
@click.option(
    *("--format", "format_name"),
    type=click.Choice(list(_FORMATS)),
    metavar="FORMAT",
    required=True,
    help="One of those below.",
)
@click.option(
    *("-o", "--output"),
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help=f"A file, or - for standard output; a folder for {_FOLDERS}.",
)
@click.option(
    "--whole", is_flag=True, help="Ignore the TAU_CALLPATH and TAU_EBS settings of the run."
)
@options.selection_options
def command(source: Path, format_name: str, output: Path, whole: bool, **selected: Any) -> None:
    """Write a profile for another tool.

    \b
      tausample export app.tausample --format tau -o profiles
      tausample export app.tausample --format flamegraph -o app.svg --under solve
    """
    _check(format_name, output)
    data = options.load_totals(source, selected, _FORMATS[format_name].needs)
    if whole:
        data = dataclasses.replace(data, presentation={})
    module, function = _FORMATS[format_name].writer.split(".")
    getattr(importlib.import_module(f"tausample.exporters.{module}"), function)(data, output)
    if str(output) != "-":
        Console().say(f"wrote {output}")
