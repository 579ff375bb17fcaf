"""`tausample export`: writes a profile or a timeline in another tool's format."""

import dataclasses
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from tausample.cli.options import common
from tausample.cli.output.console import Console
from tausample.errors import TausampleError
from tausample.exporters import files

if TYPE_CHECKING:
    from tausample.profile.timeline import Timeline


@dataclasses.dataclass(frozen=True)
class _Format:
    """One format that `export` writes."""

    # MODULE.FUNCTION in tausample.exporters. The function takes the measurements and the path. One
    # that needs a timeline takes that in place of the measurements, and returns warnings.
    writer: str
    purpose: str  # for `export --help`
    _: dataclasses.KW_ONLY
    output: Literal["text", "binary", "folder"] = "text"
    # What must be loaded. `common.load_totals` explains all but "timeline".
    needs: Literal["nodes", "threads", "metadata", "timeline"] = "metadata"


_FORMATS = {
    "tau": _Format(
        "tau.profile_files.export",
        "profile.N.C.T, for ParaProf, TAU's pprof and Hatchet",
        output="folder",
    ),
    "tau-merged": _Format("tau.merged_file.export", "tauprofile.xml, for ParaProf"),
    "folded": _Format("folded.export", "stacks and counts, for flame graph tools", needs="nodes"),
    "flamegraph": _Format("flamegraph.export", "an SVG file, for a browser"),
    "pprof": _Format("pprof.export", "for Google's pprof", output="binary"),
    "csv": _Format("table.export_csv", "one table, for spreadsheets and R"),
    "parquet": _Format(
        "table.export_parquet", "the same table, for pandas and DuckDB", output="binary"
    ),
    "perfetto": _Format(
        "timeline.perfetto.export",
        "a --trace timeline, for Perfetto",
        output="binary",
        needs="timeline",
    ),
    "chrome": _Format("timeline.chrome.export", "the same in Chrome's JSON", needs="timeline"),
    "otf2": _Format(
        "timeline.otf2.writer.export", "the same, for Vampir", output="folder", needs="timeline"
    ),
}
# The package to install for each module that an exporter imports.
_PACKAGES = {"perfetto": "perfetto", "google": "protobuf", "_otf2": "otf2"}
_FOLDERS = " and ".join(name for name, each in _FORMATS.items() if each.output == "folder")
_LIST = "\n".join(f"  {name:<11} {each.purpose}" for name, each in _FORMATS.items())


def _check_output(name: str, output: Path) -> None:
    files.spare_measurements(output)
    if str(output) == "-" and _FORMATS[name].output == "folder":
        raise click.UsageError(f"--format {name} is several files; give -o a folder.")
    if str(output) == "-" and _FORMATS[name].output == "binary" and sys.stdout.isatty():
        raise click.UsageError(f"--format {name} is not text; give -o a file, or use a pipe.")


def _writer(name: str) -> Any:
    """Imports and returns the function that writes a format."""
    module, _, function = _FORMATS[name].writer.rpartition(".")
    try:
        return getattr(importlib.import_module(f"tausample.exporters.{module}"), function)
    except ModuleNotFoundError as error:
        if not (package := _PACKAGES.get(str(error.name).partition(".")[0])):
            raise
        raise TausampleError(
            f"--format {name} needs the Python package {package}.", f"Run `pip install {package}`."
        ) from error


def _load_timeline(source: Path, selected: dict[str, Any]) -> "Timeline":
    if selected["under"]:
        raise TausampleError(
            "A timeline cannot be cut with --under.",
            "Choose a part with --from and --to, --ranks or --threads, or search for the name in "
            "the viewer.",
        )
    data, _ = common.load_selected(source, selected)
    from tausample.loaders.trace.loading import read_timeline

    timeline = read_timeline(source, data, selected["start"], selected["end"])
    _warn(timeline.profile.warnings[len(data.warnings) :])
    return timeline


def _warn(warnings: Iterable[object]) -> None:
    for warning in warnings:
        Console().say(f"warning: {warning}")


@click.command("export", epilog=f"\b\nFormats:\n{_LIST}")
@common.source_argument
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(_FORMATS)),
    metavar="FORMAT",
    required=True,
    help="One of those below.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help=f"A file, or - for standard output; a folder for {_FOLDERS}.",
)
@click.option(
    "--whole", is_flag=True, help="Ignore the TAU_CALLPATH and TAU_EBS settings of the run."
)
@common.selection_options
def command(source: Path, format_name: str, output: Path, whole: bool, **selected: Any) -> None:
    """Write a profile or a timeline for another tool.

    \b
      tausample export app.tausample --format tau -o profiles
      tausample export app.tausample --format flamegraph -o app.svg --under solve
      tausample export app.tausample --format perfetto -o app.pftrace --from 2 --to 3
    """
    _check_output(format_name, output)
    needs = _FORMATS[format_name].needs
    if needs == "timeline":
        write = _writer(format_name)
        _warn(write(_load_timeline(source, selected), output))
    else:
        data = common.load_totals(source, selected, needs)
        if whole:
            data = dataclasses.replace(data, presentation={})
        _warn(_writer(format_name)(data, output) or ())
    if str(output) != "-":
        Console().say(f"wrote {output}")
