"""A collector file's stacks as lists of frames, for the passes that read whole stacks."""

from collections.abc import Collection, Iterator

from tausample.columns import tables
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

Frames = tuple[int, ...]  # outermost first


def frames_of(file: CollectorFile, stack: int) -> Frames:
    """Returns a stack's frames, outermost first."""
    frames = []
    while stack:
        caller, frame = file.stacks.get(stack, (0, 0))
        frames.append(frame)
        stack = caller if caller < stack else 0
    return tuple(reversed(frames))


def whole_stacks(
    file: CollectorFile, threads: Collection[int] | None = None
) -> Iterator[tuple[int, int, int]]:
    """Yields thread, stack and time for the samples and waits that were unwound to the root."""
    keys = ["thread", "stack"]
    for name in ("samples", "waits"):
        table = file.whole(name, *keys, "time", "end")
        is_wanted = table.pop("end") == schema.End.ROOT
        if threads is not None:
            is_wanted &= tables.is_in(table["thread"], threads)
        sums = tables.sum_by(tables.take(table, is_wanted), keys)
        yield from zip(*(column.tolist() for column in sums.values()), strict=True)
