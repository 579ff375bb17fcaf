"""The I/O of a recording in a few figures, for `info` and the receipt."""

from collections.abc import Container, Sequence

import numpy as np

from tausample import io_events, tables
from tausample.recording.reader import CollectorFile


def io_facts(
    files: Sequence[CollectorFile], launchers: Container[tuple[int, int]]
) -> dict[str, int] | None:
    """As in reports, launchers are left out."""
    facts = dict.fromkeys(("bytes_read", "reads", "bytes_written", "writes"), 0)
    names = set()
    for index, file in enumerate(files):
        values = file.whole("events")
        skipped = [t.id for t in file.threads.values() if (index, t.process) in launchers]
        values = tables.take(values, ~np.isin(values["thread"], skipped))
        sums = tables.sum_by({key: values[key] for key in ("event", "count", "sum")}, ["event"])
        for event, count, total in zip(*(column.tolist() for column in sums.values()), strict=True):
            meaning = io_events.parse(file.events[event].name) if event in file.events else None
            if not meaning or meaning.is_mpi or meaning.quantity != "bytes":
                continue
            if meaning.file:
                names.add(meaning.file)
            else:
                facts["bytes_written" if meaning.is_write else "bytes_read"] += round(total)
                facts["writes" if meaning.is_write else "reads"] += count
    return facts | {"files": len(names)} if names else None
