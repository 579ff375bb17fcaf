"""Merges the notes of a recording's nodes, so that a large job has no more than a small one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tausample.catalog.notes import Note
from tausample.recording.reader import CollectorFile

_MOST_ALIKE = 3


def host_of(file: CollectorFile) -> str:
    """Returns the host that wrote a file, or the file's name if its header is damaged."""
    return file.header.host if file.header else file.path.name


def merged(files: Sequence[CollectorFile], by_file: Iterable[Iterable[Note]]) -> Iterator[Note]:
    """Yields each distinct note once, in order.

    Notes with the same `Note.key` are alike. Where many are, those of the first file stand for all.
    """
    keys: dict[Note, Note] = {}
    alike: dict[Note, dict[int, list[Note]]] = defaultdict(dict)  # by key, and then by file
    for index, notes in enumerate(by_file):
        for note in notes:
            if note not in keys:
                keys[note] = note.key
            alike[keys[note]].setdefault(index, []).append(note)
    variants = Counter(keys.values())
    for note, key in keys.items():
        first, shown = next(iter(alike[key].items()))
        if variants[key] <= max(_MOST_ALIKE, len(shown)) or note in shown[:-1]:
            yield note
        elif note == shown[-1]:
            yield note.standing_for(host=host_of(files[first]), other_nodes=len(alike[key]) - 1)
