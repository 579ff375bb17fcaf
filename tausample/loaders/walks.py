"""A collector file's stacks as lists of frames, for the passes that read whole stacks."""

from collections.abc import Iterator

from tausample import tables
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

Frames = tuple[int, ...]  # outermost first


def frames_of(file: CollectorFile, stack: int) -> Frames:
    frames = []
    while stack:
        caller, frame = file.stacks.get(stack, (0, 0))
        frames.append(frame)
        stack = caller if caller < stack else 0
    return tuple(reversed(frames))


def whole_stacks(file: CollectorFile) -> Iterator[tuple[int, int, int]]:
    """Thread, stack and time, of the samples and waits whose walk reached the root."""
    keys = ["thread", "stack"]
    for table in (file.whole("samples"), file.whole("waits")):
        columns = {name: table[name] for name in (*keys, "time")}
        sums = tables.sum_by(tables.take(columns, table["end"] == schema.End.ROOT), keys)
        yield from zip(*(column.tolist() for column in sums.values()), strict=True)
