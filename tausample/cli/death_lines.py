"""What the receipt and `info` say of processes that signals ended."""

import itertools
from collections.abc import Iterator, Sequence

from tausample.loaders import deaths
from tausample.loaders.deaths import Death
from tausample.printable import counted

# In the receipt.
_MOST_GROUPS, _MOST_FRAMES = 4, 12


def _stack(death: Death, most: int | None) -> list[str]:
    """Recursion takes one line."""
    lines = []
    for text, run in itertools.groupby(map(deaths.frame_text, death.stack)):
        count = len(list(run))
        lines.append(text + f", {count:,} times" * (count > 1))
    if most and len(lines) > most + 1:
        return [*lines[:most], f"... {len(lines) - most:,} more; `tausample info` has all"]
    return lines + [f"[stack cut: {death.cut}]"] * bool(death.cut)


def lines(found: Sequence[Death], is_brief: bool) -> Iterator[tuple[str, str]]:
    """In brief, only the likely cause has a stack: the first crash, or else the first kill."""
    groups = deaths.grouped([death for death in found if not (is_brief and death.is_routine)])
    shown = groups[:_MOST_GROUPS] if is_brief else groups
    for index, group in enumerate(shown):
        first = group[0]
        yield "crash" if first.is_crash else "killed", deaths.headline(group)
        if where := deaths.whereabouts(first):
            yield "", where
        if not is_brief or (index == 0 and (first.is_crash or first.is_main)):
            yield from (("", f"  {text}") for text in _stack(first, _MOST_FRAMES * is_brief))
    if rest := sum(map(len, groups[len(shown) :])):
        yield "", f"and {counted(rest, 'more process', 'more processes')}; `tausample info` has all"
