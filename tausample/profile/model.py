"""The profile as Python programs see it."""

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tausample import moments
from tausample.profile import derived, events, heap, notebook, selection
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, Site
from tausample.ranges import Ranges
from tausample.tables import Array, Table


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
        used = set(np.unique(self._totals["node"]).tolist())
        for timer in np.unique(self.events["node"]).tolist():
            node = timer
            while node >= ROOT and node not in used:  # an event's timers need have no values
                used.add(node)
                node = tree.parents[node]
        return nodes.drop(columns="tau_groups").loc[sorted(used)]

    @property
    def metrics(self) -> pd.DataFrame:
        rows = [(derived.TIME, False), *self._data.metrics]
        return pd.DataFrame(rows, columns=["metric", "is_estimate"])

    @functools.cached_property
    def _totals(self) -> Table:
        return self._data.tree.totals(self._data.by_thread())

    def _amounts(self, inclusive: bool) -> dict[str, Array]:
        return self._data.by_metric(self._totals, inclusive)

    def _table(self, metric: str, exclusive: Array, inclusive: Array) -> pd.DataFrame:
        totals = self._totals
        return pd.DataFrame(
            {"thread": totals["owner"], "node": totals["node"], "metric": metric}
            | {name: totals[name] for name in ("calls", "subcalls")}
            | {"exclusive": exclusive, "inclusive": inclusive}
        )

    @functools.cached_property
    def values(self) -> pd.DataFrame:
        own, whole = self._amounts(inclusive=False), self._amounts(inclusive=True)
        return pd.concat([self._table(n, own[n], whole[n]) for n in own], ignore_index=True)

    def derive(self, expression: str) -> pd.DataFrame:
        """Rows like those of `values`, for what `report --derive` takes."""
        column = derived.parse(expression, [metric.name for metric in self._data.metrics])
        return self._table(column.name, *(column.of(self._amounts(i)) for i in (False, True)))

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        totals, names = events.totals(self._data), self._data.event_names
        title = functools.cache(lambda event: heap.title(names[event], whole_paths=True))
        texts = pd.Series(list(map(title, totals["event"].tolist())), dtype=object)
        place = {"thread": totals["thread"], "name": texts, "node": totals["node"]}
        return pd.DataFrame(place | moments.described(totals))

    @functools.cached_property
    def heap(self) -> pd.DataFrame:
        origins, totals = heap.totals(self._data, ["thread", "node"])

        def described(origin: heap.Origin) -> tuple[object, ...]:
            site, line = origin.path[-1] if origin.path else None, origin.line
            position = (line.file, line.line) if line else (None, 0)
            path = tuple((each.function, each.file, each.line) for each in origin.path)
            return origin.kind, site and site.function, *position, path

        columns = ["kind", "function", "file", "line", "path"]
        table = pd.DataFrame(list(map(described, origins)), columns=columns).iloc[totals["origin"]]
        table.insert(0, "thread", totals["thread"])
        table.insert(1, "node", totals["node"])
        amounts = {"count": totals["count"], "bytes": np.rint(totals["sum"]).astype(np.int64)}
        return table.assign(**amounts).reset_index(drop=True)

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

    def _repr_html_(self) -> str:
        is_ranks = ~self.threads["launcher"]
        return notebook.of_profile((self.select() if is_ranks.any() else self)._data)
