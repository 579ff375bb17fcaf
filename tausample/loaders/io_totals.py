"""The I/O of a recording in a few figures, for `info` and the receipt."""

from collections import Counter
from collections.abc import Collection

from tausample import io_events, tables
from tausample.recording.reader import CollectorFile


def traffic(
    file: CollectorFile, launcher_threads: Collection[int]
) -> tuple[Counter[str], Counter[str]]:
    """The amounts, and the files' names. As in reports, launchers are left out."""
    amounts, names = Counter[str](), Counter[str]()
    meanings = {each.id: io_events.parse(each.name) for each in file.events.values()}
    if not any(meanings.values()):
        return amounts, names
    values = file.whole("events", "thread", "event", "count", "sum")
    values = tables.take(values, ~tables.is_in(values.pop("thread"), launcher_threads))
    sums = tables.sum_by(values, ["event"])
    for event, count, total in zip(*(column.tolist() for column in sums.values()), strict=True):
        meaning = meanings.get(event)
        if not meaning or meaning.is_mpi or meaning.quantity != "bytes":
            continue
        if meaning.file:
            names[meaning.file] += 1
        else:
            amounts["bytes_written" if meaning.is_write else "bytes_read"] += round(total)
            amounts["writes" if meaning.is_write else "reads"] += count
    return amounts, names


def io_facts(amounts: Counter[str], names: Counter[str]) -> dict[str, int] | None:
    facts = {key: amounts[key] for key in ("bytes_read", "reads", "bytes_written", "writes")}
    return facts | {"files": len(names)} if names else None
