"""Takes the runtime's remarks: the program's metadata, and its mistakes in using timers."""

from tausample.catalog import timers as notes
from tausample.runtime.reader.layouts import Kind
from tausample.sampler.sources.arena_source import ProcessArena
from tausample.sampler.store.store import Store

_NOTES = {
    Kind.NEVER_STARTED: notes.NEVER_STARTED,
    Kind.UNSUPPORTED: notes.UNSUPPORTED,
    Kind.SHADOWED: notes.SHADOWED,
    Kind.UNKNOWN_MPI: notes.UNKNOWN_MPI,
}


class Remarks:
    """The remarks of all processes. Each kind makes one note, with the names that it concerns."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._names: dict[int, dict[str, None]] = {kind: {} for kind in _NOTES}

    def read(self, owner: ProcessArena) -> None:
        """Takes the new remarks in one arena."""
        arena, record = owner.arena, owner.process.record
        for kind, parent, subject, name in arena.totals.remarks():
            if kind == Kind.OVERLAP:
                self._store.tree.add_overlap(parent, subject)
            elif kind == Kind.METADATA:
                record.metadata.update([arena.names_at(name)])
                self._store.writer.define(record)
            else:
                self._names[kind][arena.names_at(name)[0]] = None

    def update_notes(self) -> None:
        found = [
            _NOTES[Kind(kind)](names=list(names)[: notes.MOST_NAMES], count=len(names))
            for kind, names in self._names.items()
            if names
        ]
        self._store.notes.replace("runtime", found)
