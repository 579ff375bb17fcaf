"""Names the ranks and processes whose calls the timers missed, with the collector's reason."""

import os
from collections.abc import Iterator, Sequence

from tausample.catalog.notes import Note
from tausample.loaders.recording import numbering
from tausample.recording.reader import CollectorFile
from tausample.text.printable import listed
from tausample.text.ranges import as_ranges

_MOST_PROGRAMS = 3


def _who(ranks: set[int], others: list[str]) -> str:
    parts = [f"{'ranks' if len(ranks) > 1 else 'rank'} {as_ranges(ranks)}"] if ranks else []
    if others:
        parts.append(listed(others, _MOST_PROGRAMS))
    return " and ".join(parts)


def who_was_probed_late(files: Sequence[CollectorFile]) -> str:
    """Names the processes that have a timer marked "probed since".

    A child that runs its parent's program is named as such, and not by the rank that it shares.
    """
    numbered = numbering.number_processes(files)
    ranks: set[int] = set()
    others = []
    for index, file in enumerate(files):
        for process in file.processes.values():
            if not any(timer in file.timers for timer, _ in process.probed_since):
                continue
            name, rank_id = os.path.basename(process.executable), numbered.ids[index, process.id]
            parent = None if process.parent is None else file.processes.get(process.parent)
            if parent and (parent.executable, parent.rank) == (process.executable, process.rank):
                others.append(f"a child of {name} (pid {process.pid})")
            elif numbered.has_ranks and not rank_id.is_launcher:
                ranks.add(rank_id.rank)
            else:
                others.append(f"{name} (pid {process.pid})")
    return _who(ranks, others)


def notes(files: Sequence[CollectorFile]) -> Iterator[Note]:
    """Yields one note for each cause, over all nodes. The files' outlines will do."""
    affected = [
        (index, process)
        for index, file in enumerate(files)
        for process in file.processes.values()
        if process.untimed
    ]
    if not affected:
        return
    numbered = numbering.number_processes(files)
    groups: dict[Note, tuple[set[int], list[str]]] = {}
    for index, process in affected:
        rank_id = numbered.ids[index, process.id]
        for note in dict.fromkeys(process.untimed):
            ranks, others = groups.setdefault(note, (set(), []))
            if numbered.has_ranks and not rank_id.is_launcher:
                ranks.add(rank_id.rank)
            else:
                others.append(f"{os.path.basename(process.executable)} (pid {process.pid})")
    for note, (ranks, others) in groups.items():
        yield note.with_values(who=_who(ranks, others))
