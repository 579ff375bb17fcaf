"""Lays a run summary out as `info --json` prints it. Scripts rely on these keys."""

import dataclasses
from collections import Counter
from typing import Any

from tausample.loaders.summary.facts import Counts, RunSummary
from tausample.loaders.summary.fatal_signals import KilledProcess
from tausample.recording.schema import End

_END_NAMES = {end.value: end.name.lower() for end in End}


def _samples(summary: RunSummary) -> dict[str, Any]:
    samples = summary.samples
    ends = sorted(samples.by_end.items())
    python = {
        "with_python_frames": samples.with_python,
        "with_estimated_python_frames": samples.with_estimated_python,
    }
    return {
        "taken": samples.taken,
        "without_launchers": summary.figures.samples,
        "lost": samples.lost,
        "seconds": samples.time / 1e9,
        "estimated_kernel_seconds": samples.estimated_kernel_time / 1e9,
        "estimated_thread_seconds": samples.estimated_thread_time / 1e9,
        "whole": samples.whole,
        "whole_with_guessed_frames": samples.with_guessed_frames,
        **(python if samples.with_python else {}),
        "walked_later": samples.deferred,
        "walk_ends": {_END_NAMES.get(end, str(end)): count for end, count in ends},
    }


def _event_counts(summary: RunSummary, found: Counts) -> dict[str, int]:
    left_out = {
        kind.kind
        for topic in summary.topics
        if not topic.is_in_event_counts
        for kind in topic.kinds
    }
    counts: Counter[str] = Counter()
    for event, count in found.event_counts.items():
        if event.kind not in left_out:
            counts[event.name] += count
    return dict(counts.most_common())


def _without_launchers(summary: RunSummary) -> dict[str, Any] | None:
    """Returns the ranks' own counts, if they differ from the whole."""
    if (counts := summary.counts_in_ranks) == summary.counts:
        return None
    return vars(counts) | {"event_counts": _event_counts(summary, counts)}


def _killed(killed: KilledProcess) -> dict[str, Any]:
    record = killed.record
    return {
        "is_crash": killed.is_crash,
        "is_routine": killed.is_routine,
        "rank": killed.rank,
        "pid": killed.process.pid,
        "executable": killed.process.executable,
        "thread": killed.thread,
        "time": killed.time,
        "signal": record.signal,
        "reason": record.reason,
        "address": record.address,
        "sender": record.sender,
        "ending": record.ending,
        "timers": killed.timers,
        "stack": [
            {"function": site.function, "file": site.file, "line": site.line, "module": site.module}
            for site in killed.stack
        ],
        "stack_cut": killed.cut,
    }


def _fields(facts: Any) -> dict[str, Any] | None:
    return None if facts is None else dataclasses.asdict(facts)


def of(summary: RunSummary) -> dict[str, Any]:
    """Returns the keys and values of `info --json`."""
    figures = summary.figures
    return {
        "path": summary.path,
        "format_version": summary.format_version,
        "bytes": summary.bytes,
        **dataclasses.asdict(summary.setup),
        "duration": figures.duration,
        **dataclasses.asdict(summary.job),
        "worlds": [{"first_rank": each.first_rank, "size": each.size} for each in summary.worlds],
        "samples": _samples(summary),
        "hot_spots": list(map(dataclasses.asdict, figures.hot_spots)),
        "timer_calls": summary.counts.timer_calls,
        "kernel_calls": summary.counts.kernel_calls,
        "event_counts": _event_counts(summary, summary.counts),
        "without_launchers": _without_launchers(summary),
        "launcher_time": _fields(summary.launcher_time),
        "throttled": summary.throttled,
        "probe_seconds": figures.overhead.seconds if figures.overhead else 0.0,
        "overhead": _fields(figures.overhead),
        "paused_share": summary.paused_share,
        "waits": _fields(figures.wall_time),
        **{topic.key: topic.as_json() for topic in summary.topics},
        "trace": _fields(summary.trace),
        "deaths": list(map(_killed, summary.killed)),
        "held_seconds": summary.held_seconds,
        "metrics": summary.counts.metrics,
        "estimated_metrics": sorted(summary.estimated_metrics),
        "user_mode_metrics": sorted(summary.user_mode_metrics),
        "binding": [note.text for note in summary.binding_notes],
        "probed_since": summary.probed_since,
        "counters": summary.counters,
        "modules": [each._asdict() for each in summary.binaries],
        "trust": [check._asdict() for check in summary.checks],
        "warnings": [note.text for note in summary.notes],
        "notes": [note.as_json() for note in (*summary.binding_notes, *summary.notes)],
    }
