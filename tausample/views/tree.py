"""The tree view: timers from the top down, with the sampled stacks inside each."""

from collections.abc import Iterator

from tausample.exporters.sections import Section
from tausample.views.request import Request
from tausample.views.site_tables import paths_table, with_guides


def sections(request: Request) -> Iterator[Section]:
    rows, left_out = request.summary.tree(request.least_share, request.tree_limit)
    return paths_table(request, with_guides(rows), rows_left_out=left_out)
