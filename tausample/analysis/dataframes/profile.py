"""The profile as Python programs see it."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tausample.analysis import headline
from tausample.analysis.dataframes import notebook
from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.analysis.overview import hot_functions, plain_data, python_time, time_split
from tausample.analysis.rules.figures import Figures
from tausample.columns import moments
from tausample.columns.tables import Array, Table
from tausample.profile import derived, events, selection
from tausample.profile.measurements import Measurements
from tausample.profile.topics import TableMaker, every_topic
from tausample.profile.tree import ROOT, Site
from tausample.text.ranges import Ranges


def _topics_tables() -> dict[str, TableMaker]:
    return {name: make for topic in every_topic() for name, make in topic.data_frames().items()}


def _with_whole_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A missing line or address would make its column one of floats."""
    return table.astype({"line": "Int64", "address": "Int64"})


class Profile:
    """pandas tables over one run. The manual's page on Python describes their columns."""

    def __init__(self, measurements: Measurements) -> None:
        self._data = measurements

    @functools.cached_property
    def threads(self) -> pd.DataFrame:
        """A row for each thread or device stream."""
        return self._data.threads.data_frame()

    @functools.cached_property
    def metadata(self) -> pd.DataFrame:
        """Each thread's metadata, as names and values."""
        return pd.DataFrame(self._data.metadata)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that `report` prints."""
        return tuple(map(str, self._data.warnings))

    @functools.cached_property
    def summary(self) -> Figures:
        """The figures of the run summary, for this selection. Launchers are left out."""
        return headline.of_profile(self._without_launchers())

    @functools.cached_property
    def _case(self) -> Case:
        return Case(self._without_launchers())

    @functools.cached_property
    def findings(self) -> pd.DataFrame:
        """The summary's findings, with the largest gain first."""
        rows = list(map(plain_data.of_finding, diagnosis.findings(self._case)))
        return _with_whole_numbers(pd.DataFrame(rows, columns=list(plain_data.FINDING_KEYS)))

    @property
    def efficiency(self) -> dict[str, Any]:
        """POP's efficiencies, under the keys that `report --json` gives them."""
        return plain_data.of_efficiency(self._case.efficiency)

    @functools.cached_property
    def hot_functions(self) -> pd.DataFrame:
        """The functions of the user's code, with the time of the libraries that they call."""
        wall_seconds = time_split.of_case(self._case, self.summary.wall_time).total
        rows = list(
            map(plain_data.of_hot_function, hot_functions.of_case(self._case, wall_seconds))
        )
        return _with_whole_numbers(pd.DataFrame(rows, columns=list(plain_data.HOT_FUNCTION_KEYS)))

    @functools.cached_property
    def python(self) -> dict[str, Any] | None:
        """Python's own time, native time and imports, as `report --json` gives them; or None."""
        time = time_split.of_case(self._case, self.summary.wall_time)
        found = python_time.of_case(self._case, time)
        return plain_data.of_python(found, time.total) if found else None

    def _without_launchers(self) -> Measurements:
        """The measurements of the ranks; or of the launchers, if nothing else is selected."""
        return self._data if self._data.threads["launcher"].all() else self.select()._data

    @functools.cached_property
    def nodes(self) -> pd.DataFrame:
        """The nodes of the call tree that the selection uses."""
        tree = self._data.tree
        nodes = pd.DataFrame(tree.sites, columns=list(Site._fields)).rename_axis("node")
        for name in ("kind", "group"):  # plain strings, which any file format can hold
            nodes[name] = [str(value) for value in nodes[name]]
        nodes["address"] = pd.array([site.address for site in tree.sites], dtype="Int64")
        nodes["estimated"] = [site in self._data.estimated_frames for site in tree.sites]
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
        """The metrics that `values` has, beginning with TIME."""
        rows = [(derived.TIME, False, False), *self._data.metrics]
        return pd.DataFrame(rows, columns=["metric", "is_estimate", "is_user_mode_only"])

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
        """The calls and amounts of each thread at each node, for each metric."""
        own, whole = self._amounts(inclusive=False), self._amounts(inclusive=True)
        return pd.concat([self._table(n, own[n], whole[n]) for n in own], ignore_index=True)

    def derive(self, expression: str) -> pd.DataFrame:
        """Returns rows like those of `values`, for an expression as `report --derive` takes it."""
        column = derived.parse(expression, [metric.name for metric in self._data.metrics])
        return self._table(
            column.name,
            exclusive=column.of(self._amounts(inclusive=False)),
            inclusive=column.of(self._amounts(inclusive=True)),
        )

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        """The statistics of each event in each thread, with its name and type."""
        data = events.listed(self._data)
        totals, types = events.totals(data), [event.type for event in data.event_names]

        def column(values: list[object]) -> "pd.Series[Any]":
            return pd.Series(values, dtype=object).iloc[totals["event"]].reset_index(drop=True)

        names = column([each.name for each in types])
        keys = {"thread": totals["thread"], "name": names, "node": totals["node"]}
        return pd.DataFrame(keys | moments.described(totals)).assign(
            kind=column([each.kind for each in types]),
            unit=column([each.unit for each in types]),
            attributes=column([dict(each.attributes) for each in types]),
        )

    def __getattr__(self, name: str) -> pd.DataFrame:
        """Returns a table that one of `profile.topics` adds, which is made when first asked for."""
        if (make := _topics_tables().get(name)) is None:
            found: pd.DataFrame = object.__getattribute__(self, name)  # raises the usual error
            return found
        table = vars(self)[name] = make(self._data)
        return table

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_topics_tables()})

    def select(
        self,
        *,
        world: int | None = None,
        ranks: str | int | Iterable[int] | None = None,
        threads: str | int | Iterable[int] | None = None,
        under: str | None = None,
        start: float | None = None,
        end: float | None = None,
        launchers: bool = False,
    ) -> "Profile":
        """Returns the part that the command line's options of the same names select."""
        chosen = selection.Selection(
            world=world,
            ranks=None if ranks is None else Ranges(ranks),
            threads=None if threads is None else Ranges(threads),
            under=under,
            start=start,
            end=end,
            launchers=launchers,
        )
        return Profile(selection.apply(self._data, chosen))

    def __repr__(self) -> str:
        return f"<Profile: {len(self.threads)} threads, {len(self._data.tree)} nodes>"

    def _repr_html_(self) -> str:
        return notebook.of_profile(self._without_launchers())
