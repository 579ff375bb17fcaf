"""The facts about a recording that `info` and the receipt give. It needs no pandas."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tausample.crew import Forks
from tausample.loaders import (
    caveats,
    deaths,
    file_totals,
    missing_ranks,
    numbering,
    placement,
    trace_facts,
)
from tausample.loaders.file_totals import Totals
from tausample.loaders.io_totals import io_facts
from tausample.loaders.node_files import NodeFiles
from tausample.loaders.numbering import Place
from tausample.profile.tree import Site
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import End


@dataclass(frozen=True)
class Summary:
    facts: dict[str, Any]  # what `info --json` prints
    hot_spots: list[tuple[Site, float]]  # functions and their shares, launchers aside
    deaths: list[deaths.Death]
    remarks: Sequence[str] = ()  # those of the warnings that tell of nothing amiss


def _sample_facts(files: Sequence[CollectorFile], totals: Totals) -> dict[str, Any]:
    amounts, names = totals.amounts, {end.value: end.name.lower() for end in End}
    return {
        "taken": totals.walk_ends.total(),
        "lost": sum(file.status.counters.get("samples_lost", 0) for file in files),
        "seconds": amounts["sampled"] / 1e9,
        "estimated_kernel_seconds": amounts["estimated"] / 1e9,
        "whole": amounts["whole"],
        "whole_with_guessed_frames": amounts["guessed"],
        "walked_later": amounts["walked_later"],
        "walk_ends": {names.get(end, str(end)): n for end, n in sorted(totals.walk_ends.items())},
    }


def _timer_facts(files: Sequence[CollectorFile], totals: Totals) -> dict[str, Any]:
    """The functions that were probed come first, and then the timers that took longest."""
    timers = [timer for file in files for timer in file.timers.values()]
    asked = (t for t in timers if t.group != "kernel" and not t.is_of_library)
    calls = {t.name or "[unnamed]": 0 for t in asked} | totals.timer_calls
    probed = {t.name for t in timers if t.group == "function" and t.provider == "uprobe"}
    order = sorted(calls, key=lambda n: (not (n in probed and calls[n]), -totals.timer_times[n]))
    throttled = [each.name for each in timers if each.throttled is not None]
    return {
        "timer_calls": {name: calls[name] for name in order},
        "kernel_calls": dict((+totals.kernel_calls).most_common()),
        "event_counts": dict(totals.events.most_common()),
        "throttled": list(dict.fromkeys([*throttled, *totals.throttled_events])),
        "probe_seconds": totals.amounts["cost"] / 1e9,
        "paused_share": totals.amounts["paused"] / max(totals.amounts["lives"], 1),
    }


def _wait_facts(files: Sequence[CollectorFile], totals: Totals) -> dict[str, float] | None:
    """As in reports, launchers and threads that only idle are left out, unless all do."""
    if not any(file.header and file.header.measures_waits for file in files):
        return None
    waits, has_busy = totals.waits, totals.waits[True, "threads"] > 0
    names = ("running", "blocked", "preempted")
    sums = {f"{name}_seconds": waits[has_busy, name] / 1e9 for name in names}
    return sums | {"idle_threads": waits[False, "threads"] * has_busy}


def _group_in(metadata: dict[str, str]) -> str | None:
    kinds = {"Slurm Job ID": "job", "Cgroup": "cgroup"}
    return next((f"{kind} {metadata[key]}" for key, kind in kinds.items() if key in metadata), None)


def _digest(
    has_ranks: bool, file: CollectorFile, places: dict[int, Place]
) -> tuple[CollectorFile, Totals, caveats.Findings, list[deaths.Death]]:
    totals = file_totals.of_file(file, places, has_ranks)
    return file.outline(), totals, caveats.findings(file), deaths.of_file(file)


def _read(
    source: str | os.PathLike[str],
) -> tuple[list[CollectorFile], Totals, list[caveats.Findings], list[deaths.Death]]:
    files, totals, findings, died = [], Totals(), [], []
    with contextlib.closing(Forks()) as crew:
        nodes = NodeFiles(source, crew)
        places, has_ranks = numbering.number_processes(nodes.outlines)
        by_file: list[dict[int, Place]] = [{} for _ in nodes.outlines]
        for (index, process), place in places.items():
            by_file[index][process] = place
        for outline, own, found, dead in nodes.visit(
            functools.partial(_digest, has_ranks), by_file
        ):
            files.append(outline)
            totals.add(own)
            findings.append(found)
            died.append(dead)
    return files, totals, findings, deaths.of_job(files, died)


def summarize(source: str | os.PathLike[str]) -> Summary:
    files, totals, findings, died = _read(source)
    places, has_ranks = numbering.number_processes(files)
    missing = missing_ranks.find(files, places, has_ranks)
    headers = [file.header for file in files if file.header]
    offsets = numbering.start_offsets(files)
    # Only the collector of `run` itself knows the whole command, and how it ended.
    first = min(files, key=lambda file: not file.header or file.header.joined)
    header = first.header
    period, sampled_on = (header.period, header.sample_source) if header else (0, None)
    counters: Counter[str] = Counter()
    for file in files:
        counters.update(file.status.counters)
    trace = trace_facts.facts(files)
    facts = {
        "path": os.fspath(source),
        "format_version": schema.VERSION,
        "bytes": sum(file.path.stat().st_size for file in files) + (trace or {}).get("bytes", 0),
        "command": header and header.command,
        "attached_pid": header and header.attached_pid,
        "backend": header and header.backend,
        "through_daemon": bool(header and header.through_daemon),
        "attached_to": header and _group_in(header.metadata),
        "frequency": 1e9 / period if period and not sampled_on else None,
        "sample_source": sampled_on,
        "events_in_period": period if sampled_on else None,
        "settings_file": header and header.metadata.get("tausample Settings File"),
        "hosts": sorted({each.host for each in headers}),
        "started": min((each.started for each in headers), default=None),
        "duration": max(at + file.duration for at, file in zip(offsets, files, strict=True)) / 1e9,
        "ended": first.status.ended,
        "exit_status": first.status.exit_status,
        "ranks": sorted({p.rank for p in places.values() if has_ranks and not p.is_launcher}),
        "job_size": missing.job_size,
        "missing_ranks": missing.ranks,
        "processes": len(places),
        "launcher_processes": sum(place.is_launcher for place in places.values()),
        "threads": sum(len(file.threads) for file in files),
        "cpu_seconds": caveats.cpu_seconds(files),
        "samples": _sample_facts(files, totals),
        **_timer_facts(files, totals),
        "waits": _wait_facts(files, totals),
        "io": io_facts(totals.io, totals.io_files),
        "trace": trace,
        "deaths": list(map(deaths.facts, died)),
        "held_seconds": totals.amounts["held"] / 1e9,
        "metrics": dict(totals.metrics),
        "binding": placement.warnings(list(totals.shared_cores.elements())),
        "probed_since": {name: at / 1e9 for name, at in caveats.probed_since(files).items()},
        "counters": dict(counters),
        "modules": [
            {"path": path, "build_id": build_id}
            for path, build_id in dict.fromkeys(
                (module.path, module.build_id) for file in files for module in file.modules.values()
            )
        ],
        "warnings": [
            *deaths.warnings(died),
            *missing.warnings,
            *caveats.said_once(files, (filter(None, [file.status.advice]) for file in files)),
            *caveats.caveats(files, findings),
            *trace_facts.warnings(files),
        ],
    }
    times = totals.hot_spots
    hot_spots = [(site, time / max(times.total(), 1)) for site, time in times.most_common(5)]
    return Summary(facts, hot_spots, died, missing.warnings * missing.is_intended)
