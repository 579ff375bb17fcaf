"""Adds up what the collectors say of their traces. It reads no trace."""

from collections.abc import Sequence
from dataclasses import dataclass

from tausample.catalog import caveats
from tausample.catalog.notes import Note
from tausample.loaders.recording import numbering
from tausample.recording import trace_file
from tausample.recording.reader import CollectorFile


@dataclass(frozen=True, kw_only=True)
class TraceTotals:
    """What `--trace` wrote and lost, over all nodes. The fields are keys of `info --json`."""

    events: int
    lost: int
    messages_lost: int  # among those lost
    bytes: int
    ranks: str | None  # as in 0-3,7; None for all
    stopped: float | None  # the second at which the first node stopped tracing early
    why_stopped: str | None


def _size(file: CollectorFile) -> int | None:
    """Returns the size of a file's trace; None if the trace is not there."""
    try:
        return trace_file.path_beside(file.path).stat().st_size
    except OSError:
        return None


def of_recording(files: Sequence[CollectorFile]) -> TraceTotals | None:
    """Returns the totals of the traces that are there, or None if there is none."""
    offsets = numbering.start_offsets(files)
    found = [
        (file.status.trace, size, offset)
        for file, offset in zip(files, offsets, strict=True)
        if file.status.trace and (size := _size(file)) is not None
    ]
    if not found:
        return None
    stops = [
        ((trace["stopped"] + offset) / 1e9, trace["why_stopped"])
        for trace, _, offset in found
        if trace["stopped"] is not None
    ]
    stopped, why_stopped = min(stops, key=lambda stop: stop[0]) if stops else (None, None)
    return TraceTotals(
        events=sum(trace["events"] for trace, _, _ in found),
        lost=sum(trace["lost"] for trace, _, _ in found),
        messages_lost=sum(trace["messages_lost"] for trace, _, _ in found),
        bytes=sum(size for _, size, _ in found),
        ranks=found[0][0]["ranks"],
        stopped=stopped,
        why_stopped=why_stopped,
    )


def notes(files: Sequence[CollectorFile]) -> list[Note]:
    """Returns the notes on what the traces lack."""
    if (totals := of_recording(files)) is None:
        return []
    found = []
    if short := [
        trace_file.path_beside(file.path).name
        for file in files
        if file.status.trace and (_size(file) or 0) < file.status.trace["bytes"]
    ]:
        found.append(caveats.TRACE_CUT(files=short))
    if totals.lost:
        found.append(caveats.TRACE_LOST(count=totals.lost, messages=totals.messages_lost))
    if totals.ranks and not totals.events:
        found.append(caveats.NOTHING_TRACED(ranks=totals.ranks))
    return found
