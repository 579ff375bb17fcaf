"""The callers view: each hot function, then the timers that it ran under and its callers.

Both lists run from the inside out.
"""

from collections.abc import Iterator

from tausample.analysis import callers
from tausample.exporters.sections import Section
from tausample.profile import selection
from tausample.profile.tree import TIMER
from tausample.views.request import Request
from tausample.views.site_tables import Indented, paths_table, with_guides


def _subjects(request: Request) -> list[callers.Reversed]:
    """Returns the hottest functions, or those that --of names."""
    tree, name, meant = request.summary.call_tree, request.subject, None
    if name:
        meant = selection.functions_named(tree, name)
        meant |= selection.functions_named(tree, name.removesuffix("()"))
    subjects = callers.reversed_view(request.summary, meant, request.limit, request.least_share)
    if name and not subjects:
        raise selection.unknown_name(tree, "--of", name)
    return subjects


def sections(request: Request) -> Iterator[Section]:
    rows: list[Indented] = []
    for subject in _subjects(request):
        rows.append(("", subject.row))
        # Where a function ran under no timer but the whole program's, that says nothing.
        if subject.row.site.kind == TIMER or len(subject.timers) > 1:
            rows += [(f"  under {guide}", row) for guide, row in with_guides(subject.timers)]
        rows += [(f"  from  {guide}", row) for guide, row in with_guides(subject.callers)]
    return paths_table(request, rows)
