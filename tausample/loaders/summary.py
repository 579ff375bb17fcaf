"""The facts about a recording that `info` and the receipt give. It needs no pandas."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tausample import io_events, tables
from tausample.loaders import deaths, late_names, numbering, placement
from tausample.loaders.caveats import caveats, cpu_seconds, probed_since
from tausample.loaders.io_totals import io_facts
from tausample.loaders.sites import frame_sites
from tausample.profile.tree import IDLE_SHARE, UNWIND, Site
from tausample.recording import reader, schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import End, SampleFlag


@dataclass(frozen=True)
class Summary:
    facts: dict[str, Any]  # what `info --json` prints
    hot_spots: list[tuple[Site, float]]  # functions and their shares, launchers aside
    deaths: list[deaths.Death]


def _hot_spots(files: Sequence[CollectorFile], launchers: set[tuple[int, int]]) -> Counter[Site]:
    times: Counter[Site] = Counter()
    for index, file in enumerate(files):
        samples = file.whole("samples")
        skipped = [t.id for t in file.threads.values() if (index, t.process) in launchers]
        samples = tables.take(samples, ~np.isin(samples["thread"], skipped))
        weights = samples["count" if file.header and file.header.sample_source else "time"]
        by_stack = tables.sum_by({"stack": samples["stack"], "time": weights}, ["stack"])
        by_frame: Counter[int] = Counter()
        for stack, time in zip(by_stack["stack"].tolist(), by_stack["time"].tolist(), strict=True):
            by_frame[file.stacks.get(stack, (0, 0))[1]] += time
        for frame, time in by_frame.items():
            site = frame_sites(file, frame)[-1] if frame else Site(UNWIND, "note", "[kernel]")
            times[site._replace(file=None, line=0, guessed=False)] += time
    return times


def _sample_facts(files: Sequence[CollectorFile]) -> dict[str, Any]:
    samples = tables.concatenate([file.whole("samples") for file in files])
    seconds = int(samples["time"].sum()) / 1e9
    is_estimated = samples["flags"] & SampleFlag.ESTIMATED != 0
    estimated = int(samples["time"][is_estimated].sum()) / 1e9
    samples = tables.take(samples, ~is_estimated)
    counts, ends, flags = samples["count"], samples["end"], samples["flags"]
    is_whole, is_guessed = np.isin(ends, schema.WHOLE_ENDS), flags & SampleFlag.GUESSED != 0
    names = {end.value: end.name.lower() for end in End}
    return {
        "taken": int(counts.sum()),
        "lost": sum(file.status.counters.get("samples_lost", 0) for file in files),
        "seconds": seconds,
        "estimated_kernel_seconds": estimated,
        "whole": int(counts[is_whole].sum()),
        "whole_with_guessed_frames": int(counts[is_whole & is_guessed].sum()),
        "walked_later": int(counts[flags & SampleFlag.LATE != 0].sum()),
        "walk_ends": {
            names.get(end, str(end)): int(counts[ends == end].sum())
            for end in np.unique(ends).tolist()
        },
    }


def _timer_facts(files: Sequence[CollectorFile], launchers: set[tuple[int, int]]) -> dict[str, Any]:
    """The timers that took longest come first."""
    asked = (t for f in files for t in f.timers.values() if t.group != "kernel")
    calls = Counter({t.name or "[unnamed]": 0 for t in asked if not t.is_of_library})
    kernel_calls: Counter[str] = Counter()
    times: Counter[str] = Counter()
    events: Counter[str] = Counter()
    cost = paused = lives = 0
    for index, file in enumerate(files):
        totals = file.whole("timers")
        totals = tables.sum_by(
            {key: totals[key] for key in ("context", "calls", "time")}, ["context"]
        )
        for context, count, time in zip(
            *(column.tolist() for column in totals.values()), strict=True
        ):
            if timer := file.timers.get(file.contexts.get(context, (0, 0))[1]):
                (kernel_calls if timer.group == "kernel" else calls)[timer.name or "[unnamed]"] += (
                    count
                )
                times[timer.name or "[unnamed]"] += time
                cost += count * timer.cost
        values, pauses = file.whole("events"), file.whole("pauses")
        counts = np.bincount(values["event"], values["count"], max(file.events, default=0) + 1)
        for event in file.events.values():
            cost += (count := int(counts[event.id])) * event.cost
            if not (meaning := io_events.parse(event.name)) or meaning.is_mpi:  # see io_facts
                events[event.name] += count
        threads = [t for t in file.threads.values() if (index, t.process) not in launchers]
        lives += sum((thread.end or file.duration) - thread.start for thread in threads)
        paused += int(pauses["time"][np.isin(pauses["thread"], [t.id for t in threads])].sum())
    records: list[schema.Timer | schema.Event] = [t for f in files for t in f.timers.values()]
    records += (event for file in files for event in file.events.values())
    return {
        "timer_calls": {name: calls[name] for name in sorted(calls, key=lambda name: -times[name])},
        "kernel_calls": dict((+kernel_calls).most_common()),
        "event_counts": dict(events.most_common()),
        "throttled": list({each.name: None for each in records if each.throttled is not None}),
        "probe_seconds": cost / 1e9,
        "paused_share": paused / max(lives, 1),
    }


def _wait_facts(
    files: Sequence[CollectorFile], launchers: set[tuple[int, int]]
) -> dict[str, float] | None:
    """As in reports, launchers and threads that only idle are left out, unless all do."""
    if not any(file.header and file.header.measures_waits for file in files):
        return None
    threads = []
    for index, file in enumerate(files):
        blocked, preempted = placement.off_cpu_times(file)
        paused = file.whole("pauses")
        paused_times = np.bincount(
            paused["thread"], paused["time"], max(file.threads, default=0) + 1
        )
        for each in file.threads.values():
            if (index, each.process) not in launchers:
                life = (each.end or file.duration) - each.start - paused_times[each.id]
                waits = blocked[each.id], preempted[each.id]
                threads.append((max(life - sum(waits), 0), *waits))
    busy = [times for times in threads if times[0] > IDLE_SHARE * sum(times)] or threads
    names = ("running_seconds", "blocked_seconds", "preempted_seconds")
    sums = {name: sum(times[i] for times in busy) / 1e9 for i, name in enumerate(names)}
    return sums | {"idle_threads": len(threads) - len(busy)}


def _held_seconds(files: Sequence[CollectorFile]) -> float:
    """How long threads waited for the collector to place their probes and timers."""
    total = 0
    for file in files:
        ours = {id for id, module in file.modules.items() if module.kind == "overhead"}
        frames = {id for id, frame in file.frames.items() if frame[0] in ours}
        stacks = [id for id, (_, frame) in file.stacks.items() if frame in frames]
        waits = file.whole("waits")
        is_held = np.isin(waits["stack"], stacks) & (waits["cause"] != schema.Cause.PREEMPTED)
        total += int(waits["time"][is_held].sum())
    return total / 1e9


def _metric_totals(files: Sequence[CollectorFile]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for file in files:
        table = file.whole("samples" if file.header and file.header.backend == "perf" else "timers")
        if "stack" not in table:
            table = tables.take(table, table["context"] == schema.ROOT_CONTEXT)
        for name, terms in file.header.metrics.items() if file.header else ():
            totals[name] += sum(w * int(np.sum(table.get(f"counter_{i}", 0))) for w, i in terms)
    return dict(totals)


def summarize(source: str | os.PathLike[str]) -> Summary:
    files = reader.read(source)
    for file in files:
        late_names.fill_in(file)
    places, has_ranks = numbering.number_processes(files)
    launchers = {key for key, place in places.items() if place.is_launcher}
    headers = [file.header for file in files if file.header]
    header = headers[0] if headers else None
    period, sampled_on = (header.period, header.sample_source) if header else (0, None)
    threads = [thread for file in files for thread in file.threads.values()]
    counters: Counter[str] = Counter()
    for file in files:
        counters.update(file.status.counters)
    died = deaths.of_files(files)
    facts = {
        "path": os.fspath(source),
        "format_version": schema.VERSION,
        "bytes": sum(file.path.stat().st_size for file in files),
        "command": header and header.command,
        "attached_pid": header and header.attached_pid,
        "backend": header and header.backend,
        "frequency": 1e9 / period if period and not sampled_on else None,
        "sample_source": sampled_on,
        "events_in_period": period if sampled_on else None,
        "settings_file": header and header.metadata.get("tausample Settings File"),
        "hosts": sorted({each.host for each in headers}),
        "started": min((each.started for each in headers), default=None),
        "duration": max(file.duration for file in files) / 1e9,
        "ended": files[0].status.ended,
        "exit_status": files[0].status.exit_status,
        "ranks": sorted({p.rank for p in places.values() if has_ranks and not p.is_launcher}),
        "processes": len(places),
        "launcher_processes": len(launchers),
        "threads": len(threads),
        "cpu_seconds": cpu_seconds(files),
        "samples": _sample_facts(files),
        **_timer_facts(files, launchers),
        "waits": _wait_facts(files, launchers),
        "io": io_facts(files, launchers),
        "deaths": list(map(deaths.facts, died)),
        "held_seconds": _held_seconds(files),
        "metrics": _metric_totals(files),
        "binding": placement.warnings(files, places, has_ranks),
        "probed_since": {name: moment / 1e9 for name, moment in probed_since(files).items()},
        "counters": dict(counters),
        "modules": [
            {"path": path, "build_id": build_id}
            for path, build_id in dict.fromkeys(
                (module.path, module.build_id) for file in files for module in file.modules.values()
            )
        ],
        "warnings": [
            *deaths.warnings(died),
            *{file.status.advice for file in files} - {None},
            *caveats(files),
        ],
    }
    times = _hot_spots(files, launchers)
    hot_spots = [(site, time / max(times.total(), 1)) for site, time in times.most_common(5)]
    return Summary(facts, hot_spots, died)
