"""`tausample compare`: two versions of a program, or a scaling study."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tausample.cli.options import common
from tausample.cli.output.console import Console, terminal_width
from tausample.errors import TausampleError
from tausample.exporters import files

if TYPE_CHECKING:
    from tausample.analysis.comparing.run import Run
    from tausample.exporters.sections import Section

_SIDES = ("--baseline", "--candidate")
_SOURCE = click.Path(path_type=Path, readable=False)
_TOO_SLOW = 1  # the exit status


class _Compare(click.Command):
    """A command whose --baseline and --candidate take all the words up to the next option.

    That is how a shell's glob gives them, while click would take only the first.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_with_repeated_flags(args)))


def _with_repeated_flags(words: list[str]) -> Iterator[str]:
    """Turns `--baseline a b` into `--baseline a --baseline b`."""
    flag = None
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith("-"):
            flag = next((side for side in _SIDES if word.partition("=")[0] == side), None)
        elif flag and previous != flag:
            yield flag
        yield word


def _runs(sources: Sequence[Path], selected: dict[str, Any], metric: str) -> list["Run"]:
    from tausample.analysis.comparing.run import run_of
    from tausample.loaders.sources import read_measurements
    from tausample.profile import selection

    runs = []
    for source in sources:
        whole = read_measurements(source)
        try:
            data = selection.apply(whole, selection.Selection(**selected))
        except TausampleError as error:
            raise TausampleError(f"{source}: {error.cause}", error.cure) from error
        for warning in data.warnings:
            Console().say(f"warning: {source}: {warning}")
        runs.append(run_of(data, str(source), metric))
        for code, failure in runs[-1].diagnosis.failures.items():
            Console().say(f"warning: {source}: the search for {code} broke down: {failure!r}")
    return runs


def _scope(selected: dict[str, Any]) -> str:
    from tausample.profile.selection import Selection

    return Selection(**selected).description


def _print(sections: Iterable["Section"]) -> None:
    from tausample.exporters.text.sections import lines

    print(*lines(sections, terminal_width()), sep="\n", flush=True)


def _versions(
    sides: list[list["Run"]], metric: str, fail_over: float | None, limit: int | None, scope: str
) -> int:
    """Prints the comparison of the baseline with the candidate, and returns the exit status."""
    from tausample.analysis.comparing import versions
    from tausample.exporters.text import compare

    comparison = versions.Comparison(sides[0], sides[1], metric)
    names = [[run.name for run in side] for side in sides]
    is_brief = bool(terminal_width())
    _print(
        compare.of_versions(comparison, names, metric, scope=scope, limit=limit, is_brief=is_brief)
    )
    if fail_over is None or round(comparison.percent, 9) <= fail_over:
        return 0
    growth = f"{'time' if metric == 'TIME' else metric} grew by {comparison.percent:.2f}%"
    is_noise = comparison.rows["verdict"][0] == versions.WITHIN_NOISE
    doubt = ", though within the noise" if is_noise else ""
    Console().say(f"{growth}, which is over --fail-over {fail_over:g}{doubt}.")
    return _TOO_SLOW


def _study(
    runs: list["Run"], weak: bool, output: Path | None, limit: int | None, scope: str
) -> None:
    """Prints a scaling study, and writes its charts to `output`."""
    from tausample.analysis.comparing.scaling import ScalingStudy
    from tausample.exporters import scaling_page
    from tausample.exporters.text import compare

    study = ScalingStudy(runs, weak)
    if study.runs["workers"].nunique() == 1:
        Console().say(
            "warning: All these runs have the same size. "
            "If they are repeats, give them as --baseline and --candidate."
        )
    if output:
        scaling_page.export(study, compare.study_title(weak, scope), output)
    if str(output) != "-":
        _print(
            compare.of_study(study, weak, scope=scope, limit=limit, is_brief=bool(terminal_width()))
        )
    if output and str(output) != "-":
        Console().say(f"wrote {output}")


def _check_repeats(side: Sequence[Path]) -> None:
    if len({path.resolve() for path in side}) < len(side):
        raise click.UsageError("A run is given twice, which would hide the noise between runs.")


@click.command("compare", cls=_Compare)
@click.argument("sources", nargs=-1, type=_SOURCE, metavar="[SOURCE SOURCE...]")
@click.option("--baseline", multiple=True, type=_SOURCE, metavar="SOURCE...", help="Runs before.")
@click.option("--candidate", multiple=True, type=_SOURCE, metavar="SOURCE...", help="Runs after.")
@click.option(
    "--fail-over",
    type=common.Number(0),
    metavar="PERCENT",
    help="Exit with 1 if the selection's time grew by more.",
)
@click.option("--metric", default="TIME", metavar="NAME", help="Compare a counter, and not time.")
@click.option(
    "--scaling",
    type=click.Choice(["strong", "weak"]),
    help="Make a scaling study; weak if the work grows with the ranks. "
    " [default: strong, for three runs or more]",
)
@click.option(
    "-o",
    "--output",
    type=_SOURCE,
    metavar="FILE.html",
    help="Write a scaling study's charts too.",
)
@click.option(
    "-n",
    "--limit",
    type=common.Count(),
    default=20,
    show_default=True,
    metavar="N",
    help="Rows in a table; 0 for all.",
)
@common.selection_options
def command(
    sources: tuple[Path, ...],
    baseline: tuple[Path, ...],
    candidate: tuple[Path, ...],
    fail_over: float | None,
    metric: str,
    scaling: str | None,
    output: Path | None,
    limit: int,
    **selected: Any,
) -> int:
    """Show what got slower or faster, or how a program scales.

    \b
      tausample compare before.tausample after.tausample
      tausample compare --baseline old-* --candidate new-* --under solve --fail-over 5
      tausample compare ranks-1 ranks-2 ranks-4 ranks-8 -o scaling.html
    """
    has_sides = bool(baseline or candidate)
    if (sources or not (baseline and candidate)) if has_sides else len(sources) < 2:
        raise click.UsageError("Give two runs or more, or else both --baseline and --candidate.")
    if has_sides and (scaling or output):
        raise click.UsageError("--scaling and -o make a scaling study, which has no --baseline.")
    is_study = bool(scaling or output or len(sources) > 2)
    if is_study and (fail_over is not None or metric != "TIME"):
        raise click.UsageError(
            "--fail-over and --metric go with two runs, or with --baseline and --candidate, "
            "and not with a scaling study."
        )
    if output:
        files.spare_measurements(output)

    scope = _scope(selected)
    if is_study:
        _study(_runs(sources, selected, metric), scaling == "weak", output, limit or None, scope)
        return 0
    sides = [baseline or sources[:1], candidate or sources[1:]]
    for side in sides:
        _check_repeats(side)
    runs = [_runs(side, selected, metric) for side in sides]
    return _versions(runs, metric, fail_over, limit or None, scope)
