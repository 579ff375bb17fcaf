"""The source view: hot functions' text, with the cost of each line."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from tausample.analysis.user_code import NO_FRAME
from tausample.catalog.groups import Group
from tausample.exporters import source_files
from tausample.exporters.names import function_name
from tausample.exporters.text.fitting import fitted
from tausample.exporters.units import milliseconds
from tausample.profile.tree import SAMPLE, UNWIND, Site
from tausample.text.printable import printable
from tausample.views import instructions
from tausample.views.request import Request

_LINES_AROUND = 3

Costs = dict[int, tuple[float, float]]  # by line: its own time, and that of its calls


def _listing(costs: Costs, text: list[str], total: float) -> Iterator[str]:
    """Yields the lines of `text` that have a cost, and a few around each."""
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
    """Returns one key for a line, whether it calls or computes, so that recursion counts once."""
    if site.kind == UNWIND and site.group == Group.PYTHON:
        return site._replace(kind=SAMPLE)
    if site.kind in (SAMPLE, UNWIND) and site.group in (Group.USER, Group.INLINED):
        return site._replace(kind=SAMPLE, group=Group.USER, guessed=False)
    return site


def _called_by_python(request: Request) -> tuple[Counter[Site], Counter[Site]]:
    """Returns the time of the libraries that the user's Python calls, by caller and by callee."""
    case, by_caller, by_callee = request.case, Counter[Site](), Counter[Site]()
    tree = case.data.tree
    if not tree.has_python:
        return by_caller, by_callee
    times = case.by_node["exclusive"] * tree.is_kind(SAMPLE) / case.rank_count
    for node in np.flatnonzero((times > 0) & (case.user_frames != NO_FRAME)).tolist():
        frame = int(case.user_frames[node])
        if frame != node and tree.sites[frame].group == Group.PYTHON:
            by_caller[_as_line(tree.sites[frame])._replace(line=0)] += times[node]
            if tree.sites[node].group != Group.PYTHON:
                by_callee[_as_line(tree.sites[node])._replace(line=0)] += times[node]
    return by_caller, by_callee


def _lines(request: Request) -> Iterator[str]:
    summary = request.summary
    functions: dict[Site, Costs] = defaultdict(dict)
    own_time: dict[Site, float] = defaultdict(float)
    for row in summary.flat(_as_line):
        if row.site.kind == SAMPLE and row.site.group in (Group.USER, Group.PYTHON):
            function = row.site._replace(line=0)
            functions[function][row.site.line] = row.exclusive, row.inclusive - row.exclusive
            own_time[function] += row.exclusive
    least = max(request.least_share * summary.total, 1)
    # A line of Python stands for the native libraries that it calls, whose source is rarely here.
    in_libraries, for_python = _called_by_python(request)
    heat = {f: own_time[f] + in_libraries[f] - for_python[f] for f in functions}
    hot = sorted((f for f in functions if heat[f] >= least), key=lambda f: -heat[f])
    for function in hot[: request.limit]:
        yield ""
        title = f"{function_name(function)}: {milliseconds(own_time[function])} ms in itself"
        if called := in_libraries[function]:
            title += f", {milliseconds(called)} ms in libraries"
        yield title
        if function.file is None:
            module = printable(function.module or "it")
            yield f"No lines: build {module} with -g, or see `tausample symbolize`."
        else:
            path = source_files.find(function.file, request.source_dirs)
            built = request.data.date_of_code(function)
            is_python = function.group == Group.PYTHON
            text, remark = source_files.text_of(function.file, path, built, is_python=is_python)
            yield from filter(None, [printable(function.file), remark])
            yield from _listing(functions[function], text, summary.total)
        if request.with_instructions:
            yield from instructions.of_function(request, function)
    if not hot:
        yield "No function has enough samples of its own; see --min-percent."
    elif request.with_instructions:
        yield ""
        yield instructions.SKID if request.data.code.pieces else instructions.NONE_KEPT


def lines(request: Request) -> Iterator[str]:
    return (fitted(line, request.width) for line in _lines(request))
