"""A recording's summary in words: the receipt after a run, and `info`."""

import datetime
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tausample import heap_events, message_names
from tausample.cli import death_lines
from tausample.cpp_names import in_brief
from tausample.exporters.names import function_name
from tausample.loaders import deaths
from tausample.loaders.summary import Summary, summarize
from tausample.printable import counted, listed, printable
from tausample.recording.schema import WHOLE_ENDS, End, end_text

_LONGEST_NAME = 70
_MOST_TIMERS = 5
_MOST_HOSTS = 8

Line = tuple[str, str]


def _share(part: float, whole: float) -> str:
    """Never rounds up to 100%."""
    return f"{int(1000 * part / whole) / 10:.1f}%"


def _short(function: str) -> str:
    name = in_brief(function)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _job(facts: dict[str, Any]) -> str:
    parts = [counted(len(facts["ranks"]), "rank")] if facts["ranks"] else []
    if len(facts["hosts"]) > 1:
        parts.append(counted(len(facts["hosts"]), "host"))
    parts += [
        counted(facts["processes"], "process", "processes"),
        counted(facts["threads"], "thread"),
    ]
    return f"{', '.join(parts)}, {facts['duration']:.1f} s"


def _backend(facts: dict[str, Any]) -> str:
    return f"{facts['backend'] or 'unknown'}{', through the daemon' * facts['through_daemon']}"


def _sample_lines(facts: dict[str, Any]) -> Iterator[Line]:
    samples, cpu = facts["samples"], facts["cpu_seconds"]
    if not (facts["frequency"] or facts["sample_source"] or samples["taken"]):
        yield "samples", "off"
        return
    taken, rate = (
        samples["taken"],
        f" at {round(facts['frequency'], 4 if facts['frequency'] < 1 else 0):g} Hz"
        if facts["frequency"]
        else "",
    )
    if facts["sample_source"]:
        rate = f", one for every {facts['events_in_period']:,} of {facts['sample_source']}"
    covered = f"; they stand for {samples['seconds']:.2f} of {cpu:.2f} CPU s" if cpu else ""
    if facts["paused_share"]:
        covered = f"; they stand for {samples['seconds']:.2f} CPU s"
    covered *= not facts["sample_source"]
    if (kernel := samples["estimated_kernel_seconds"]) >= 0.005:
        covered += f", {kernel:.2f} s of it estimated as [kernel]"
    yield "samples", f"{taken:,} taken{rate}, {samples['lost']:,} lost{covered}"
    if not taken:
        return
    parts = [f"{_share(samples['whole'], taken)} whole"]
    if guessed := samples["whole_with_guessed_frames"]:
        parts[0] += f" ({guessed:,} with guessed frames)"
    if facts["backend"] == "bpf":
        parts.append(f"{_share(taken - samples['walked_later'], taken)} walked in BPF")
    yield "stacks", ", ".join(parts)
    ends = {end: samples["walk_ends"].get(end.name.lower()) for end in End if end not in WHOLE_ENDS}
    if cuts := [f"{count:,} {end_text(end)}" for end, count in ends.items() if count]:
        cure = "; the bpf backend needs no copy" * bool(
            facts["backend"] == "perf" and ends[End.COPY]
        )
        yield "cut", ", ".join(cuts) + cure


def _timer_lines(facts: dict[str, Any]) -> Iterator[Line]:
    timers = list(facts["timer_calls"].items())
    uncalled = sum(not calls for _, calls in timers[_MOST_TIMERS:])
    for index, (name, calls) in enumerate(timers[:_MOST_TIMERS]):
        yield "" if index else "timers", f"{_short(name)}: {counted(calls, 'call')}"
    if len(timers) > _MOST_TIMERS:
        yield (
            "",
            f"and {len(timers) - _MOST_TIMERS:,} more"
            + f", {uncalled:,} never called" * bool(uncalled),
        )
    events = facts["event_counts"]
    if sent := events.get(message_names.SENT):
        yield "messages", f"{sent:,} sent; see --view mpi and --view matrix"
    others = [name for name in events if not message_names.is_about_messages(name)]
    if others := [name for name in others if not name.startswith("TAU_SIGNAL")]:
        counts = listed([f"{name}: {counted(events[name], 'value')}" for name in others], 3)
        yield "events", counts + "; see --view memory" * (heap_events.ALLOCATE in events)
    if throttled := facts["throttled"]:
        names = listed(list(map(_short, throttled)))
        yield "throttled", f"{names}: later calls are not counted; --no-throttle keeps them"
    if (cost := facts["probe_seconds"]) and (cpu := facts["cpu_seconds"]):
        amount = f"{cost:.2f} s" if cost >= 0.1 else f"{max(cost * 1e3, 0.1):.1f} ms"
        yield "overhead", f"probes cost about {amount}, {min(cost / cpu, 1):.1%} of the CPU time"
    if (held := facts["held_seconds"]) >= 0.1:
        yield (
            "held",
            f"threads waited {held:.1f} s for their probes; see [BLOCKED] [probe overhead]",
        )
    if share := facts["paused_share"]:
        yield "paused", f"{share:.1%} of the run is left out"


def _kernel_lines(facts: dict[str, Any]) -> Iterator[Line]:
    waits, words = facts["waits"] or {}, ("running", "blocked", "preempted")
    if total := sum(waits.get(f"{word}_seconds", 0) for word in words):
        text = ", ".join(f"{waits[f'{word}_seconds'] / total:.1%} {word}" for word in words)
        idle = waits["idle_threads"]
        yield "wall time", text + f", without {counted(idle, 'idle thread')}" * bool(idle)
    if reused := facts["counters"].get("waits_not_walked"):
        yield "waits", f"{reused:,} in quick succession got the stack of an earlier one"
    if io := facts["io"]:
        read = f"{io['bytes_read']:,} bytes in {counted(io['reads'], 'read')}"
        written = f"{io['bytes_written']:,} in {counted(io['writes'], 'write')}"
        yield "I/O", f"{read}, {written}, of {counted(io['files'], 'file')}; see --view io"
    for label, key in (("kernel", "kernel_calls"), ("counters", "metrics")):
        if facts[key]:
            yield label, listed([f"{name}: {count:,}" for name, count in facts[key].items()], 4)


def _trace_lines(facts: dict[str, Any]) -> Iterator[Line]:
    if trace := facts["trace"]:
        ranks = trace["ranks"]
        whose = f" of {'rank' if ranks.isdigit() else 'ranks'} {ranks}" if ranks else ""
        size = f"{trace['bytes']:,} bytes"
        yield (
            "trace",
            f"{counted(trace['events'], 'event')}{whose} in {size}, {trace['lost']:,} lost",
        )
        if trace["stopped"] is not None:
            yield (
                "",
                f"stopped at {trace['stopped']:.2f} s ({trace['why_stopped']}); profiling went on",
            )


def _findings(summary: Summary, is_brief: bool) -> Iterator[Line]:
    facts = summary.facts
    if facts["settings_file"]:
        yield "settings", facts["settings_file"]
    yield from _sample_lines(facts)
    yield from _timer_lines(facts)
    yield from _kernel_lines(facts)
    yield from _trace_lines(facts)
    for index, (site, share) in enumerate(summary.hot_spots):
        where = (
            "not sampled" if site.function == "[kernel]" else os.path.basename(site.module or "")
        )
        name = _short(site.function or "") + f" ({where})" * bool(where and site.function)
        yield "" if index else "hot spots", f"{share:5.1%}  {name or function_name(site)}"
    of_crashes = deaths.warnings(summary.deaths)
    for text in (*facts["binding"], *facts["warnings"]):
        if text not in of_crashes:
            yield "note" if text in summary.remarks else "warning", text
    yield from death_lines.lines(summary.deaths, is_brief)


def _aligned(lines: Iterable[Line], indent: str) -> str:
    return "\n".join(f"{indent}{label:<10} {printable(text)}" for label, text in lines)


def receipt(recording: Path) -> str:
    summary = summarize(recording)
    facts, path = summary.facts, str(recording)
    lines = [
        ("backend", _backend(facts)),
        *_findings(summary, is_brief=True),
        ("next", f"tausample report {shlex.quote('./' + path if path[0] == '-' else path)}"),
    ]
    return f"tausample: recorded {_job(facts)} in {printable(path)}\n{_aligned(lines, '  ')}\n"


def information(summary: Summary) -> str:
    facts = summary.facts
    status = "" if facts["exit_status"] is None else f", with status {facts['exit_status']}"
    started = facts["started"] and datetime.datetime.fromtimestamp(facts["started"]).astimezone()
    target = facts["attached_pid"] or facts["attached_to"]
    attached = f"attached to {target}" if target else "unknown"
    lines = [
        ("recording", f"{facts['path']}, {facts['bytes']:,} bytes"),
        ("command", shlex.join(facts["command"]) if facts["command"] else attached),
        ("hosts", listed(facts["hosts"], _MOST_HOSTS) or "unknown"),
        ("started", f"{started:%Y-%m-%d %H:%M:%S %Z}" if started else "unknown"),
        ("ended", f"{facts['ended']}{status}" if facts["ended"] else "not finished"),
        ("job", _job(facts)),
        ("backend", _backend(facts)),
        *_findings(summary, is_brief=False),
    ]
    return _aligned(lines, "")
