"""The interface by which the collector gives unwind tables to the stack walker in BPF."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tausample.columns.tables import Array


class LoadedTable(NamedTuple):
    """Where one file's unwind table lies in BPF's array of rows."""

    first_row: int
    row_count: int


class WalkableMapping(NamedTuple):
    """A range of code in a process, for which BPF has the unwind table."""

    start: int
    end: int
    table_base: int  # the address in the process that is address 0 in the table
    table: LoadedTable


class UnwindTables(Protocol):
    """The tables and heuristic rules of a walker that works without the collector."""

    def load(self, rows: Array, rules: Array) -> LoadedTable | None:
        """Stores a file's unwind table. Returns None if it does not fit.

        `rows` begin at address 0, and hold indices into `rules`.
        """

    def hint(self, table: LoadedTable, address: int, is_for_stretch: bool, rule: bytes) -> None:
        """Gives a heuristic rule to one address, or to the whole row that starts there."""


class UnwindMaps(UnwindTables, Protocol):
    """BPF's unwind tables, and its copy of each process's mappings.

    What does not fit here is no loss: those stacks go to deferred unwinding.
    """

    def publish(self, image: int, generation: int, mappings: Sequence[WalkableMapping]) -> None:
        """Replaces a process image's mappings, which must be sorted, in one step.

        `generation` is the version of the address space, which BPF then puts into each sample.
        """

    def drop(self, image: int) -> None:
        """Forgets the mappings of a process image."""
