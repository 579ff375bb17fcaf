"""The source files that the page shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tausample.analysis.python import own_files
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.exporters import source_files
from tausample.profile.measurements import Measurements
from tausample.profile.tree import TIMER, Site
from tausample.text.printable import printable

_MOST_CHARACTERS = 8_000_000
_MOST_IN_A_FILE = 400_000
# Of the time, for the text of a Python library's file to be kept. Imports alone touch hundreds.
_LEAST_OF_LIBRARY = 0.005
_LINES_AROUND = 20
_LONGEST_LINE = 1000


def _shown(line: str) -> str:
    text = printable(line.expandtabs(4)[:_LONGEST_LINE])
    return f"{text}…" if len(line) > _LONGEST_LINE else text


def _near(lines: list[str], costly: set[int]) -> list[str | None]:
    """Returns the lines, with None for each that is far from all the `costly` line numbers."""
    steps = range(-_LINES_AROUND, _LINES_AROUND + 1)
    near = {line + step for line in costly for step in steps}
    return [text if number in near else None for number, text in enumerate(lines, 1)]


def described(
    data: Measurements, numbers: Array, linked: Iterable[Site], directories: Sequence[Path] | None
) -> tuple[dict[str, dict[str, Any]], list[Path]]:
    """Returns the files by path, and the paths that text was read from.

    The files of the `linked` sites come first, so that they find room, and then the costliest.
    With None for `directories`, no file is read.
    """
    times = np.bincount(data.rows["node"], data.rows["exclusive"], len(data.tree)).tolist()
    used = [(data.tree.sites[node], times[node]) for node in np.flatnonzero(numbers >= 0).tolist()]
    linked = [site for site in linked if site.line]
    costs: Counter[str] = Counter()
    costly, built = defaultdict(set), {}
    for site, time in [*((site, 0) for site in linked), *used]:
        if site.file and site.line:
            costs[site.file] += int(time)
            costly[site.file].add(site.line)
            built[site.file] = data.date_of_code(site)
    linked_files = {site.file for site in linked}
    python = {site.file for site, _ in used if site.group == Group.PYTHON}
    least = _LEAST_OF_LIBRARY * sum(time for site, time in used if site.kind != TIMER)
    minor = {f for f in python - own_files.of_tree(data.tree) if costs[f or ""] < least}
    minor -= linked_files
    files, read, room = {}, [], _MOST_CHARACTERS
    for file in sorted(costs, key=lambda file: (file not in linked_files, -costs[file])):
        lines: Sequence[str | None] = []
        if directories is None:
            remark = "The text was left out with --no-source."
        elif room <= 0 or file in minor:
            remark = "The text was left out, to keep this page small."
        else:
            path = source_files.find(file, directories)
            text, remark = source_files.text_of(file, path, built[file], is_python=file in python)
            if path and text:
                read.append(path)
            lines = text = list(map(_shown, text))
            if sum(map(len, text)) + len(text) > _MOST_IN_A_FILE:
                lines = _near(text, costly[file])
                remark += " It is long, so only the text near lines with a cost is here."
            room -= sum(len(line or "") + 1 for line in lines)
        files[file] = {"path": printable(file), "lines": lines, "remark": remark.strip()}
    return files, read
