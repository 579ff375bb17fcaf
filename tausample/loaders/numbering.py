"""Gives each process its rank and its number within the rank."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tausample.recording.reader import CollectorFile
from tausample.recording.schema import Header

_MOST_SECONDS_APART = 4e9  # as nanoseconds, it fits 64 bits with a run on top


class Place(NamedTuple):
    rank: int
    process: int  # 0 for the rank itself, then its descendants in starting order
    is_launcher: bool


def clock_lead(header: Header, reference: Header) -> float:
    """In seconds. Clocks that cannot be told apart are likely closer than they can be measured."""
    if header.host == reference.host or None in (header.clock_offset, reference.clock_offset):
        return 0
    lead = (header.clock_offset or 0) - (reference.clock_offset or 0)
    uncertainty = (header.clock_uncertainty or 0) + (reference.clock_uncertainty or 0)
    if header.ntp_error is not None and reference.ntp_error is not None:
        is_explained = abs(lead) <= uncertainty + header.ntp_error + reference.ntp_error
        if is_explained and header.ntp_error + reference.ntp_error < uncertainty:
            return 0
    return lead if abs(lead) > uncertainty else 0


def start_offsets(files: Sequence[CollectorFile]) -> list[int]:
    """How long after the first collector each began, in nanoseconds, on one clock."""
    headers = [file.header for file in files if file.header]
    if not headers:
        return [0] * len(files)
    reference = min(headers, key=lambda each: (each.clock_uncertainty or math.inf, each.host))
    starts = [
        file.header.started - clock_lead(file.header, reference) if file.header else None
        for file in files
    ]
    first = min(start for start in starts if start is not None)
    leads = (0 if start is None else start - first for start in starts)
    return [round(min(lead, _MOST_SECONDS_APART) * 1e9) for lead in leads]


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
    joined = {index for index, file in enumerate(files) if file.header and file.header.joined}
    for _, index, process_id in in_order:
        process = files[index].processes[process_id]
        # In a batch script, srun itself has the script's SLURM_PROCID.
        if variable == "SLURM_PROCID" and joined and index not in joined:
            continue
        if variable and process.rank_variable == variable and process.rank is not None:
            places[index, process_id] = Place(process.rank, in_rank[process.rank], False)
            in_rank[process.rank] += 1
    others = [(index, process) for _, index, process in in_order if (index, process) not in places]
    for rank, key in enumerate(others, max(in_rank, default=-1) + 1):
        places[key] = Place(rank, 0, variable is not None)
    return places, variable is not None
