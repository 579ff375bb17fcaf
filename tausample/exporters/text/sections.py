"""Prints sections as text. A `width` of None stands for a pipe, where nothing is cut."""

from collections.abc import Iterable, Iterator, Sequence

from tausample.exporters.sections import Row, Section, cells, worded
from tausample.exporters.text.fitting import fitted, fitted_end, fitted_site
from tausample.profile.tree import Site
from tausample.text.printable import printable

_LEAST_ROOM, _LEAST_ROOM_FOR_AN_END = 16, 8  # for a name
_RULE_BEYOND_HEADING = 32  # in a pipe


def _room(widths: dict[int, int], width: int) -> int:
    """Returns what the columns, each with a space after it, leave of `width` for the names."""
    return width - sum(widths.values()) - len(widths)


def _column_widths(
    section: Section, texts: Sequence[Sequence[str]], width: int | None
) -> dict[int, int]:
    """Returns the widths of the columns that are shown, by their index."""
    widths = {at: max(len(row[at]) for row in texts) for at in range(len(section.columns))}
    labels = [f"{column.heading} {column.subheading}" for column in section.columns]
    for heading, wanted in section.expendable:
        if width and _room(widths, width) < wanted:
            widths = {at: size for at, size in widths.items() if not labels[at].startswith(heading)}
    return widths


def _name(section: Section, row: Row, room: int | None) -> str:
    indent = row.indent
    if room and len(indent) > room // 2:
        indent = fitted_end(indent, room // 2)
    room = room and room - len(indent)
    if row.tag and room:
        room = max(room - len(row.tag), room // 2)
    if isinstance(row.name, Site):
        return indent + fitted_site(row.name, room) + row.tag
    name = worded(row.name)
    if section.keeps_ends_of_names:
        return indent + fitted_end(name, room) + row.tag
    return indent + (fitted(name, room) + row.tag if row.tag else name)


def _table(section: Section, width: int | None) -> Iterator[str]:
    headings = [printable(column.heading) for column in section.columns]
    subheadings = [printable(column.subheading) for column in section.columns]
    texts = [cells(section, row) for row in section.rows]
    widths = _column_widths(section, [headings, subheadings, *texts], width)
    least = _LEAST_ROOM_FOR_AN_END if section.keeps_ends_of_names else _LEAST_ROOM
    room = width and max(_room(widths, width), least)

    def line(row: Sequence[str], name: str) -> str:
        return " ".join([*(row[at].rjust(size) for at, size in widths.items()), name]).rstrip()

    yield (first := line(headings, printable(section.name_heading)))
    if any(subheadings):
        yield line(subheadings, "")
    yield "-" * (width or len(first) + _RULE_BEYOND_HEADING)
    for row, own in zip(section.rows, texts, strict=True):
        yield line(own, _name(section, row, room))
        for detail in row.details:
            yield line([""] * len(own), f"  {worded(detail)}")
    if section.rows_left_out:
        yield f"... and {section.rows_left_out:,} more; --limit 0 shows all."


def _section(section: Section, width: int | None) -> Iterator[str]:
    if section.title or section.rows:
        yield ""
    if section.title:
        yield worded(section.title)
    if section.rows:
        yield from _table(section, width)
    yield from map(worded, section.notes)


def lines(sections: Iterable[Section], width: int | None) -> Iterator[str]:
    """Yields the lines of the sections. A blank line goes before each title or table."""
    for section in sections:
        if section.is_shown:
            yield from (fitted(line, width) for line in _section(section, width))
