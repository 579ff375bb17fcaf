"""The source files that the page shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tausample.exporters import source
from tausample.printable import printable
from tausample.profile.measurements import Measurements
from tausample.tables import Array

_MOST_CHARACTERS = 8_000_000
_MOST_IN_A_FILE = 400_000
_LINES_AROUND = 20
_LONGEST_LINE = 1000


def _near(lines: list[str], costly: set[int]) -> list[str | None]:
    steps = range(-_LINES_AROUND, _LINES_AROUND + 1)
    near = {line + step for line in costly for step in steps}
    return [text if number in near else None for number, text in enumerate(lines, 1)]


def described(
    data: Measurements, numbers: Array, directories: Sequence[Path] | None
) -> dict[str, dict[str, Any]]:
    """By path, the costliest first. With None for `directories`, no file is read."""
    times = np.bincount(data.rows["node"], data.rows["exclusive"], len(data.tree)).tolist()
    costs: Counter[str] = Counter()
    costly, built = defaultdict(set), {}
    for node in np.flatnonzero(numbers >= 0).tolist():
        if (site := data.tree.sites[node]).file and site.line:
            costs[site.file] += int(times[node])
            costly[site.file].add(site.line)
            built[site.file] = data.built.get(site.module or "", math.inf)
    files, room = {}, _MOST_CHARACTERS
    for file, _ in costs.most_common():
        lines: Sequence[str | None] = []
        if directories is None:
            remark = "The text was left out with --no-source."
        elif room <= 0:
            remark = "The text was left out, to keep this page small."
        else:
            text, remark = source.text_of(file, directories, built[file])
            lines = text = [
                printable(line.expandtabs(4)[:_LONGEST_LINE]) + "…" * (len(line) > _LONGEST_LINE)
                for line in text
            ]
            if sum(map(len, text)) + len(text) > _MOST_IN_A_FILE:
                lines = _near(text, costly[file])
                remark += " It is long, so only the text near lines with a cost is here."
            room -= sum(len(line or "") + 1 for line in lines)
        files[file] = {"path": printable(file), "lines": lines, "remark": remark.strip()}
    return files
