"""Checks on a chunk's contents. A faulty or hostile writer gets the checksum right too.

A ValueError makes the chunk count as damaged. The bounds of single fields are in the schema.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np

from tausample import pieces
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.scopes import Scope
from tausample.text.printable import encodable

# Each is well above what a collector writes. Views take time for each level of the tree.
MOST_FRAMES, MOST_LEVELS, MOST_TIMERS = 1024, 20_000, 5000
_MOST_IN_A_ROW, _LARGEST_SUM = 1 << 48, 1e153  # whose square is still a number
_PATHS = ("path", "executable")  # these must still open their files
_NO_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class _Presentation(TypedDict, total=False):
    timers: schema.Positive
    event_timers: schema.Positive
    callers: schema.Count
    resolution: Literal["line", "function", "file"]
    addresses: bool
    call_sites: bool


class _Span(msgspec.Struct):
    start: schema.Time
    end: schema.Time


def require(is_sound: object) -> None:
    """Makes the chunk count as damaged unless the condition holds."""
    if not is_sound:
        raise ValueError("no collector writes that")


def with_encodable_texts(value: Any, key: str = "") -> Any:
    """Bytes of a name or setting that are not UTF-8 become \\xNN, which every output can hold."""
    if isinstance(value, str):
        value = _NO_BYTE.sub("\ufffd", value)
        return value if key in _PATHS else encodable(value)
    if isinstance(value, dict):
        is_record = isinstance(value.get("id"), int)
        return {
            with_encodable_texts(name): with_encodable_texts(each, name if is_record else "")
            for name, each in value.items()
        }
    return list(map(with_encodable_texts, value)) if isinstance(value, list) else value


def header(document: dict[str, Any]) -> schema.Header:
    found = msgspec.convert(document, schema.Header)
    found.presentation = dict(msgspec.convert(found.presentation, _Presentation))
    terms = (term for each in found.metrics.values() for term in each)
    require(all(found.metrics) and all(index < len(found.counters) for _, index in terms))
    return found


def status(document: dict[str, Any]) -> schema.Status:
    found = msgspec.convert(document, schema.Status)
    if found.trace is not None:
        found.trace = vars(schema.TraceStatus()) | vars(
            msgspec.convert(found.trace, schema.TraceStatus)
        )
    return found


def hot_code(document: dict[str, Any]) -> schema.HotCode:
    found = msgspec.convert(document, schema.HotCode)
    for _, piece in found.pieces:
        for runs in (piece.runs, *piece.copies):
            require(sum(len(code) for _, code in runs) <= pieces.MOST_BYTES)
    return found


def span(document: dict[str, Any]) -> tuple[int, int]:
    found = msgspec.convert(document, _Span)
    require(found.start <= found.end)
    return found.start, found.end


def drop_absurd_rows(piece: schema.Slice) -> bool:
    """Removes the rows whose values no collector writes, and returns whether there were any."""
    had_any, events = False, piece.events
    # As unsigned, a negative count is a huge one.
    marks = {"samples": piece.samples["count"].view(np.uint64) < _MOST_IN_A_ROW}
    if len(events["count"]):
        size = abs(events["sum"]) + abs(events["min"]) + abs(events["max"])
        marks["events"] = (events["count"] > 0) & (events["count"] < _MOST_IN_A_ROW)
        marks["events"] &= (size < _LARGEST_SUM) & np.isfinite(events["spread"])
    for name, is_sound in marks.items():
        if not is_sound.all():
            setattr(piece, name, tables.take(getattr(piece, name), is_sound))
            had_any = True
    return had_any


def are_sound_ids(ids: Array, parents: Array | None) -> bool:
    """Whether each parent is below its child, so that there is no cycle, and ids leave room.

    Loaders number the rows that they add after the highest id.
    """
    return bool(ids.max(initial=0) < 1 << 31 and (parents is None or (parents < ids).all()))


def _deepest(links: Mapping[int, tuple[int, int]], weights: Mapping[int, int]) -> int:
    depths: dict[int, int] = {}
    for id in sorted(links):
        parent, member = links[id]
        depths[id] = depths.get(parent, 0) + weights.get(member, 1)
    return max(depths.values(), default=0)


def insist_on_depths(
    path: Path,
    stacks: Mapping[int, tuple[int, int]],
    contexts: Mapping[int, tuple[int, int]],
    names: Mapping[int, list[Scope]],
) -> None:
    """Refuses a file whose call paths are so deep that its views would take too long."""
    frames, levels = _deepest(stacks, {}), 0
    if frames * max(map(len, names.values()), default=0) > MOST_LEVELS:
        levels = _deepest(stacks, {frame: len(scopes) for frame, scopes in names.items()})
    for depth, most, what in (
        (frames, MOST_FRAMES, "frames"),
        (levels, MOST_LEVELS, "functions and loops"),
        (_deepest(contexts, {}), MOST_TIMERS, "timers"),
    ):
        if depth > most:
            raise TausampleError(
                f"{path} has a call path of {depth:,} {what}; the limit is {most:,}.",
                "If tausample wrote it, please report that.",
            )
