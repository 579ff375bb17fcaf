"""Words the processes that signals ended, for the run summary and `info`."""

import itertools
from collections.abc import Iterator, Sequence

from tausample.cli.output.labelled_lines import Line
from tausample.loaders.summary import fatal_signals
from tausample.loaders.summary.fatal_signals import KilledProcess
from tausample.text.printable import counted

# In the run summary.
_MOST_GROUPS, _MOST_FRAMES = 4, 12


def _stack(killed: KilledProcess, is_brief: bool) -> list[str]:
    """Returns the lines of a stack, innermost first. Recursion takes one line."""
    lines = []
    for text, run in itertools.groupby(map(fatal_signals.frame_text, killed.stack)):
        count = len(list(run))
        lines.append(f"{text}, {count:,} times" if count > 1 else text)
    if is_brief and len(lines) > _MOST_FRAMES + 1:
        rest = len(lines) - _MOST_FRAMES
        return [*lines[:_MOST_FRAMES], f"... {rest:,} more; `tausample info` has all"]
    if killed.cut:
        lines.append(f"[stack cut: {killed.cut}]")
    return lines


def lines(found: Sequence[KilledProcess], is_brief: bool) -> Iterator[Line]:
    """Yields the lines on each group of processes that ended alike.

    In brief, routine ends are left out, and only the likely cause has a stack: the first crash, or
    else the first kill.
    """
    if not is_brief and (count := sum(each.is_stopped_worker for each in found)):
        workers = counted(count, "process", "processes")
        yield "workers", f"the program stopped {workers} of its own, as a pool does at its end"
    groups = fatal_signals.grouped(
        [each for each in found if not (each.is_routine if is_brief else each.is_stopped_worker)]
    )
    shown = groups[:_MOST_GROUPS] if is_brief else groups
    for index, group in enumerate(shown):
        first = group[0]
        yield "crash" if first.is_crash else "killed", fatal_signals.headline(group)
        if where := fatal_signals.whereabouts(first):
            yield "", where
        if not is_brief or (index == 0 and (first.is_crash or first.is_main)):
            yield from (("", f"  {text}") for text in _stack(first, is_brief))
    if rest := sum(map(len, groups[len(shown) :])):
        yield "", f"and {counted(rest, 'more process', 'more processes')}; `tausample info` has all"
