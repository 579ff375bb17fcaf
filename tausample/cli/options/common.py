"""The options that several commands share."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from tausample.cli.output.console import Console
from tausample.errors import TausampleError
from tausample.text.ranges import Ranges

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

F = TypeVar("F", bound=Callable[..., Any])


class Number(click.types.FloatParamType):
    """A finite number with a lower bound.

    click's own range lets NaN through, and clutters the help with its bounds.
    """

    name = "number"

    def __init__(self, least: float, min_open: bool = False) -> None:
        self._least, self._is_open = least, min_open

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a number.", param, ctx)
        if self._is_open and number <= self._least:
            self.fail(f"give more than {self._least:g}.", param, ctx)
        if number < self._least:
            self.fail(f"give {self._least:g} or more.", param, ctx)
        return number


class Count(click.types.IntParamType):
    """A whole number that is not negative."""

    def convert(self, value: Any, param: Any, ctx: Any) -> int:
        count: int = super().convert(value, param, ctx)
        if count < 0:
            self.fail("give 0 or more.", param, ctx)
        return count


def _ranges(context: click.Context, option: click.Parameter, text: str | None) -> Ranges | None:
    try:
        return None if text is None else Ranges(text)
    except TausampleError as error:
        raise click.BadParameter(str(error), context, option) from error


def together(decorators: Sequence[Callable[[F], F]]) -> Callable[[F], F]:
    """Returns one decorator that applies all of these, as if they were written in this order."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def selection_options(function: F) -> F:
    """Adds the options of `Selection` to a command, which gets them by that class's names."""
    seconds: dict[str, Any] = {"type": Number(0), "metavar": "SECONDS"}
    return together(
        [
            click.option(
                "--world", type=Count(), metavar="N", help="One MPI world; the first to start is 0."
            ),
            click.option("--ranks", callback=_ranges, metavar="LIST", help="Ranks, such as 0-3,7."),
            click.option(
                "--threads", callback=_ranges, metavar="LIST", help="Threads; the main one is 0."
            ),
            click.option("--under", metavar="NAME", help="Only inside this timer or function."),
            click.option("--from", "start", help="Only after this time.", **seconds),
            click.option("--to", "end", help="Only before this time.", **seconds),
            click.option("--launchers", is_flag=True, help="Include mpirun and its like."),
        ]
    )(function)


def _selected(whole: "Measurements", given: dict[str, Any], warns: bool = True) -> "Measurements":
    """Applies the selection's options, and prints the warnings if it `warns`."""
    from tausample.profile import selection

    chosen = selection.apply(whole, selection.Selection(**given))
    for warning in chosen.warnings if warns else ():
        Console().say(f"warning: {warning}")
    return chosen


def load_selected(
    source: Path, given: dict[str, Any], with_loops: bool = False
) -> tuple["Measurements", "Measurements"]:
    """Returns the selection, and the whole profile that it is taken from.

    In an MPI job only the first rank returns; the others help to read, and then exit.
    """
    from tausample.cli import mpi_job

    with mpi_job.worker_pool() as pool:
        from tausample.loaders.sources import read_measurements

        whole = read_measurements(source, with_loops, pool)
    return _selected(whole, given), whole


@contextlib.contextmanager
def streaming_selected(
    source: Path,
    given: dict[str, Any],
    with_loops: bool = False,
    warns: bool = True,
    **detail: bool,
) -> Iterator[tuple["Measurements", "Measurements"]]:
    """As `load_selected`, in bounded memory, for code that reaches rows through `profile.parts`."""
    from tausample.cli import mpi_job

    with mpi_job.worker_pool() as pool:
        from tausample.loaders import sources
        from tausample.loaders.recording import streaming
        from tausample.profile.selection import Selection

        wanted = Selection(**given), streaming.Detail(**detail)
        with sources.streamed(source, pool, *wanted, with_loops) as whole:
            yield _selected(whole, given, warns), whole


def load_totals(
    source: Path, given: dict[str, Any], needs: Literal["nodes", "threads", "metadata"]
) -> "Measurements":
    """Returns the selection for an output with no time axis, so rows may be summed over time.

    If it `needs` only "nodes", they may be summed over the threads too. Only with "metadata" does
    it have that table, and events whose sums are the same to the last bit as those of
    `load_selected`.
    """
    from tausample.profile import parts

    is_all = needs == "metadata"
    with streaming_selected(source, given, events=is_all, metadata=is_all) as (chosen, _):
        return parts.gathered(chosen, by_thread=needs != "nodes")


source_argument = click.argument("source", type=click.Path(path_type=Path, readable=False))
source_dirs_option = click.option(
    "--source-dir",
    "source_dirs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    metavar="DIR",
    help="Where to look for source files that have moved. Repeats.",
)
