"""The summary: what to change, where the time went, and how far to trust that, on one screen."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from tausample.analysis.overview.overview import Overview
from tausample.catalog.caveats import CRASH_CODES
from tausample.exporters.summary import python_words, words
from tausample.exporters.text.fitting import fitted
from tausample.text.printable import counted, printable
from tausample.views import heading
from tausample.views.request import Request

MOST_LINES = 40
_WIDEST = 100  # prose is hard to read in longer lines


class _Room(NamedTuple):
    """How many items of each kind are shown. None stands for all."""

    whole_findings: int | None  # with their evidence and advice
    findings: int | None
    functions: int | None
    doubts: int | None


# The summary takes the first of these with which it fits.
_ROOMS = [
    _Room(whole_findings=5, findings=8, functions=8, doubts=6),
    _Room(whole_findings=3, findings=6, functions=5, doubts=4),
    _Room(whole_findings=2, findings=5, functions=5, doubts=3),
    _Room(whole_findings=2, findings=4, functions=3, doubts=2),
    _Room(whole_findings=1, findings=4, functions=3, doubts=2),
    _Room(whole_findings=1, findings=2, functions=2, doubts=1),
    _Room(whole_findings=0, findings=1, functions=1, doubts=0),
]
# Each line of a script's top level takes a row among the functions, so those are cut last.
_ROOMS_WITH_PYTHON = [
    *(room._replace(functions=max(room.functions or 0, 6)) for room in _ROOMS[:-1]),
    *_ROOMS[-2:],
]


def _wrapped(text: str, width: int, first: str = "", rest: str = "  ") -> list[str]:
    """Breaks a text at spaces only, so that options, paths and names stay whole."""
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _findings(overview: Overview, room: _Room, width: int) -> Iterator[str]:
    if not overview.findings:
        yield from _wrapped(f"Findings: {words.no_findings(overview)}.", width)
        return
    yield "Findings, with the time that a cure could save"
    shown = overview.findings[: room.findings]
    for index, finding in enumerate(shown):
        text = f"{words.gain(finding, overview)}  {words.subject(finding, overview.rank_count)}"
        yield from _wrapped(text, width, f"{index + 1:3}. ", " " * 5)
        if room.whole_findings is None or index < room.whole_findings:
            yield from _wrapped(f"{finding.message} {finding.evidence}", width, " " * 5, " " * 5)
            yield from _wrapped(finding.advice, width, "     Advice: ", " " * 5)
    if left_out := len(overview.findings) - len(shown):
        yield f"     and {left_out:,} more"


def _time(overview: Overview) -> Iterator[str]:
    if not (parts := words.parts(overview)):
        return
    yield "Where the time went"
    size = max(len(part.name) for part in parts)
    for name, share, remark in parts:
        yield f"{share:8.1%}  {name:<{size}}  {remark}".rstrip()


def _python(overview: Overview, width: int) -> Iterator[str]:
    if not (parts := python_words.parts(overview)):
        return
    yield "; ".join(filter(None, python_words.title(overview)))
    times = [words.seconds(part.seconds) for part in parts]
    for part, time in zip(parts, times, strict=True):
        front = f"{part.share:8.1%}  {time:>{max(map(len, times))}}  {part.name:<7}  "
        yield (front + part.remark(width - len(front))).rstrip()


def _efficiency(overview: Overview, width: int) -> Iterator[str]:
    if not (efficiency := overview.efficiency) or not words.is_parallel(efficiency):
        return
    yield from _wrapped(
        f"Parallel efficiency (useful work), {words.efficiency_span(efficiency)}", width
    )
    for name, factors in words.efficiencies(efficiency):
        gloss = " (barriers and overhead)" if name == "OpenMP" else ""
        yield f"  {name:>6}  {words.factors(factors)}{gloss}"


def _hot_functions(overview: Overview, room: _Room) -> Iterator[str]:
    if not overview.hot_functions:
        return
    counter = overview.sampled_on
    title = "Hottest functions, with the libraries that they call"
    if counter:
        yield printable(f"{title}, by samples of {counter}")
    else:
        yield f"{title}, by {'CPU' if overview.figures.samples else 'wall'} time"
    shown = overview.hot_functions[: room.functions]
    times = ["" if counter else f"{words.seconds(hot.seconds)}  " for hot in shown]
    for hot, time in zip(shown, times, strict=True):
        yield f"{hot.share:8.1%}  {time:>{max(map(len, times))}}{words.hot_function(hot)}"


def _doubts(overview: Overview, room: _Room, width: int) -> Iterator[str]:
    if not (doubts := [each for each in overview.doubts if each.code not in CRASH_CODES]):
        return
    yield "Read it with care"
    shown = doubts[: room.doubts]
    for doubt in shown:
        yield from _wrapped(doubt.text, width, "  - ", "    ")
    if left_out := len(doubts) - len(shown):
        yield f"  - {counted(left_out, 'reason')} left out; --view summary -n 0 shows all."


def _lines(request: Request, top: list[str], room: _Room) -> list[str]:
    overview, width = request.overview, min(request.width or _WIDEST, _WIDEST)
    crashes = (each.text for each in overview.doubts if each.code in CRASH_CODES)
    blocks = [
        [line for each in crashes for line in _wrapped(each, width)],
        [line for each in top for line in _wrapped(each, width)],
        list(_findings(overview, room, width)),
        list(_time(overview)),
        list(_python(overview, width)),
        list(_efficiency(overview, width)),
        list(_hot_functions(overview, room)),
        list(_doubts(overview, room, width)),
        _wrapped("More: --view flat, tree, source and others; see report --help.", width),
    ]
    joined = [line for block in blocks if block for line in ("", *block)][1:]
    return [fitted(line, request.width) for line in joined]


def lines(request: Request) -> list[str]:
    """Returns the summary with its own heading. Only a limit that was given lets it grow."""
    top = heading.of_summary(request)
    if request.has_chosen_limit:
        limit = request.limit
        return _lines(request, top, _Room(limit, limit, functions=limit, doubts=limit))
    rooms = _ROOMS_WITH_PYTHON if request.overview.python else _ROOMS
    attempts = [_lines(request, top, room) for room in rooms]
    return next((each for each in attempts if len(each) <= MOST_LINES), attempts[-1][:MOST_LINES])
