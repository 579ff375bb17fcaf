"""Sections: the tables of numbers with units that a report consists of.

A view fills them in, and knows nothing of how they will look. `text/sections.py` prints them in
the terminal, and `viewer/sections.py` puts them in the page.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tausample.exporters.names import marked_name
from tausample.exporters.units import Unit
from tausample.profile.tree import Site
from tausample.text.printable import printable

# None and NaN stand for a value that is not known. The column's unit says what else it can be.
Value: TypeAlias = float | str | Sequence[float] | None


class Amount(NamedTuple):
    """A number with its unit, within a title, a name or a note."""

    value: float
    unit: Unit


# A list's pieces are written one after another. Strings may hold anything that a user's file did:
# they are made printable when they are shown.
Text: TypeAlias = "str | Amount | list[Text]"


class Column(NamedTuple):
    """A column of values, which all have the same unit."""

    heading: str
    unit: Unit
    subheading: str = ""  # the heading's second line


class Row(NamedTuple):
    """A value for each column, and the name of what they are about."""

    values: Sequence[Value]
    name: "Text | Site"  # a site is shortened part by part where room is short
    indent: str = ""  # what goes before the name, such as a tree's guide lines
    details: Sequence[Text] = ()  # further lines beneath the name
    tag: str = ""  # what follows the name, and is kept when a site is shortened
    # The code that the row is about, if `name` is not that site. In the page, a click shows it.
    source: Site | None = None


class Expendable(NamedTuple):
    """Columns that a narrow terminal leaves out while the names have too little room."""

    heading: str  # the start of their heading and subheading, joined by a space
    room: int  # for the names, in characters


@dataclass(frozen=True, kw_only=True)
class Section:
    """A titled table with notes beneath it. One without columns is only text.

    A section that has columns but no rows is not shown at all.
    """

    title: Text = ""
    columns: Sequence[Column] = ()
    name_heading: str = "Name"
    rows: Sequence[Row] = ()
    rows_left_out: int = 0
    notes: Sequence[Text] = ()
    expendable: Sequence[Expendable] = ()  # the least needed first
    keeps_ends_of_names: bool = False  # for paths, whose ends say the most

    @property
    def is_shown(self) -> bool:
        return bool(self.rows or not self.columns)

    def limited(self, limit: int | None) -> "Section":
        """Returns a copy with only the first `limit` rows, or with all of them for None."""
        rows = self.rows[:limit]
        left_out = self.rows_left_out + len(self.rows) - len(rows)
        return replace(self, rows=rows, rows_left_out=left_out)


def joined(separator: str, pieces: Iterable[Text]) -> list[Text]:
    """Returns the pieces as one text, with `separator` between them."""
    return [each for piece in pieces for each in (separator, piece)][1:]


def worded(text: "Text | Site") -> str:
    """Returns a text as one printable line."""
    if isinstance(text, Site):
        return marked_name(text)
    if isinstance(text, Amount):
        return text.unit.show(text.value)
    return printable(text) if isinstance(text, str) else "".join(map(worded, text))


def is_known(value: Value) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def cells(section: Section, row: Row) -> list[str]:
    """Returns a row's values as text. Both renderers use it, so they show the same figures."""
    return [
        printable(column.unit.show(value)) if is_known(value) else "-"
        for column, value in zip(section.columns, row.values, strict=True)
    ]
