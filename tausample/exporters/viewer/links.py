"""Links from findings and the rows of tables to source lines. `source_places.js` follows them."""

from collections.abc import Iterable
from typing import Any

from tausample.exporters.viewer import nodes
from tausample.profile.tree import Site


class Links:
    """Makes links into the page's files, which are given in the page's order."""

    def __init__(self, files: Iterable[str]) -> None:
        self._numbers = {file: number for number, file in enumerate(files)}

    def to(self, site: Site | None) -> dict[str, Any] | None:
        """Returns a site's file and line.

        For a site with no line, such as the timer of a library's function, it returns the name of
        its row. The page then finds the line of the user's code that has most of that row's cost.
        """
        if site is None:
            return None
        if site.file in self._numbers and site.line:
            return {"file": self._numbers[site.file], "line": site.line}
        return {"subject": nodes.subject_name(site)}
