"""`tausample report`: prints one of the views in `tausample.views`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tausample.cli import mpi_job
from tausample.cli.options import common
from tausample.cli.output.console import Console, terminal_width
from tausample.sampler.system import importing
from tausample.views import VIEWS, View

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements
    from tausample.views.request import Request

_VIEWS = {view.name: view for view in VIEWS if not view.is_style}
_STYLES = {view.name: view for view in VIEWS if view.is_style}
_WITH_OF = " or ".join(view.name for view in VIEWS if view.takes_subject)
_LIST = "\n".join(f"  {view.name:<8} {view.purpose}" for view in _VIEWS.values())
# The options that shape a table. With one of them and no --view, the report is the flat view.
_OF_TABLES = ("resolution", "collapse", "sort", "expressions", "limit", "min_percent", "loops")


def _is_given(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) != ParameterSource.DEFAULT


def _chosen_view(view: str | None, style: str | None, as_json: bool) -> View:
    if as_json and (style or view not in (None, "summary")):
        raise click.UsageError("--json gives the summary. `tausample export` writes the rows.")
    if style:
        return _STYLES[style]
    wants_table = not as_json and any(map(_is_given, _OF_TABLES))
    return _VIEWS[view or ("flat" if wants_table else "summary")]


def _print_json(request: "Request") -> None:
    from tausample.analysis.overview import plain_data

    print(json.dumps(plain_data.of_overview(request.overview), indent=2))


def _say_warnings(data: "Measurements", with_crashes: bool) -> None:
    from tausample.catalog.caveats import CRASH_CODES

    for warning in data.warnings:
        if with_crashes or warning.code not in CRASH_CODES:
            Console().say(f"warning: {warning}")


def _say_failures(request: "Request") -> None:
    from tausample.analysis.overview.overview import RULE_FAILED

    for doubt in request.overview.doubts:
        if doubt.code == RULE_FAILED:
            Console().say(f"warning: {doubt.text}")


def _complete_order(context: click.Context, option: click.Parameter, begun: str) -> list[str]:
    from tausample.views.request import ORDERS

    return [order for order in ORDERS if order.startswith(begun)]


def _order(sort: str | None, data: "Measurements") -> str:
    """Returns the column to sort by. By default it is that of what drove the sampling."""
    from tausample.views.request import ORDERS

    known = dict(zip(ORDERS, ORDERS, strict=True))
    known |= {m.name: column for m, column in zip(data.metrics, data.metric_columns, strict=True)}
    if sort and sort not in known:
        raise click.BadParameter(f"'{sort}' is none of {', '.join(known)}.", param_hint="'--sort'")
    return known.get(sort or data.sampled_on or "", "exclusive")


def _resolution(view: View, given: str | None, data: "Measurements") -> str:
    if view.resolution == "line":
        return "line"
    if view.resolution == "as run":
        given = given or data.presentation.get("resolution")
    return given or "line"


@click.command("report", epilog=f"\b\nViews:\n{_LIST}")
@common.source_argument
@click.option(
    "--view",
    type=click.Choice(list(_VIEWS)),
    metavar="VIEW",
    help="One of those below.  [default: summary; or flat, with an option that shapes a table]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON, for scripts.")
@click.option(
    "--style",
    type=click.Choice(list(_STYLES)),
    help="Print every thread in the layout of TAU's pprof, in place of a view.",
)
@click.option(
    "--resolution",
    type=click.Choice(["line", "function", "file", "module"]),
    help="What one sampled row stands for.  [default: line]",
)
@click.option("--of", "subject", metavar="NAME", help="The timer or function for the callers view.")
@click.option(
    "--collapse",
    multiple=True,
    metavar="MODULE",
    help="Charge this library's time to the lines that called it. Repeats.",
)
@click.option(
    "--unfold",
    "unfolded",
    multiple=True,
    metavar="MODULE",
    help="Show this library's insides in the calls view; '*' for all. Repeats.",
)
@click.option(
    "--sort",
    metavar="ORDER",
    shell_complete=_complete_order,
    help="The flat view's order: exclusive, a metric, inclusive or calls. The last two add "
    "callers.  [default: exclusive]",
)
@click.option(
    "--derive",
    "expressions",
    multiple=True,
    metavar="EXPRESSION",
    help="Add a column, such as 'IPC=instructions/cycles'. Repeats.",
)
@click.option(
    "-n",
    "--limit",
    type=common.Count(),
    default=30,
    show_default=True,
    metavar="N",
    help="Rows in a table, or functions in the callers and source views; 0 for all. "
    "The trees have no limit unless this is given.",
)
@click.option(
    "--min-percent",
    type=common.Number(0),
    default=0.5,
    metavar="P",
    show_default=True,
    help="The smallest sampled share in the calls, tree, callers, source and loops views.",
)
@click.option("--loops", is_flag=True, help="Show loops as levels.")
@click.option("--instructions", is_flag=True, help="Add hot machine code to the source view.")
@common.source_dirs_option
@common.selection_options
def command(
    source: Path,
    view: str | None,
    as_json: bool,
    style: str | None,
    resolution: str | None,
    subject: str | None,
    collapse: tuple[str, ...],
    unfolded: tuple[str, ...],
    sort: str | None,
    expressions: tuple[str, ...],
    limit: int,
    min_percent: float,
    loops: bool,
    instructions: bool,
    source_dirs: tuple[Path, ...],
    **selected: Any,
) -> None:
    """Say what to change, and where the time went. SOURCE is a recording, or TAU's profiles.

    \b
      tausample report app.tausample
      tausample report app.tausample --view tree --under solve
      tausample report app.tausample --view callers --of memcpy
      tausample report app.tausample --view flat --collapse libmpi --ranks 0
    """
    with importing.many_modules():
        from tausample.loaders.recording.streaming import Detail
        from tausample.profile import coarsen, derived, start_up
        from tausample.views import heading
        from tausample.views.request import Request

    if subject and not (view and _VIEWS[view].takes_subject):
        raise click.UsageError(f"--of goes with --view {_WITH_OF}; the other views take --under.")
    if instructions and view != "source":
        raise click.UsageError("--instructions goes with --view source.")
    if unfolded and view != "calls":
        raise click.UsageError("--unfold goes with --view calls.")
    chosen = _chosen_view(view, style, as_json)
    is_summary = chosen.name == "summary"
    loops = loops and chosen.resolution != "line"
    detail = {name: name in chosen.needs for name in Detail._fields}
    # The summary has the warnings among its lines, and a terminal need not show them twice.
    warns = as_json or not (is_summary and sys.stdout and sys.stdout.isatty())
    opened = common.streaming_selected(source, selected, loops, warns=False, **detail)
    data, whole = click.get_current_context().with_resource(opened)
    if warns:
        _say_warnings(data, with_crashes=as_json or not is_summary)  # the summary opens with them
    if chosen.is_style:
        print(*chosen.lines(Request(data=data, sort=sort)), sep="\n")
        return
    resolution = _resolution(chosen, resolution, data)
    data = coarsen.collapsed(data, collapse)
    data = coarsen.at_resolution(
        start_up.left_out(data) if chosen.hides_start_up else data, resolution
    )
    metrics = [metric.name for metric in data.metrics]
    request = Request(
        data=data,
        whole=whole,
        # mpirun gives its ranks a terminal, wherever its own output goes.
        width=None if mpi_job.own_task() else terminal_width(),
        limit=limit or None,
        has_chosen_limit=_is_given("limit"),
        unfolded=unfolded,
        derived=[derived.parse(each, metrics) for each in expressions] or [*derived.usual(metrics)],
        order=_order(sort, data),
        least_share=min_percent / 100,
        subject=subject,
        source_dirs=source_dirs,
        with_instructions=instructions,
    )
    if as_json:
        _print_json(request)
    else:
        top = [] if chosen.has_own_heading else heading.lines(request)
        print(*top, *chosen.lines(request), sep="\n")
    if is_summary and warns:
        _say_failures(request)
