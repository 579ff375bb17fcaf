"""The source view: hot functions' text, with the cost of each line."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tausample.exporters.names import function_name
from tausample.exporters.text import Layout, fitted, milliseconds
from tausample.printable import printable
from tausample.profile.tree import SAMPLE, UNWIND, Site
from tausample.profile.views import Summary

_LINES_AROUND = 3
_LARGEST_FILE = 64 << 20

Costs = dict[int, tuple[float, float]]  # by line: its own time, and that of its calls


def _find(file: str, directories: Sequence[Path]) -> Path | None:
    """In a directory of the user's, the longest tail of the path that is there."""
    parts = Path(file).parts[os.path.isabs(file) :]
    moved = [Path(folder, *parts[at:]) for at in range(len(parts)) for folder in directories]
    found = (path for path in [*moved, Path(file)] if os.path.isfile(path))
    return next((path for path in found if path.stat().st_size <= _LARGEST_FILE), None)


def _lines_of(path: Path) -> list[str]:
    """Counted as compilers count them: a form feed ends no line."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.split(r"\r\n|\n|\r", text.rstrip("\r\n"))


def text_of(file: str, directories: Sequence[Path], built: float) -> tuple[list[str], str]:
    """The file's lines, and what to say about them."""
    path = _find(file, directories)
    try:
        if path is None:
            return [], "The source is not here; --source-dir says where it is."
        is_newer = path == Path(file) and path.stat().st_mtime > built
        return _lines_of(path), "It is newer than the binary; lines may be off." * is_newer
    except OSError as error:
        return [], f"The source cannot be read: {error.strerror}."


def _listing(costs: Costs, text: list[str], total: float) -> Iterator[str]:
    yield f"{'%Time':>6} {'Self ms':>9} {'Calls ms':>9} {'Line':>6}"
    near = {
        line + step for line in costs if line for step in range(-_LINES_AROUND, _LINES_AROUND + 1)
    }
    shown = sorted({line for line in near if 0 < line <= len(text)} | costs.keys())
    for previous, line in zip([shown[0] - 1, *shown], shown, strict=False):
        if text and line > previous + 1:
            yield f"{'...':>33}"
        own, calls = costs.get(line, (0, 0))
        share = f"{100 * (own + calls) / total:.1f}" if own + calls and total else ""
        times = " ".join(f"{milliseconds(time) if time else '':>9}" for time in (own, calls))
        source = text[line - 1].expandtabs() if 0 < line <= len(text) else ""
        yield f"{share:>6} {times} {line or '?':>6}  {printable(source)}".rstrip()


def _as_line(site: Site) -> Site:
    """One key for a line whether it calls or computes, so that recursion counts once."""
    if site.kind in (SAMPLE, UNWIND) and site.group in ("user", "inlined"):
        return site._replace(kind=SAMPLE, group="user", guessed=False)
    return site


def source_view(
    summary: Summary, layout: Layout, directories: Sequence[Path], built: Mapping[str, float]
) -> Iterator[str]:
    functions: dict[Site, Costs] = defaultdict(dict)
    own_time: dict[Site, float] = defaultdict(float)
    for row in summary.flat(_as_line):
        if row.site.kind == SAMPLE and row.site.group == "user":
            function = row.site._replace(line=0)
            functions[function][row.site.line] = row.exclusive, row.inclusive - row.exclusive
            own_time[function] += row.exclusive
    least = max(layout.least_share * summary.total, 1)
    hot = sorted((f for f in functions if own_time[f] >= least), key=lambda f: -own_time[f])
    for function in hot[: layout.limit]:
        lines = ["", f"{function_name(function)}: {milliseconds(own_time[function])} ms in itself"]
        if function.file is None:
            module = printable(function.module or "it")
            lines.append(f"No lines: build {module} with -g, or see `tausample symbolize`.")
        else:
            text, remark = text_of(
                function.file, directories, built.get(function.module or "", math.inf)
            )
            lines += filter(None, [printable(function.file), remark])
            lines += _listing(functions[function], text, summary.total)
        yield from (fitted(line, layout.width) for line in lines)
    if not hot:
        yield "No function has enough samples of its own; see --min-percent."
