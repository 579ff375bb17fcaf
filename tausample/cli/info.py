"""tausample info"""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tausample.cli import options
from tausample.cpp_names import in_brief
from tausample.printable import counted, listed, printable

_MOST_TIMERS = 5


def _tau_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    started = facts["started"] and datetime.datetime.fromtimestamp(facts["started"]).astimezone()
    job = [counted(len(facts["ranks"]), "rank")] if facts["ranks"] else []
    job += counted(facts["processes"], "process", "processes"), counted(facts["threads"], "thread")
    files = counted(facts["files"], "file")
    yield "profile", f"{facts['path']}, {facts['bytes']:,} bytes in {files} of TAU's format"
    yield "written by", facts["written_by"] or "unknown"
    yield "command", " ".join(facts["command"] or ["unknown"])
    yield "hosts", listed(facts["hosts"]) or "unknown"
    yield "started", f"{started:%Y-%m-%d %H:%M:%S %Z}" if started else "unknown"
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


def _in_words(facts: dict[str, Any]) -> str:
    return "\n".join(f"{label:<10} {printable(text)}" for label, text in _tau_lines(facts))


@click.command("info", short_help="Say what a profile holds, and how far to trust it.")
@options.source_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
def command(source: Path, as_json: bool) -> None:
    """Say what a recording or a TAU profile holds, and how far to trust it."""
    from tausample.cli import receipt
    from tausample.loaders import tau
    from tausample.loaders.summary import summarize

    if tau.holds_profiles(source):
        from tausample.loaders.tau.facts import facts_of

        facts = facts_of(source)
        print(json.dumps(facts, indent=2) if as_json else _in_words(facts))
        return
    summary = summarize(source)
    print(json.dumps(summary.facts, indent=2) if as_json else receipt.information(summary))
