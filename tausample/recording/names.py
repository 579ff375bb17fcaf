"""Packs the names of frames into a chunk, with each string once."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tausample.columns.tables import Table
from tausample.recording import chunks, schema
from tausample.scopes import KINDS, Scope

NAMELESS = Scope("function", None, None, 0)


def encode(names: dict[int, list[Scope]], problems: Mapping[int, list[Any]]) -> bytes:
    """A chunk of names, by frame, and of problems, which replace their module's earlier ones."""
    strings: dict[str | None, int] = {None: 0}
    rows = [
        (
            frame,
            KINDS.index(kind),
            strings.setdefault(function, len(strings)),
            strings.setdefault(file, len(strings)),
            line,
            -1 if start is None else start,
        )
        for frame in sorted(names)
        for kind, function, file, line, start in names[frame] or [NAMELESS]
    ]
    document = {"strings": list(strings), "problems": list(problems.items())}
    return chunks.encode(chunks.NAMES, document, scopes=schema.table_of(schema.SCOPES, rows))


def decode(document: dict[str, Any], scopes: Table) -> dict[int, list[Scope]]:
    strings = msgspec.convert(document["strings"], list[str | None])
    names: dict[int, list[Scope]] = {}
    columns = (scopes[name].tolist() for name in schema.SCOPES if name != "frame")
    known: dict[tuple[int, ...], Scope] = {}  # many instructions share a line
    for frame, row in zip(scopes["frame"].tolist(), zip(*columns, strict=True), strict=True):
        if (scope := known.get(row)) is None:
            kind, function, file, line, start = row
            scope = known[row] = Scope(
                KINDS[kind], strings[function], strings[file], line, None if start < 0 else start
            )
        if frame in names:
            names[frame].append(scope)
        elif scope.kind != "loop":
            names[frame] = [scope]
        else:
            raise ValueError("a loop lies in no function")
    return names
