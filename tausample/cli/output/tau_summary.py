"""Words the facts of a TAU profile, for `info`."""

from collections.abc import Iterator
from typing import Any

from tausample.cli.output.labelled_lines import Line, aligned, local_time
from tausample.text.cpp_names import in_brief
from tausample.text.printable import counted, listed

_MOST_TIMERS = 5


def _lines(facts: dict[str, Any]) -> Iterator[Line]:
    job = [counted(len(facts["ranks"]), "rank")] if facts["ranks"] else []
    job += counted(facts["processes"], "process", "processes"), counted(facts["threads"], "thread")
    files = counted(facts["files"], "file")
    yield "profile", f"{facts['path']}, {facts['bytes']:,} bytes in {files} of TAU's format"
    yield "written by", facts["written_by"] or "unknown"
    yield "command", " ".join(facts["command"] or ["unknown"])
    yield "hosts", listed(facts["hosts"]) or "unknown"
    yield "started", local_time(facts["started"])
    yield "job", ", ".join([*job, f"{facts['duration']:.1f} s"])
    yield "metrics", ", ".join(facts["metric_names"])
    samples = f"{facts['samples']['taken']:,} taken, {facts['samples']['lost']:,} lost"
    yield "samples", samples if any(facts["samples"].values()) else "none"
    timers = list(facts["timer_calls"].items())
    for index, (name, calls) in enumerate(timers[:_MOST_TIMERS]):
        yield "" if index else "timers", f"{in_brief(name)}: {counted(calls, 'call')}"
    if len(timers) > _MOST_TIMERS:
        yield "", f"and {len(timers) - _MOST_TIMERS:,} more"
    if facts["event_counts"]:
        counts = facts["event_counts"].items()
        yield "events", listed([f"{name}: {counted(n, 'value')}" for name, n in counts], 3)
    if facts["throttled"]:
        yield "throttled", f"{listed(facts['throttled'])}: later calls are not counted"
    yield from (("warning", text) for text in facts["warnings"])


def in_full(facts: dict[str, Any]) -> str:
    """Returns the text of `info`. `facts` are what `info --json` prints."""
    return aligned(_lines(facts))
