"""Names the ranks of a job that its recording lacks."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tausample.catalog import missing_ranks
from tausample.catalog.missing_ranks import Reason
from tausample.catalog.notes import Note
from tausample.loaders.recording.numbering import Numbering, World
from tausample.recording.reader import CollectorFile


class Missing(NamedTuple):
    """The ranks that a recording lacks, numbered on through its worlds."""

    job_size: int | None  # None unless every world's environment gives its size
    ranks: str  # as in 0-3,7
    notes: list[Note]


def _gaps(worlds: Sequence[World]) -> Iterator[range]:
    seen = sorted(world.first_rank + rank for world in worlds for rank in world.seen)
    edges = [-1, *seen, worlds[-1].first_rank + worlds[-1].size]
    return (range(low + 1, high) for low, high in itertools.pairwise(edges) if high > low + 1)


def _likely_reason(
    files: Sequence[CollectorFile], has_launchers: bool, is_attached: bool
) -> Reason:
    if any(file.damaged_bytes for file in files):
        return Reason.DAMAGED
    if any(file.status.ended is None for file in files):
        return Reason.UNFINISHED
    if any(f.status.counters.get(n) for f in files for n in ("threads_lost", "threads_dropped")):
        return Reason.NOT_FOLLOWED
    if is_attached:
        return Reason.ATTACHED_ELSEWHERE
    processes = (process for file in files for process in file.processes.values())
    ran_srun = any(os.path.basename(each.executable) == "srun" for each in processes)
    if (has_launchers or ran_srun) and len(files) == 1:
        return Reason.LAUNCHED_ELSEWHERE
    return Reason.FILE_ABSENT


def find(files: Sequence[CollectorFile], numbered: Numbering) -> Missing:
    """Compares the ranks that were seen with their worlds' sizes. The files' outlines will do."""
    if not (worlds := numbered.worlds):
        return Missing(None, "", [])
    sizes = [world.stated_size for world in worlds if world.stated_size]
    size = sum(sizes) if len(sizes) == len(worlds) else None
    if not (gaps := list(_gaps(worlds))):
        return Missing(size, "", [])
    ranks = ",".join(f"{gap[0]}-{gap[-1]}" if len(gap) > 1 else str(gap[0]) for gap in gaps)
    count = sum(map(len, gaps))
    seen = {each.rank for each in numbered.ids.values() if not each.is_launcher}
    has_launchers = any(each.is_launcher for each in numbered.ids.values())
    is_attached = all(file.header and not file.header.command for file in files)
    if is_attached and len(seen) == 1 and len(files) == 1 and not has_launchers:
        note = missing_ranks.ONE_ATTACHED(attached=min(seen), ranks=ranks, job_size=size)
    else:
        reason = _likely_reason(files, has_launchers, is_attached)
        note = missing_ranks.MISSING(ranks=ranks, count=count, job_size=size, reason=reason)
    return Missing(size, ranks, [note])
