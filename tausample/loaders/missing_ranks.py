"""Names the ranks of a job that its recording lacks."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tausample.loaders.numbering import Place
from tausample.printable import counted
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_OF_SLURM = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
_SIZE_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": ("OMPI_COMM_WORLD_SIZE",),
    "PMI_RANK": ("PMI_SIZE",),
    "SLURM_PROCID": _OF_SLURM,
}
# Slurm's numbers from here on are of a job's own shell, and of other things that are no step.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_MOST_RANGES = 200


class Missing(NamedTuple):
    job_size: int | None
    ranks: str  # as in 0-3,7
    warnings: list[str]
    is_intended: bool = False


def _is_jobs_shell(process: schema.Process) -> bool:
    """A batch script has a rank of 0 and the job's size, whatever it goes on to run."""
    environment = process.environment
    step = environment.get("SLURM_STEP_ID", "")
    is_step = step.isdecimal() and len(step) < 11 and int(step) < _FIRST_SPECIAL_STEP
    return process.rank_variable == "SLURM_PROCID" and "SLURM_JOB_ID" in environment and not is_step


def _size(process: schema.Process) -> int:
    environment, names = process.environment, _SIZE_VARIABLES.get(process.rank_variable or "", ())
    # srun's PMIx and Cray's PMI give a rank alone, and it is Slurm's.
    if environment.get("SLURM_PROCID") == str(process.rank) and process.rank_variable in (
        "PMIX_RANK",
        "PMI_RANK",
    ):
        names += _OF_SLURM
    values = (environment.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), 0)


def _gaps(seen: set[int], size: int) -> list[range]:
    edges = [-1, *sorted(seen), max(size, max(seen) + 1)]
    return [range(low + 1, high) for low, high in itertools.pairwise(edges) if high > low + 1]


def _why(files: Sequence[CollectorFile], has_launchers: bool, is_attached: bool) -> str:
    if any(file.damaged_bytes for file in files):
        return "Their records may be in the damaged part; copy the recording again."
    if any(file.status.ended is None for file in files):
        return (
            "They may not have started yet, or their node's file has not arrived; look again later."
        )
    if any(f.status.counters.get(n) for f in files for n in ("threads_lost", "threads_dropped")):
        return "They may be among those that could not be followed; see that warning."
    if is_attached:
        return (
            "They probably ran on other nodes, or had ended. Attach on each node, with -o naming "
            "one shared directory."
        )
    if has_launchers and len(files) == 1:
        return (
            "They probably ran on other nodes, or never started. Put `tausample run --` after "
            "the launcher, with -o on a file system that all nodes share."
        )
    return (
        "Their node's file is probably not here: its collector was killed or never started, or "
        "it wrote to a disk of its own. Copy each node's .tsr file into this directory, or record "
        "with -o on a file system that all nodes share."
    )


def find(
    files: Sequence[CollectorFile], places: Mapping[tuple[int, int], Place], has_ranks: bool
) -> Missing:
    """Outlines of the files will do."""
    of_ranks = {key: place.rank for key, place in places.items() if not place.is_launcher}
    if not (has_ranks and of_ranks):
        return Missing(None, "", [])
    processes = [files[index].processes[process] for index, process in of_ranks]
    ran_srun = any(os.path.basename(each.executable) == "srun" for each in processes)
    size = max(
        (_size(each) for each in processes if ran_srun or not _is_jobs_shell(each)), default=0
    )
    seen = set(of_ranks.values())
    if not (gaps := _gaps(seen, size)):
        return Missing(size or None, "", [])
    texts = [f"{gap[0]}-{gap[-1]}" if len(gap) > 1 else str(gap[0]) for gap in gaps]
    count, ranks = sum(map(len, gaps)), ",".join(texts)
    named = ("Ranks " if count > 1 else "Rank ") + ",".join(texts[:_MOST_RANGES])
    if len(texts) > _MOST_RANGES:
        named += " and more (`info --json` has all)"
    has_launchers = len(of_ranks) < len(places)
    is_attached = all(file.header and not file.header.command for file in files)
    if is_attached and len(seen) == 1 and len(files) == 1 and not has_launchers:
        whole = f" of {size:,}" * bool(size)
        text = f"Only rank {min(seen)}{whole} was attached to, so this leaves out {named.lower()}."
        return Missing(size or None, ranks, [text], is_intended=True)
    amount = f"{count:,} of {size:,}" if size else f"at least {counted(count, 'rank')}"
    cause = _why(files, has_launchers or ran_srun, is_attached)
    text = f"{named} {'are' if count > 1 else 'is'} missing ({amount}). {cause}"
    return Missing(size or None, ranks, [text])
