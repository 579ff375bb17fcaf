"""What a view is given, and the error that it raises when it has nothing to show."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tausample.analysis.findings.case import Case
from tausample.analysis.overview.overview import Overview, of_case
from tausample.analysis.rank_means import Summary
from tausample.errors import TausampleError
from tausample.profile.derived import Derived
from tausample.profile.measurements import Measurements

ORDERS = ("exclusive", "inclusive", "calls")


class NothingToShow(TausampleError):
    """The profile has none of what a view is about. `report` fails, and the page has no tab."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The selected measurements, and the options of `report` that say how to show them."""

    # Its rows may be streamed, so reach them only through `profile.parts` or `summary`.
    data: Measurements
    whole: Measurements | None = None  # the profile that `data` was selected from
    width: int | None = None  # of the terminal; None in a pipe and for the page
    limit: int | None = None  # on the rows of a table
    has_chosen_limit: bool = False  # `limit` was given, and is not the default
    order: str = "exclusive"  # one of ORDERS, or a metric's column
    sort: str | None = None  # --sort as it was given, for a style that has orders of its own
    least_share: float = 0.0  # of the whole time, for a sampled row to be shown
    derived: Sequence[Derived] = ()
    subject: str | None = None  # the timer or function that --of names
    unfolded: Sequence[str] = ()  # the modules that --unfold names
    source_dirs: Sequence[Path] = ()
    with_instructions: bool = False  # in the source view

    @property
    def tree_limit(self) -> int | None:
        """The most rows of a tree, which has no limit by default."""
        return self.limit if self.has_chosen_limit else None

    @functools.cached_property
    def summary(self) -> Summary:
        """The totals over ranks. Its `data` is without the waiting of idle threads."""
        return Summary(self.data)

    @functools.cached_property
    def case(self) -> Case:
        """The figures that findings are drawn from."""
        return Case(self.data)

    @functools.cached_property
    def overview(self) -> Overview:
        """The figures of the summary view."""
        return of_case(self.case)
