"""Turns the chunks of format version 1 into those of today, as they are read.

No other module knows the earlier form. Each function leaves today's form as it is, so a file whose
version number is damaged can be read whichever it was. A chunk of the wrong shape raises one of
`chunks.MALFORMED`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tausample.catalog import events, version1
from tausample.catalog.notes import Note
from tausample.columns.tables import Table
from tausample.recording import chunks, schema

_ARCHITECTURE = "x86_64"  # version 1 was recorded on no other


def _note(stored: Any, host: str) -> Any:
    return vars(version1.sentence(stored, host)) if isinstance(stored, str) else stored


def _event(fields: Any) -> Any:
    if isinstance(fields, dict) and isinstance(fields.get("name"), str):
        event = events.parse(fields["name"])
        return fields | {"kind": event.kind, "unit": event.unit, "attributes": event.attributes}
    return fields


def _definitions(
    document: dict[str, Any], parts: dict[str, Table], modules: Mapping[int, schema.Module]
) -> None:
    document.setdefault("locations", document.pop("threads", []))
    document.setdefault("fatal_signals", document.pop("deaths", []))
    document["events"] = list(map(_event, document.get("events", ())))
    frames = parts.get("frames")
    if frames is not None and "kind" not in frames:
        module_kinds: dict[int, str] = {id: module.kind for id, module in modules.items()}
        for fields in document.get("modules", ()):
            if isinstance(fields, dict):
                module_kinds[fields.get("id", 0)] = fields.get("kind", "")
        ids, places = np.unique(frames["module"], return_inverse=True)
        kinds = [schema.frame_kind(module_kinds.get(id, "")) for id in ids.tolist()]
        frames["kind"] = np.array(kinds, np.uint8)[places]


def upgrade(
    kind: bytes,
    document: dict[str, Any],
    parts: dict[str, Table],
    *,
    host: str,
    modules: Mapping[int, schema.Module],
) -> None:
    """Changes one decoded chunk in place. `host` and `modules` are from the chunks before it."""
    if kind == chunks.HEADER:
        document.setdefault("architecture", _ARCHITECTURE)
        document.setdefault("counts_by_sampling", document.get("backend") == "perf")
    elif kind == chunks.DEFINITIONS:
        _definitions(document, parts, modules)
    elif kind == chunks.STATUS:
        notes = document.get("notes", []) + document.pop("timer_notes", [])
        document["notes"] = [_note(each, host) for each in notes]
        document["advice"] = _note(document.get("advice"), host)
    elif kind == chunks.NAMES:
        document["problems"] = [
            (module, [_note(each, host) for each in problems])
            for module, problems in document["problems"]
        ]


def problems_for(version: int, problems: dict[int, list[Note]]) -> Mapping[int, list[Any]]:
    """The problems of modules, in the form in which they are added to a file of that version."""
    if version > 1:
        return problems
    return {module: [each.text for each in notes] for module, notes in problems.items()}
