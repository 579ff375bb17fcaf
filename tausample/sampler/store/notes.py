"""The one route by which notes get into a recording."""

from collections.abc import Iterable

from tausample.catalog.collector import TOO_MANY_NOTES
from tausample.catalog.notes import Note

_MOST = 100


class Notes:
    """The notes of one collector. The collector writes them after each slice."""

    def __init__(self) -> None:
        self._lasting: dict[Note, None] = {}
        self._has_too_many = False
        self._revisable: dict[str, list[Note]] = {}

    def add(self, note: Note) -> bool:
        """Adds a note for good. Returns False if it is there already, or there are too many."""
        if note in self._lasting:
            return False
        if len(self._lasting) >= _MOST:
            self._has_too_many = True
            return False
        self._lasting[note] = None
        return True

    def withdraw(self, note: Note) -> None:
        """Removes a note that `add` has added."""
        self._lasting.pop(note, None)

    def replace(self, group: str, notes: Iterable[Note]) -> None:
        """Sets a group of notes that later ones supersede, such as those with a running count."""
        self._revisable[group] = list(notes)

    def all(self) -> list[Note]:
        """Returns each note once, the lasting ones first."""
        found = list(self._lasting)
        if self._has_too_many:
            found.append(TOO_MANY_NOTES(most=_MOST))
        for notes in self._revisable.values():
            found += notes
        return list(dict.fromkeys(found))
