"""Sections as the page holds them. `static/view_sections.js` shows them."""

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tausample.exporters.sections import Row, Section, Value, cells, worded
from tausample.exporters.viewer.links import Links
from tausample.profile.tree import Site
from tausample.text.printable import printable

MOST_ROWS = 1000  # in one table
_LONGEST_NAME = 2000


class Tab(NamedTuple):
    """A view of `report` as a tab of the page."""

    name: str  # as `report --view` takes it
    title: str
    sections: Sequence[Section]


def _sort_key(value: Value) -> float | None:
    is_number = isinstance(value, numbers.Real) and math.isfinite(value)
    return float(value) if is_number else None  # type: ignore[arg-type]


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def _source(row: Row) -> Site | None:
    return row.source or (row.name if isinstance(row.name, Site) else None)


def linked_sites(tabs: Sequence[Tab]) -> Iterator[Site]:
    """Returns the code that the rows of the tabs lead to."""
    rows = (row for tab in tabs for section in tab.sections for row in section.rows)
    return filter(None, map(_source, rows))


def _row(section: Section, row: Row, links: Links) -> dict[str, Any]:
    return {
        "cells": cells(section, row),
        "values": list(map(_sort_key, row.values)),
        "name": row.indent + _shortened(worded(row.name)) + row.tag,
        "details": [_shortened(worded(line)) for line in row.details],
        "link": links.to(_source(row)),
    }


def _section(section: Section, links: Links) -> dict[str, Any]:
    return {
        "title": worded(section.title),
        "headings": [
            printable(f"{column.heading} {column.subheading}".strip()) for column in section.columns
        ],
        "nameHeading": printable(section.name_heading),
        "rows": [_row(section, row, links) for row in section.rows],
        # Sorting would part an indented row from the one that it belongs to.
        "canSort": not any(row.indent for row in section.rows),
        "rowsLeftOut": section.rows_left_out,
        "notes": list(map(worded, section.notes)),
    }


def described(tabs: Sequence[Tab], links: Links) -> list[dict[str, Any]]:
    """Returns the tabs as JSON's types. A cell has the terminal's text, and a number to sort by."""
    return [
        {
            "name": tab.name,
            "title": tab.title,
            "sections": [_section(each, links) for each in tab.sections if each.is_shown],
        }
        for tab in tabs
    ]
