"""What `info` says of a TAU profile. A key that a recording has too means the same."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tausample.loaders.tau import building, finding
from tausample.profile import heap, views
from tausample.profile.measurements import Measurements
from tausample.profile.partial_tree import ANY_CALL
from tausample.profile.tree import SAMPLE, TIMER

_LATEST = 1e11  # seconds since the epoch; a date can still be made of it


def _values(data: Measurements, pattern: str) -> list[str]:
    is_meant = data.metadata["name"].astype(str).str.fullmatch(pattern)
    return list(data.metadata["value"][is_meant])


def _numbers(data: Measurements, pattern: str) -> list[int]:
    return [int(text) for text in _values(data, pattern) if text.isdecimal() and len(text) < 20]


def _dropped_samples(data: Measurements) -> int:
    """Each of a process's threads may repeat the counts of the others."""
    rows = data.metadata[data.metadata["name"].astype(str).str.match("TAU_EBS_SAMPLES_DROPPED")]
    rows = rows.join(data.threads[["rank", "process"]], on="thread")
    texts = rows.drop_duplicates(["rank", "process", "name"])["value"]
    return sum(int(text) for text in texts if text.isdecimal() and len(text) < 20)


def _timer_calls(data: Measurements) -> dict[str, int]:
    """The timers that took longest come first."""
    own = data.by_thread()
    totals = data.tree.totals(own | {"owner": np.zeros_like(own["owner"])})
    sites, flat = views.flattened(data.tree, totals)
    calls: Counter[str] = Counter()
    for row in np.argsort(-flat["inclusive"], kind="stable"):
        site = sites[flat["node"][row]]
        if site.kind == TIMER and site.group not in ("application", ANY_CALL):
            calls[site.function or "[unnamed]"] += int(flat["calls"][row])
    return dict(calls)


def facts_of(source: Path) -> dict[str, Any]:
    data, found = building.read(source), finding.find(source)
    assert found and data.listings
    tree, threads, rows = data.tree, data.threads, data.rows
    is_sample, is_timer = (tree.is_kind(kind)[rows["node"]] for kind in (SAMPLE, TIMER))
    events: Counter[str] = Counter()
    counts = np.bincount(data.events["event"], data.events["count"], len(data.event_names))
    for name, count in zip(data.event_names, counts.tolist(), strict=True):
        events[heap.title(name, whole_paths=True)] += int(count)
    versions = [f"tausample {each}" for each in _values(data, "tausample Version")[:1]]
    versions += [f"TAU {each}" for each in _values(data, "TAU Version")[:1]]
    started = min(_numbers(data, "Starting Timestamp"), default=0) / 1e6
    return {
        "path": os.fspath(source),
        "format": "tau-merged" if found.merged else "tau",
        "files": len(found.paths),
        "bytes": sum(path.stat().st_size for path in found.paths),
        "written_by": next(iter(versions), None),
        "command": next((line.split() for line in _values(data, "Command Line")), None),
        "hosts": sorted(set(threads["host"])),
        "started": started if 0 < started < _LATEST else None,
        "duration": float(data.slices[0, 1]) / 1e9,
        "ranks": sorted(set(threads["rank"][~threads["launcher"]].tolist())) * data.has_ranks,
        "processes": len(threads.groupby(["rank", "process"])),
        "threads": len(threads),
        "samples": {
            "taken": int(rows["calls"][is_sample].sum()),
            "lost": _dropped_samples(data),
            "seconds": int(rows["exclusive"][is_sample].sum()) / 1e9,
        },
        "timer_calls": _timer_calls(data),
        "event_counts": dict(events.most_common()),
        "throttled": sorted({site.function or "" for site in tree.sites if site.throttled}),
        "metric_names": data.listings.metrics,
        "metrics": {
            metric.name: rows[column][is_timer].sum().item()
            for metric, column in zip(data.metrics, data.metric_columns, strict=True)
        },
        "warnings": list(data.warnings),
    }
