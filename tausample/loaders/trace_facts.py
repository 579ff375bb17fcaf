"""What the collectors say of their traces. It needs no pandas, and reads no trace."""

from collections.abc import Sequence
from typing import Any

from tausample.loaders import numbering
from tausample.printable import counted, listed
from tausample.recording import trace_file
from tausample.recording.reader import CollectorFile


def _size(file: CollectorFile) -> int | None:
    """None if the trace is not there."""
    try:
        return trace_file.path_beside(file.path).stat().st_size
    except OSError:
        return None


def facts(files: Sequence[CollectorFile]) -> dict[str, Any] | None:
    offsets = numbering.start_offsets(files)
    found = [
        (file.status.trace | {"bytes": size}, offset)
        for file, offset in zip(files, offsets, strict=True)
        if file.status.trace and (size := _size(file)) is not None
    ]
    if not found:
        return None
    stops = [(t["stopped"] + at, t["why_stopped"]) for t, at in found if t["stopped"] is not None]
    sums = ("events", "lost", "messages_lost", "bytes")
    return {name: sum(trace[name] for trace, _ in found) for name in sums} | {
        "ranks": found[0][0]["ranks"],
        "stopped": min(stops)[0] / 1e9 if stops else None,
        "why_stopped": min(stops)[1] if stops else None,
    }


def warnings(files: Sequence[CollectorFile]) -> list[str]:
    if (trace := facts(files)) is None:
        return []
    found = []
    if short := [
        trace_file.path_beside(file.path).name
        for file in files
        if file.status.trace and (_size(file) or 0) < file.status.trace["bytes"]
    ]:
        found.append(f"{listed(short)}: missing or cut short. Copy the recording again.")
    if trace["lost"]:
        arrows = f", {trace['messages_lost']:,} of them messages, so later arrows may be wrong"
        found.append(
            f"The trace lacks {counted(trace['lost'], 'event')} that came faster than the "
            f"collector took them{arrows * bool(trace['messages_lost'])}. The profile has them. "
            "Time fewer short functions, or give the collector a core (--collector-cpus)."
        )
    if trace["ranks"] and not trace["events"]:
        found.append(
            f"Nothing was traced: no process has a rank that --trace-ranks {trace['ranks']} names. "
            "Without a launcher there are no ranks; use --trace."
        )
    return found
