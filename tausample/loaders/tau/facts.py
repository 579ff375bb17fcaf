"""What `info` says of a TAU profile. Its keys mean what they do for a recording."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tausample.analysis import rank_means
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.loaders.tau import building, finding
from tausample.profile import events
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, TIMER

_LATEST = 1e11  # seconds since the epoch; a date can still be made of it


def _rows_named(data: Measurements, pattern: str) -> Table:
    names = data.metadata["name"].tolist()
    meant = {name for name in set(names) if re.fullmatch(pattern, name)}
    return tables.take(data.metadata, np.array([name in meant for name in names], bool))


def _values(data: Measurements, pattern: str) -> list[str]:
    return list(_rows_named(data, pattern)["value"])


def _numbers(data: Measurements, pattern: str) -> list[int]:
    return [int(text) for text in _values(data, pattern) if text.isdecimal() and len(text) < 20]


def _dropped_samples(data: Measurements) -> int:
    """Returns TAU's count of dropped samples, which each thread of a process may repeat."""
    rows = _rows_named(data, "(?s)TAU_EBS_SAMPLES_DROPPED.*")
    ranks, processes = (data.threads.of(rows["thread"], name) for name in ("rank", "process"))
    firsts: dict[tuple[int, int, str], str] = {}
    keys = zip(ranks, processes, rows["name"], strict=True)
    for key, text in zip(keys, rows["value"], strict=True):
        firsts.setdefault(key, text)
    texts = firsts.values()
    return sum(int(text) for text in texts if text.isdecimal() and len(text) < 20)


def _timer_calls(data: Measurements) -> dict[str, int]:
    """Returns each timer's calls, with the timers that took longest first."""
    own = data.by_thread()
    totals = data.tree.totals(own | {"owner": np.zeros_like(own["owner"])})
    sites, flat = rank_means.flattened(data.tree, totals)
    calls: Counter[str] = Counter()
    for row in np.argsort(-flat["inclusive"], kind="stable"):
        site = sites[flat["node"][row]]
        if site.kind == TIMER and site.group not in (Group.APPLICATION, Group.ANY_CALL):
            calls[site.function or "[unnamed]"] += int(flat["calls"][row])
    return dict(calls)


def _worlds(data: Measurements) -> list[dict[str, int]]:
    """Returns each world's first rank, and its size as far as the files show it."""
    threads = data.threads.where(~data.threads["launcher"])
    worlds = (threads.where(threads["world"] == world) for world in threads.distinct("world"))
    return [
        {
            "first_rank": int((own["rank"] - own["world_rank"]).min()),
            "size": int(own["world_rank"].max()) + 1,
        }
        for own in (worlds if data.has_ranks else ())
    ]


def facts_of(source: Path) -> dict[str, Any]:
    """Returns the keys and values of `info --json`."""
    data, found = building.read(source), finding.find(source)
    assert found and data.listings
    tree, threads, rows = data.tree, data.threads, data.rows
    is_sample, is_timer = (tree.is_kind(kind)[rows["node"]] for kind in (SAMPLE, TIMER))
    event_counts: Counter[str] = Counter()
    listed = events.listed(data)
    counts = np.bincount(listed.events["event"], listed.events["count"], len(listed.event_names))
    for event, count in zip(listed.event_names, counts.tolist(), strict=True):
        event_counts[event.type.name] += int(count)
    ranks = sorted(set(threads["rank"][~threads["launcher"]].tolist()))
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
        "ranks": ranks if data.has_ranks else [],
        "worlds": _worlds(data),
        "processes": len(np.unique(threads.process_numbers())),
        "threads": len(threads),
        "samples": {
            "taken": int(rows["calls"][is_sample].sum()),
            "lost": _dropped_samples(data),
            "seconds": int(rows["exclusive"][is_sample].sum()) / 1e9,
        },
        "timer_calls": _timer_calls(data),
        "event_counts": dict(event_counts.most_common()),
        "throttled": sorted({site.function or "" for site in tree.sites if site.throttled}),
        "metric_names": data.listings.metrics,
        "metrics": {
            metric.name: rows[column][is_timer].sum().item()
            for metric, column in zip(data.metrics, data.metric_columns, strict=True)
        },
        "warnings": list(map(str, data.warnings)),
        "notes": [note.as_json() for note in data.warnings],
    }
