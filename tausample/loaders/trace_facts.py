"""What the collectors say of their traces. It needs no pandas, and reads no trace."""

from collections.abc import Sequence
from typing import Any

from tausample.loaders import numbering
from tausample.printable import counted
from tausample.recording.reader import CollectorFile


def facts(files: Sequence[CollectorFile]) -> dict[str, Any] | None:
    offsets = numbering.start_offsets(files)
    found = [(f.status.trace, at) for f, at in zip(files, offsets, strict=True) if f.status.trace]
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
    if trace["lost"]:
        arrows = f", {trace['messages_lost']:,} of them messages, so later arrows may be wrong"
        found.append(
            f"The trace lacks {counted(trace['lost'], 'event')} that came faster than the "
            f"collector took them{arrows * bool(trace['messages_lost'])}. The profile has them. "
            "Time fewer short functions, or give the collector a core (--collector-cpus)."
        )
    if trace["ranks"] and not trace["events"]:
        found.append(f"Nothing was traced: no process had a rank in {trace['ranks']}.")
    return found
