"""Notes on which processes a recording has, and on how it ended."""

from collections.abc import Mapping, Sequence
from typing import Any

from tausample.catalog.notes import NoteKind
from tausample.text.printable import counted, listed

IDLE_SHARE = 0.005  # of a CPU; a process that uses less is called idle
_MOST_NAMES = 4

DAEMON_LOST = NoteKind(
    "session.daemon_lost",
    "{error} The recording ends there, at {seconds:.1f} s, and its last slice may lack timers and "
    "waits; the program went on.",
)
NO_SRUN_TASKS = NoteKind(
    "session.no_srun_tasks",
    "No task of srun was recorded. If they are static, or the nodes lack this directory or "
    "tausample, write `srun tausample run -- PROGRAM`.",
)
NO_RANKS = NoteKind(
    "session.no_ranks",
    "No rank of {launcher} was recorded. If they are static or do not get this environment, or the "
    "nodes lack this directory or tausample, write `tausample run --` after the launcher.",
)
RANKS_NOT_SAMPLED = NoteKind(
    "session.ranks_not_sampled",
    "Some ranks on {host} have their timers, but no samples, and their waits are estimates. "
    "{error}",
)
RANK_NOT_RECORDED = NoteKind(
    "session.rank_not_recorded", "A rank on {host} is not recorded. {error}"
)
OPTIONS_DIFFER = NoteKind(
    "session.options_differ", "Ranks were given different options; a node's first holds for all."
)
EMPTY_GROUP = NoteKind("session.empty_group", "No process of {group} was seen on this node.")
NOT_ADOPTED = NoteKind("session.not_adopted", "Some processes of {group} are left out. {error}")


def _not_observable(processes: Sequence[str]) -> str:
    count = counted(len(processes), "process", "processes")
    return f"Left out {count} that you may not observe: {listed(processes)}."


NOT_OBSERVABLE = NoteKind("session.not_observable", _not_observable)


def _activity(name: str, *, pid: int, count: int, cpus: float, cpu_seconds: float) -> str:
    which = f"pid {pid}" if count == 1 else f"{count:,} processes"
    now = f"using {cpus:.0%} of a CPU" if cpus >= IDLE_SHARE else "idle"
    return f"{name} ({which}, {cpu_seconds:.2f} CPU s so far, now {now})"


def _survivors(names: Sequence[str], activities: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """Returns how many processes there are, and what they are doing, both as text."""
    count = counted(sum(each["count"] for each in activities), "process", "processes")
    texts = [_activity(name, **each) for name, each in zip(names, activities, strict=True)]
    return count, listed(texts, _MOST_NAMES)


def _left_running(**values: Any) -> str:
    count, which = _survivors(**values)
    return (
        f"The command left {count} running, whose further work is not recorded: {which}. "
        "`tausample run --wait` records until all have ended."
    )


def _still_running(**values: Any) -> str:
    count, which = _survivors(**values)
    return f"The recording stopped with {count} still running: {which}."


# Both take `names`, and in `activities` the other arguments of `_activity` for each name.
LEFT_RUNNING = NoteKind("session.left_running", _left_running, varying=["activities"])
STILL_RUNNING = NoteKind("session.still_running", _still_running, varying=["activities"])
