"""The options that several commands share."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tausample.cli.console import Console
from tausample.errors import TausampleError
from tausample.ranges import Ranges
from tausample.sampler.options import DEFAULT_FREQUENCY, Options

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

F = TypeVar("F", bound=Callable[..., Any])


class Number(click.FloatRange):
    """click's range lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number

    def _describe_range(self) -> str:
        return "more than 0" if self.min_open else f"{self.min:g} or more"


def _ranges(context: click.Context, option: click.Parameter, text: str | None) -> Ranges | None:
    try:
        return None if text is None else Ranges(text)
    except TausampleError as error:
        raise click.BadParameter(str(error), context, option) from error


def _together(decorators: Sequence[Callable[[F], F]]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def recording_options(function: F) -> F:
    return _together(
        [
            click.option(
                *("-o", "--output"),
                type=click.Path(path_type=Path, readable=False),
                metavar="DIR",
                help="The recording, a new directory.  [default: PROGRAM.tausample]",
            ),
            click.option("--ebs/--no-ebs", default=True, help="Sample stacks.  [default: on]"),
            click.option(
                *("-F", "--frequency"),
                type=Number(0, min_open=True),
                metavar="HZ",
                help=f"Samples for each CPU second.  [default: {DEFAULT_FREQUENCY}]",
            ),
            click.option(
                "--ebs-period",
                type=Number(0, min_open=True),
                metavar="N",
                help="Microseconds between samples, in place of -F.",
            ),
            click.option(
                *("--probe", "probes"),
                multiple=True,
                metavar="[MODULE:]GLOB",
                help="Time these functions exactly. Repeats.",
            ),
            click.option("--rank-env", metavar="VAR", help="The variable that holds the rank."),
            click.option(
                "--backend",
                type=click.Choice(["auto", "bpf", "perf"]),
                default="auto",
                help="An explicit backend fails rather than falls back.  [default: auto]",
            ),
        ]
    )(function)


def to_options(given: dict[str, Any]) -> Options:
    if given["frequency"] and given["ebs_period"]:
        raise click.UsageError("-F and --ebs-period both set the rate; give one.")
    if not given["ebs"] and not given["probes"]:
        raise click.UsageError("With --no-ebs and no --probe there is nothing to record.")
    microseconds = given["ebs_period"] or 1e6 / (given["frequency"] or DEFAULT_FREQUENCY)
    period = max(int(min(microseconds, 1e12) * 1e3), 1) if given["ebs"] else None
    return Options(given["output"], period, given["probes"], given["backend"], given["rank_env"])


def selection_options(function: F) -> F:
    seconds: dict[str, Any] = {"type": Number(0), "metavar": "SECONDS"}
    return _together(
        [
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


def load_selected(
    source: Path, given: dict[str, Any], with_loops: bool = False
) -> tuple["Measurements", "Measurements"]:
    """The selection, and the whole that it is taken from."""
    from tausample.loaders.recording import read_measurements
    from tausample.profile import selection

    whole = read_measurements(source, with_loops)
    chosen = selection.apply(whole, selection.Selection(**given))
    for warning in chosen.warnings:
        Console().say(f"warning: {warning}")
    return chosen, whole


source_argument = click.argument("source", type=click.Path(path_type=Path, readable=False))
