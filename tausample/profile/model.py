"""The profile as Python programs see it."""

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tausample import moments
from tausample.profile import events, selection
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site
from tausample.ranges import Ranges


class Profile:
    """pandas tables over one run. docs/python.md describes their columns."""

    def __init__(self, measurements: Measurements) -> None:
        self._data = measurements

    @property
    def threads(self) -> pd.DataFrame:
        return self._data.threads

    @property
    def metadata(self) -> pd.DataFrame:
        return self._data.metadata

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._data.warnings

    @functools.cached_property
    def nodes(self) -> pd.DataFrame:
        tree = self._data.tree
        nodes = pd.DataFrame(tree.sites, columns=list(Site._fields)).rename_axis("node")
        nodes["address"] = pd.array([site.address for site in tree.sites], dtype="Int64")
        nodes.insert(0, "parent", tree.parents)
        nodes.insert(1, "depth", tree.depths())
        used = np.union1d(self.values["node"], self.events["node"])
        return nodes.drop(columns="tau_groups").loc[used[used >= 0]]

    @functools.cached_property
    def values(self) -> pd.DataFrame:
        totals = self._data.tree.totals(self._data.by_thread())
        return pd.DataFrame(
            {
                "thread": totals["owner"],
                "node": totals["node"],
                "metric": "TIME",
                "calls": totals["calls"],
                "subcalls": totals["subcalls"],
                "exclusive": totals["exclusive"] / 1e9,
                "inclusive": totals["inclusive"] / 1e9,
            }
        )

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        totals, names = events.totals(self._data), self._data.event_names
        texts = pd.Series([names[event].text for event in totals["event"].tolist()], dtype=object)
        place = {"thread": totals["thread"], "name": texts, "node": totals["node"]}
        return pd.DataFrame(place | moments.described(totals))

    def select(
        self,
        *,
        ranks: str | int | Iterable[int] | None = None,
        threads: str | int | Iterable[int] | None = None,
        under: str | None = None,
        start: float | None = None,
        end: float | None = None,
        launchers: bool = False,
    ) -> "Profile":
        """The part that the command line's options of the same names select."""
        chosen = selection.Selection(
            None if ranks is None else Ranges(ranks),
            None if threads is None else Ranges(threads),
            *(under, start, end, launchers),
        )
        return Profile(selection.apply(self._data, chosen))

    def __repr__(self) -> str:
        return f"<Profile: {len(self.threads)} threads, {len(self._data.tree)} nodes>"
