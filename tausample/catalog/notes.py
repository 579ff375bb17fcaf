"""Notes: warnings and remarks that are stored as a code and values, and worded only when shown."""

import enum
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tausample.catalog import load_topics
from tausample.text.printable import counted

# What wording raises when a file's values are not those of the note's kind.
_WRONG_VALUES = LookupError, TypeError, ValueError, AttributeError, OverflowError
_MERGED = "merged"  # the name of the value that `Note.standing_for` adds


class Severity(enum.StrEnum):
    """How much a note matters."""

    REMARK = "remark"  # nothing is amiss
    WARNING = "warning"


@dataclass(frozen=True)
class Note:
    """One warning or remark. Make it by calling a NoteKind; `str()` gives its text."""

    code: str
    values: dict[str, Any] = field(default_factory=dict)  # whatever JSON can hold

    def __hash__(self) -> int:
        return hash((self.code, json.dumps(self.values, sort_keys=True)))

    def __str__(self) -> str:
        return self.text

    @property
    def _kind(self) -> "NoteKind | None":
        if self.code not in _KINDS:
            load_topics()
        return _KINDS.get(self.code)

    @property
    def text(self) -> str:
        """The note in words. One that this version cannot word shows its code and values."""
        try:
            if kind := self._kind:
                values = dict(self.values)
                if merged := values.pop(_MERGED, None):
                    others = counted(merged["other_nodes"], "more node")
                    return f"{kind.wording(**values)} (On {merged['host']}; the like on {others}.)"
                return kind.wording(**values)
        except _WRONG_VALUES:
            pass
        return f"Note {self.code}: {json.dumps(self.values)}"

    @property
    def severity(self) -> Severity:
        return kind.severity if (kind := self._kind) else Severity.WARNING

    @property
    def key(self) -> "Note":
        """What alike notes from several nodes have in common: all but their numbers and hosts."""
        varying = kind.varying if (kind := self._kind) else ()
        common = {
            name: value
            for name, value in self.values.items()
            if name not in varying and type(value) not in (int, float)
        }
        return Note(self.code, common)

    def as_json(self) -> dict[str, Any]:
        """The note as `info --json` gives it."""
        return {
            "code": self.code,
            "severity": self.severity.value,
            "values": self.values,
            "text": self.text,
        }

    def with_values(self, **values: Any) -> "Note":
        """A copy with values that only a reader knows, such as the ranks that it concerns."""
        return Note(self.code, self.values | _as_stored(values))

    def standing_for(self, *, host: str, other_nodes: int) -> "Note":
        """A copy of the note from `host`, which also stands for alike notes from other nodes."""
        return self.with_values(**{_MERGED: {"host": host, "other_nodes": other_nodes}})


class NoteKind:
    """Declares a code, with its wording and severity. Call it with the values to make a note.

    The wording is a format string, or a function that takes the values by keyword. `varying` names
    the values, besides numbers, that may differ between notes that count as alike.
    """

    def __init__(
        self,
        code: str,
        wording: str | Callable[..., str],
        *,
        severity: Severity = Severity.WARNING,
        varying: Iterable[str] = ("host",),
    ) -> None:
        assert code not in _KINDS, f"{code} is declared twice"
        self.code, self.severity, self.varying = code, severity, frozenset(varying)
        self.wording: Callable[..., str] = wording.format if isinstance(wording, str) else wording
        _KINDS[code] = self

    def __call__(self, **values: Any) -> Note:
        return Note(self.code, _as_stored(values))


_KINDS: dict[str, NoteKind] = {}
_LOSSES: dict[str, NoteKind] = {}  # by the name of the counter


def _plain(value: Any) -> Any:
    """For what JSON lacks: paths and numpy's numbers."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value.item()


def _as_stored(values: dict[str, Any]) -> dict[str, Any]:
    """The values as a reader will get them, so that a note equals its stored copy."""
    stored: dict[str, Any] = json.loads(json.dumps(values, default=_plain))
    return stored


def loss(counter: str, wording: str) -> NoteKind:
    """Declares the note for one of a recording's loss counters. The wording takes `count`."""
    _LOSSES[counter] = NoteKind(f"loss.{counter}", wording)
    return _LOSSES[counter]


def of_losses(counters: Mapping[str, int]) -> Iterator[Note]:
    """A note for each loss counter that is not zero, in the order of their names."""
    load_topics()
    for counter in sorted(_LOSSES.keys() & counters.keys()):
        if counters[counter]:
            yield _LOSSES[counter](count=counters[counter])
