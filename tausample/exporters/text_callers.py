"""The callers view as text."""

from collections.abc import Iterator, Sequence

from tausample.exporters.text import Layout, paths_table, with_guides
from tausample.profile.callers import Reversed
from tausample.profile.tree import TIMER
from tausample.profile.views import Summary


def callers_view(summary: Summary, layout: Layout, subjects: Sequence[Reversed]) -> Iterator[str]:
    """Beneath each function come its timers and then its callers, both from the inside out."""
    rows = []
    for subject in subjects:
        rows.append(("", subject.row))
        has_timers = subject.row.site.kind == TIMER or len(subject.timers) > 1
        for word, paths in (("under", subject.timers * has_timers), ("from", subject.callers)):
            rows += [(f"  {word:<6}{guide}", row) for guide, row in with_guides(paths)]
    return paths_table(rows, summary, layout)
