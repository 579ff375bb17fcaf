"""Gives each process its rank and its number within the rank."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tausample.recording.reader import CollectorFile


class Place(NamedTuple):
    rank: int
    process: int  # 0 for the rank itself, then its descendants in starting order
    is_launcher: bool


def start_offsets(files: Sequence[CollectorFile]) -> list[int]:
    """How long after the first collector each began, in nanoseconds."""
    first = min((file.header.started for file in files if file.header), default=0)
    return [round((file.header.started - first) * 1e9) if file.header else 0 for file in files]


def _deciding_variable(files: Sequence[CollectorFile]) -> str | None:
    """The most telling one that any process has: mpirun itself may have Slurm's."""
    used = {process.rank_variable for file in files for process in file.processes.values()}
    known = (name for file in files if file.header for name in file.header.rank_variables)
    return next((name for name in known if name in used), max(filter(None, used), default=None))


def number_processes(files: Sequence[CollectorFile]) -> tuple[dict[tuple[int, int], Place], bool]:
    """Places by file index and process id, and whether the job has ranks.

    Without ranks each process stands for one. Launchers are numbered after the last rank.
    """
    variable, offsets = _deciding_variable(files), start_offsets(files)
    in_order = sorted(
        (offsets[index] + process.start, index, process.id)
        for index, file in enumerate(files)
        for process in file.processes.values()
    )
    places: dict[tuple[int, int], Place] = {}
    in_rank: Counter[int] = Counter()
    for _, index, process_id in in_order:
        process = files[index].processes[process_id]
        if variable and process.rank_variable == variable and process.rank is not None:
            places[index, process_id] = Place(process.rank, in_rank[process.rank], False)
            in_rank[process.rank] += 1
    others = [(index, process) for _, index, process in in_order if (index, process) not in places]
    for rank, key in enumerate(others, max(in_rank, default=-1) + 1):
        places[key] = Place(rank, 0, variable is not None)
    return places, variable is not None
