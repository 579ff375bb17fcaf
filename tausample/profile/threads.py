"""The tables of a profile's threads and of their metadata.

They are plain numpy, because importing pandas takes longer than a small profile's whole summary.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table

if TYPE_CHECKING:
    import pandas as pd

# The columns of a `ThreadTable` and their types. The manual's page on Python explains them.
THREAD_COLUMNS = {
    "rank": "int64",
    "process": "int64",
    "number": "int64",
    "launcher": "bool",
    "host": "object",
    "pid": "int64",
    "tid": "int64",
    "name": "object",
    "executable": "object",
    "start": "float64",
    "end": "float64",
    "cpu_time": "float64",
    "blocked_time": "float64",
    "preempted_time": "float64",
    "allowed_cpus": "object",
    "used_cpus": "object",
    "migrations": "float64",
    "world": "int64",
    "world_rank": "int64",
    # "thread", or "stream" for a queue on a device, whose rows have calls and events but no time.
    # It is not called "kind", because users join this table with the nodes, which have one.
    "location": "object",
    "mpi_init": "float64",
    "mpi_finalize": "float64",
}


@dataclass(frozen=True, eq=False)
class ThreadTable:
    """A row for each thread or device stream. What is not known is NaN, or None in a text column.

    `threads["rank"]` is a column, which goes by position. `of` looks threads up by their ids.
    """

    ids: Array  # ascending; they are what the column "thread" of other tables holds
    columns: Table

    @classmethod
    def numbered(cls, columns: Mapping[str, Any]) -> Self:
        """Returns the table with these THREAD_COLUMNS, whose ids count from 0."""
        typed = {name: np.array(columns[name], kind) for name, kind in THREAD_COLUMNS.items()}
        return cls(np.arange(tables.length(typed)), typed)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def where(self, is_kept: Array) -> Self:
        """Returns the threads that a mask marks."""
        return type(self)(self.ids[is_kept], tables.take(self.columns, is_kept))

    def positions(self, ids: Array | Sequence[int]) -> Array:
        """Returns the row of each id, or -1 if it has none."""
        rows = np.full(int(self.ids.max(initial=-1)) + 2, -1)
        rows[self.ids] = np.arange(len(self))
        found: Array = rows[np.asarray(ids, np.int64).clip(-1, len(rows) - 1)]
        return found

    def of(self, ids: Array | Sequence[int], name: str) -> Array:
        """Returns a column's value for each id. Raises KeyError if one has no row."""
        rows = self.positions(ids)
        if (rows < 0).any():
            raise KeyError(np.asarray(ids)[rows < 0][0])
        found: Array = self[name][rows]
        return found

    def distinct(self, name: str) -> list[Any]:
        """Returns a column's known values, in order and each once."""
        return sorted(set(self[name].tolist()) - {None})

    def process_numbers(self) -> Array:
        """Returns a number for each thread that only the threads of its process have."""
        return tables.groups(self.columns, ["rank", "process"])[0]

    def programs(self) -> list[str]:
        """Returns the executables' file names, the one with the most threads first."""
        names = Counter[str]()
        for path, count in Counter(self["executable"].tolist()).items():
            if path is not None:
                names[os.path.basename(path)] += count
        return [name for name, _ in names.most_common()]

    def data_frame(self) -> "pd.DataFrame":
        """Returns a copy for pandas, indexed by the ids."""
        import pandas as pd

        index = pd.Index(self.ids, name="thread")
        return pd.DataFrame(
            {name: pd.Series(column, index, column.dtype) for name, column in self.columns.items()}
        )


def metadata_table(rows: Iterable[tuple[int, str, str]]) -> Table:
    """Returns `Measurements.metadata` for rows of a thread's id, a name and a value."""
    cells = np.array(list(rows), object).reshape(-1, 3)
    return {"thread": cells[:, 0].astype(np.int64), "name": cells[:, 1], "value": cells[:, 2]}
