"""Makes a profile's `SystemUse` from a recording's files."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from tausample.columns.tables import Table
from tausample.loaders.recording.numbering import Numbering
from tausample.loaders.recording.thread_table import Threads
from tausample.loaders.summary import cpu_binding, note_merging, rivals
from tausample.profile.system_use import ContendedHost, SharedCores, SystemUse
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

# Shared cores are looked for only where a thread was preempted for this share of the run.
_LEAST_PREEMPTED = 0.02
_COUNTS = [each.name for each in dataclasses.fields(schema.Usage) if each.name != "id"]


def _shared_cores(
    file: CollectorFile, index: int, ranks: Numbering, threads: Threads, preempted: Counter[int]
) -> Iterator[SharedCores]:
    if max(preempted.values(), default=0) <= _LEAST_PREEMPTED * file.duration:
        return
    rank_ids = {process: ranks.ids[index, process] for process in file.processes}
    for group in cpu_binding.shared_cores(file, preempted, rank_ids, ranks.has_ranks):
        yield group._replace(members=tuple(threads.indices[index, each] for each in group.members))


def _usage(files: Sequence[CollectorFile], threads: Threads) -> Table:
    rows = []
    for index, file in enumerate(files):
        children = Counter(process.parent for process in file.processes.values())
        for id, usage in file.usages.items():
            if thread := file.threads.get(id):
                counts = (getattr(usage, name) for name in _COUNTS)
                rows.append((threads.indices[index, id], children[thread.process], *counts))
    columns = {"thread": "i8", "children": "i8"} | dict.fromkeys(_COUNTS, "f8")
    return schema.table_of(columns, rows) if rows else {}


def build(
    files: Sequence[CollectorFile],
    ranks: Numbering,
    threads: Threads,
    preempted: Sequence[Counter[int]],
) -> SystemUse:
    """Returns what the files know. `preempted` has each file's time by thread."""
    hosts = []
    for index, file in enumerate(files):
        shared = list(_shared_cores(file, index, ranks, threads, preempted[index]))
        if not (shared or file.status.contention):
            continue
        contention = file.status.contention or schema.Contention()
        hosts.append(
            ContendedHost(
                name=note_merging.host_of(file),
                threads=[threads.indices[index, each] for each in file.threads],
                shared_cores=shared,
                rivals=rivals.shares(contention),
                quota=contention.quota,
                interrupts=dict(contention.interrupts),
                stolen=dict(contention.stolen),
                commonest_softirq=contention.commonest_softirq,
            )
        )
    return SystemUse(hosts=hosts, usage=_usage(files, threads))
