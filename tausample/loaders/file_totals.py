"""What one file adds to a recording's summary. Files are added one at a time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np

from tausample import io_events, tables
from tausample.loaders import io_totals, placement
from tausample.loaders.numbering import Place
from tausample.loaders.sites import frame_sites
from tausample.profile.tree import IDLE_SHARE, UNWIND, Site
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import SampleFlag
from tausample.tables import Table


@dataclass
class Totals:
    """Times are in nanoseconds."""

    amounts: Counter[str] = field(default_factory=Counter)
    walk_ends: Counter[int] = field(default_factory=Counter)
    hot_spots: Counter[Site] = field(default_factory=Counter)
    timer_calls: Counter[str] = field(default_factory=Counter)
    kernel_calls: Counter[str] = field(default_factory=Counter)
    timer_times: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)
    throttled_events: Counter[str] = field(default_factory=Counter)
    metrics: Counter[str] = field(default_factory=Counter)
    # By whether threads are busy, and then "threads", "running", "blocked" or "preempted".
    waits: Counter[tuple[bool, str]] = field(default_factory=Counter)
    io: Counter[str] = field(default_factory=Counter)
    io_files: Counter[str] = field(default_factory=Counter)
    shared_cores: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Totals") -> None:
        for each in fields(self):
            getattr(self, each.name).update(getattr(other, each.name))


def _add_hot_spots(totals: Totals, file: CollectorFile, launchers: set[int]) -> None:
    weight = "count" if file.header and file.header.sample_source else "time"
    samples = file.whole("samples", "thread", "stack", weight)
    samples = tables.take(samples, ~tables.is_in(samples.pop("thread"), launchers))
    by_stack = tables.sum_by(samples, ["stack"])
    by_frame: Counter[int] = Counter()
    for stack, time in zip(by_stack["stack"].tolist(), by_stack[weight].tolist(), strict=True):
        by_frame[file.stacks.get(stack, (0, 0))[1]] += time
    for frame, time in by_frame.items():
        site = frame_sites(file, frame)[-1] if frame else Site(UNWIND, "note", "[kernel]")
        totals.hot_spots[site._replace(file=None, line=0, guessed=False)] += time


def _add_samples(totals: Totals, file: CollectorFile) -> None:
    sums = tables.sum_by(file.whole("samples", "end", "flags", "count", "time"), ["end", "flags"])
    for end, flags, count, time in zip(*(each.tolist() for each in sums.values()), strict=True):
        totals.amounts["sampled"] += time
        if flags & SampleFlag.ESTIMATED:
            totals.amounts["estimated"] += time
            continue
        totals.walk_ends[end] += count
        totals.amounts["walked_later"] += count * bool(flags & SampleFlag.LATE)
        if end in schema.WHOLE_ENDS:
            totals.amounts["whole"] += count
            totals.amounts["guessed"] += count * bool(flags & SampleFlag.GUESSED)


def _add_timers(totals: Totals, file: CollectorFile) -> None:
    sums = tables.sum_by(file.whole("timers", "context", "calls", "time"), ["context"])
    for context, count, time in zip(*(column.tolist() for column in sums.values()), strict=True):
        if timer := file.timers.get(file.contexts.get(context, (0, 0))[1]):
            calls = totals.kernel_calls if timer.group == "kernel" else totals.timer_calls
            calls[timer.name or "[unnamed]"] += count
            totals.timer_times[timer.name or "[unnamed]"] += time
            totals.amounts["cost"] += count * timer.cost
    values = tables.sum_by(file.whole("events", "event", "count"), ["event"])
    counts = dict(zip(values["event"].tolist(), values["count"].tolist(), strict=True))
    for event in file.events.values():
        totals.amounts["cost"] += (count := counts.get(event.id, 0)) * event.cost
        if not (meaning := io_events.parse(event.name)) or meaning.is_mpi:  # see io_totals
            totals.events[event.name] += count
        if event.throttled is not None:
            totals.throttled_events[event.name] += 1


def _add_lives(
    totals: Totals, file: CollectorFile, launchers: set[int], off_cpu: placement.OffCpu
) -> None:
    pauses = tables.sum_by(file.whole("pauses"), ["thread"])
    paused = dict(zip(pauses["thread"].tolist(), pauses["time"].tolist(), strict=True))
    for thread in (each for each in file.threads.values() if each.id not in launchers):
        life, pause = (thread.end or file.duration) - thread.start, paused.get(thread.id, 0)
        totals.amounts.update(lives=life, paused=pause)
        blocked, preempted = (times[thread.id] for times in off_cpu)
        running = max(life - pause - blocked - preempted, 0)
        # In a short attach, the moments before waits are measured would pass for work.
        worked = running if thread.cpu_time is None else min(running, thread.cpu_time)
        is_busy = worked > IDLE_SHARE * (running + blocked + preempted)
        parts = {"threads": 1, "running": running, "blocked": blocked, "preempted": preempted}
        for name, amount in parts.items():
            totals.waits[is_busy, name] += amount


def _held_time(file: CollectorFile) -> int:
    """How long threads waited for the collector to place their probes and timers."""
    if not (ours := {id for id, module in file.modules.items() if module.kind == "overhead"}):
        return 0
    frames = {id for id, frame in file.frames.items() if frame[0] in ours}
    stacks = [id for id, (_, frame) in file.stacks.items() if frame in frames]
    waits = file.whole("waits", "stack", "cause", "time")
    is_held = tables.is_in(waits["stack"], stacks) & (waits["cause"] != schema.Cause.PREEMPTED)
    return int(waits["time"][is_held].sum())


def _add_metrics(totals: Totals, file: CollectorFile) -> None:
    if not (file.header and file.header.metrics):
        return
    table: Table = file.whole("samples" if file.header.backend == "perf" else "timers")
    if "stack" not in table:
        table = tables.take(table, table["context"] == schema.ROOT_CONTEXT)
    for name, terms in file.header.metrics.items():
        totals.metrics[name] += sum(w * int(np.sum(table.get(f"counter_{i}", 0))) for w, i in terms)


def of_file(file: CollectorFile, places: Mapping[int, Place], has_ranks: bool) -> Totals:
    """`places` are by process. As in reports, launchers' threads are left out."""
    totals, off_cpu = Totals(), placement.off_cpu_times(file)
    processes = {process for process, place in places.items() if place.is_launcher}
    launchers = {each.id for each in file.threads.values() if each.process in processes}
    _add_hot_spots(totals, file, launchers)
    _add_samples(totals, file)
    _add_timers(totals, file)
    _add_lives(totals, file, launchers, off_cpu)
    _add_metrics(totals, file)
    totals.amounts["held"] = _held_time(file)
    totals.io, totals.io_files = io_totals.traffic(file, launchers)
    totals.shared_cores.update(placement.shared_cores(file, off_cpu[1], places, has_ranks))
    return totals
