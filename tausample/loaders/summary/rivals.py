"""Shares out a host's preempted time among the things that took the CPUs."""

from collections import Counter
from collections.abc import Sequence

from tausample.catalog.contention import RivalKind, rival
from tausample.profile.system_use import Rival
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

# What the collector's looks found is taken to hold for at most so many times the time they covered.
_MOST_EXTRAPOLATION = 2.5


def shares(contention: schema.Contention | None) -> list[Rival]:
    """Returns the rivals, the largest first. What they leave was taken by the job's own threads."""
    if contention is None or contention.preempted <= 0:
        return []
    scale = 1 + max(contention.unexamined, 0) / max(contention.examined, 1)
    scale = min(scale, _MOST_EXTRAPOLATION)
    # The collector knows its own time without looking.
    times = [
        max(each.time, 0) * (1 if each.kind == RivalKind.COLLECTOR else scale)
        for each in contention.rivals
    ]
    whole = max(contention.preempted, sum(times))
    found = (
        Rival(each.kind, each.name, time / whole)
        for each, time in zip(contention.rivals, times, strict=True)
        if time
    )
    return sorted(found, key=lambda each: -each.share)


def of_job(files: Sequence[CollectorFile]) -> dict[str, float]:
    """Returns each rival, in words, with its share of all hosts' preempted time."""
    hosts = [file.status.contention for file in files if file.status.contention]
    whole, found = sum(max(each.preempted, 0) for each in hosts), Counter[str]()
    for contention in hosts:
        for kind, name, share in shares(contention):
            found[rival(kind, name)] += round(share * contention.preempted)
    return {words: time / whole for words, time in found.most_common()}
