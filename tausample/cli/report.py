"""tausample report"""

import importlib
import itertools
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tausample.cli import mpi_job, options
from tausample.cli.console import terminal_width
from tausample.printable import counted, printable

if TYPE_CHECKING:
    from tausample.exporters.text import Layout
    from tausample.profile.measurements import Measurements
    from tausample.profile.views import Summary

# Each is the function `view` of the module exporters.text_NAME.
_OF_ONE_TOPIC = ("mpi", "matrix", "io", "memory")
_VIEWS = {
    "flat": "timers, samples, waits and events, the costliest first",
    "tree": "timers from the top down, with the stacks inside each",
    "callers": "who called the hot functions, or the one that --of names",
    "source": "the hot functions' text, with each line's time",
    "time": "the split of wall time, and the hot spots, over the run",
    "kernel": "user, kernel, blocked and preempted time, by timer and rank",
    "mpi": "calls, call sites, and who waits for whom",
    "matrix": "bytes and messages between ranks",
    "io": "bytes and bandwidth by file, from a run with --io",
    "memory": "the heap's peak, allocations and leaks, from a run with --memory",
}
_LIST = "\n".join(f"  {name:<8} {purpose}" for name, purpose in _VIEWS.items())


def _heading(data: "Measurements", whole: "Measurements", summary: "Summary") -> list[str]:
    from tausample.exporters.text_split import split_line
    from tausample.profile.parts import time_covered

    threads = data.threads
    programs = threads["executable"].map(os.path.basename).value_counts().index
    if not data.has_ranks:
        who = f"sum of {counted(len(threads), 'thread')}"
    elif summary.rank_count == 1:
        who = f"rank {threads['rank'].min()}"
    else:
        kind = "ranks and launchers" if threads["launcher"].any() else "ranks"
        who = f"mean of {summary.rank_count:,} {kind}"
    span = time_covered(data)
    when = f", {span[0] / 1e9:.1f} to {span[1] / 1e9:.1f} s" if span else ""
    lines = [printable(f"{', '.join(programs[:3]) or 'No program yet'}: {who}{when}")]
    if parts := split_line(summary):
        lines.append(f"Wall time: {parts}")
    if data.sampled_on:
        lines.append(printable(f"Sampled on {data.sampled_on}"))
    left_out = []
    launchers = whole.threads[whole.threads["launcher"] & ~whole.threads.index.isin(threads.index)]
    if count := launchers["rank"].nunique():
        left_out.append(counted(count, "launcher process", "launcher processes") + " (--launchers)")
    if summary.idle_threads:
        left_out.append(f"the waiting of {counted(summary.idle_threads, 'idle thread')}")
    if seconds := round(summary.openmp_idle_time / summary.rank_count / 1e9, 2):
        left_out.append(f"{seconds} s of OpenMP workers between regions")
    return [*lines, "Left out: " + "; ".join(left_out)] if left_out else lines


def _callers(summary: "Summary", layout: "Layout", name: str | None) -> Iterator[str]:
    from tausample.exporters.text_callers import callers_view
    from tausample.profile import callers, selection

    tree, meant = summary.call_tree, None
    if name:
        meant = selection.functions_named(tree, name)
        meant |= selection.functions_named(tree, name.removesuffix("()"))
    subjects = callers.reversed_view(summary, meant, layout.limit, layout.least_share)
    if name and not subjects:
        raise selection.unknown_name(tree, "--of", name)
    return callers_view(summary, layout, subjects)


def _orders_beginning(context: click.Context, option: click.Parameter, begun: str) -> list[str]:
    from tausample.exporters.text import ORDERS

    return [order for order in ORDERS if order.startswith(begun)]


def _order(sort: str | None, data: "Measurements") -> str:
    from tausample.exporters.text import ORDERS

    known = dict(zip(ORDERS, ORDERS, strict=True))
    known |= {m.name: column for m, column in zip(data.metrics, data.metric_columns, strict=True)}
    if sort and sort not in known:
        raise click.BadParameter(f"'{sort}' is none of {', '.join(known)}.", param_hint="'--sort'")
    return known.get(sort or data.sampled_on or "", "exclusive")


@click.command("report", epilog=f"\b\nViews:\n{_LIST}")
@options.source_argument
@click.option(
    "--view",
    type=click.Choice(list(_VIEWS)),
    default="flat",
    metavar="VIEW",
    show_default=True,
    help="One of those below.",
)
@click.option(
    "--style",
    type=click.Choice(["pprof"]),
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
    "--sort",
    metavar="ORDER",
    shell_complete=_orders_beginning,
    help="The flat view's order: exclusive, a metric, inclusive or calls. The last two add "
    "callers.  [default: exclusive]",
)
@click.option(
    *("--derive", "expressions"),
    multiple=True,
    metavar="EXPRESSION",
    help="Add a column, such as 'IPC=instructions/cycles'. Repeats.",
)
@click.option(
    *("-n", "--limit"),
    type=options.Count(),
    default=30,
    show_default=True,
    metavar="N",
    help="Rows in a flat table, or functions in the callers and source views; 0 for all.",
)
@click.option(
    "--min-percent",
    type=options.Number(0),
    default=0.5,
    metavar="P",
    show_default=True,
    help="The smallest sampled share in the tree, callers and source views.",
)
@click.option("--loops", is_flag=True, help="Show loops as levels.")
@options.source_dirs_option
@options.selection_options
def command(
    source: Path,
    view: str,
    style: str | None,
    resolution: str | None,
    subject: str | None,
    collapse: tuple[str, ...],
    sort: str | None,
    expressions: tuple[str, ...],
    limit: int,
    min_percent: float,
    loops: bool,
    source_dirs: tuple[Path, ...],
    **selected: Any,
) -> None:
    """Show where the time went. SOURCE is a recording, or TAU's profiles.

    \b
      tausample report app.tausample --view tree --under solve
      tausample report app.tausample --view callers --of memcpy
      tausample report app.tausample --collapse libmpi --ranks 0 --from 10
    """
    from tausample.exporters import text, text_pprof, text_split
    from tausample.exporters.source import source_view
    from tausample.exporters.text_events import events_table
    from tausample.profile import coarsen, derived, parts, views

    if subject and view != "callers":
        raise click.UsageError("--of goes with --view callers; the other views take --under.")
    loops = loops and view != "source"
    detail = {"events": True, "metadata": True} if style else {"slices": view == "time"}
    opened = options.streaming_selected(source, selected, loops, **detail)
    data, whole = click.get_current_context().with_resource(opened)
    if style:
        print(*text_pprof.lines(parts.gathered(data, by_thread=True), sort), sep="\n")
        return
    if view in ("flat", "tree"):
        resolution = resolution or data.presentation.get("resolution")
    resolution = "line" if view == "source" else resolution or "line"
    data = coarsen.at_resolution(coarsen.collapsed(data, collapse), resolution)
    summary = views.Summary(data)
    metrics = [metric.name for metric in data.metrics]
    columns = [derived.parse(each, metrics) for each in expressions] or [*derived.usual(metrics)]
    # mpirun gives its ranks a terminal, wherever its own output goes.
    layout = text.Layout(
        None if mpi_job.own_task() else terminal_width(),
        limit or None,
        _order(sort, data),
        min_percent / 100,
        columns,
    )
    heading = _heading(data, whole, summary)
    if width := layout.width:
        wrapped = (textwrap.wrap(line, width, subsequent_indent="  ") for line in heading)
        heading = [text.fitted(line, width) for lines in wrapped for line in lines]
    if view == "source":
        body = source_view(summary, layout, source_dirs, whole.built)
    elif view == "callers":
        body = _callers(summary, layout, subject)
    elif view == "time":
        body = text_split.time_view(summary, layout)
    elif view == "kernel":
        body = text_split.kernel_view(summary, layout)
    elif view in _OF_ONE_TOPIC:
        body = importlib.import_module(f"tausample.exporters.text_{view}").view(summary, layout)
    elif view == "tree":
        body = text.tree_view(summary, layout)
    else:
        body = itertools.chain(text.flat_view(summary, layout), events_table(data, layout))
    print(*heading, *body, sep="\n")
