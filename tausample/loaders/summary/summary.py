"""Reads a recording's files one at a time, and adds them up to its run summary."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from tausample.analysis.rules import figures, launcher_time, overhead
from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.loaders.recording import numbering
from tausample.loaders.recording.node_files import NodeFiles, without_garbage_collection
from tausample.loaders.recording.numbering import RankId
from tausample.loaders.summary import (
    caveats,
    cpu_binding,
    fatal_signals,
    metric_marks,
    missing_ranks,
    note_merging,
    rivals,
    sample_totals,
    thread_totals,
    timer_totals,
    topics,
    trace_totals,
)
from tausample.loaders.summary.facts import Binary, Counts, Job, RunSummary, Setup
from tausample.loaders.summary.sample_totals import SampleTotals
from tausample.loaders.summary.timer_totals import TimerTotals
from tausample.loaders.workers import Forks
from tausample.profile.system_use import SharedCores
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_GROUP_KINDS = {"Slurm Job ID": "job", "Cgroup": "cgroup"}  # by the name of the metadata


@dataclass(kw_only=True)
class _Totals:
    """What is kept of the files that have been read."""

    # These have an element for each file.
    outlines: list[CollectorFile] = field(default_factory=list)
    findings: list[caveats.Findings] = field(default_factory=list)
    killed: list[list[fatal_signals.KilledProcess]] = field(default_factory=list)
    threads: list[Table] = field(default_factory=list)

    samples: SampleTotals = field(default_factory=SampleTotals)
    functions: SampledFunctions = field(default_factory=SampledFunctions)
    timers: timer_totals.Split = field(default_factory=timer_totals.Split.empty)
    by_topic: list[topics.Topic] = field(default_factory=topics.empty)
    shared_cores: list[SharedCores] = field(default_factory=list)
    held_time: int = 0

    def add(self, other: "_Totals") -> None:
        self.outlines += other.outlines
        self.findings += other.findings
        self.killed += other.killed
        self.threads += other.threads
        self.samples.add(other.samples)
        self.functions.update(other.functions)
        self.timers.add(other.timers)
        for topic, more in zip(self.by_topic, other.by_topic, strict=True):
            topic.add(more)
        self.shared_cores += other.shared_cores
        self.held_time += other.held_time


def _of_file(has_ranks: bool, file: CollectorFile, rank_ids: dict[int, RankId]) -> _Totals:
    """Adds up one file, perhaps in a worker process. `rank_ids` are by process."""
    launchers = {process for process, rank_id in rank_ids.items() if rank_id.is_launcher}
    launcher_threads = {each.id for each in file.threads.values() if each.process in launchers}
    _, preempted = cpu_binding.off_cpu_times(file)
    events = timer_totals.event_sums(file)
    return _Totals(
        outlines=[file.outline()],
        findings=[caveats.findings(file)],
        killed=[fatal_signals.of_file(file)],
        threads=[thread_totals.of_file(file, rank_ids)],
        samples=sample_totals.of_file(file),
        functions=sample_totals.by_function(file, launcher_threads),
        timers=timer_totals.of_file(file, events, rank_ids),
        by_topic=topics.of_file(file, events, launcher_threads),
        shared_cores=list(cpu_binding.shared_cores(file, preempted, rank_ids, has_ranks)),
        held_time=thread_totals.held_time(file),
    )


def _read(source: str | os.PathLike[str]) -> _Totals:
    totals = _Totals()
    with contextlib.closing(Forks()) as pool:
        files = NodeFiles(source, pool)
        numbered = numbering.number_processes(files.outlines)
        rank_ids: list[dict[int, RankId]] = [{} for _ in files.outlines]
        for (index, process), rank_id in numbered.ids.items():
            rank_ids[index][process] = rank_id
        for found in files.visit(functools.partial(_of_file, numbered.has_ranks), rank_ids):
            totals.add(found)
    return totals


def _setup(header: schema.Header | None) -> Setup:
    if header is None:
        return Setup()
    metadata, counter = header.metadata, header.sample_source
    groups = (f"{kind} {metadata[key]}" for key, kind in _GROUP_KINDS.items() if key in metadata)
    return Setup(
        command=header.command,
        attached_pid=header.attached_pid,
        backend=header.backend,
        through_daemon=header.through_daemon,
        attached_to=next(groups, None),
        frequency=1e9 / header.period if header.period and not counter else None,
        sample_source=counter,
        events_in_period=header.period if counter else None,
        settings_file=metadata.get("tausample Settings File"),
        architecture=header.architecture,
    )


def _job(
    files: Sequence[CollectorFile],
    status: schema.Status,
    numbered: numbering.Numbering,
    missing: missing_ranks.Missing,
) -> Job:
    headers, ids = [file.header for file in files if file.header], numbered.ids.values()
    return Job(
        hosts=sorted({each.host for each in headers}),
        started=min((each.started for each in headers), default=None),
        ended=status.ended,
        exit_status=status.exit_status,
        ranks=sorted({each.rank for each in ids if numbered.has_ranks and not each.is_launcher}),
        job_size=missing.job_size,
        missing_ranks=missing.ranks,
        processes=len(ids),
        launcher_processes=sum(each.is_launcher for each in ids),
        threads=sum(len(file.threads) for file in files),
        cpu_seconds=caveats.cpu_seconds(files),
    )


def _counts(
    timers: TimerTotals, files: Sequence[CollectorFile], numbered: numbering.Numbering
) -> Counts:
    return Counts(
        timer_calls=timers.calls_in_order(files),
        kernel_calls=dict((+timers.kernel_calls).most_common()),
        event_counts=timers.events_in_order(numbered),
        metrics=dict(timers.metrics),
    )


def _launcher_time(
    files: Sequence[CollectorFile], numbered: numbering.Numbering
) -> launcher_time.LauncherTime | None:
    return launcher_time.if_large(
        (
            numbered.ids[index, thread.process].is_launcher,
            file.processes[thread.process].executable,
            (thread.cpu_time or 0) / 1e9,
        )
        for index, file in enumerate(files)
        for thread in file.threads.values()
        if thread.process in file.processes
    )


def _duration(files: Sequence[CollectorFile]) -> float:
    offsets = numbering.start_offsets(files)
    return max(at + file.duration for at, file in zip(offsets, files, strict=True)) / 1e9


@without_garbage_collection()
def summarize(source: str | os.PathLike[str]) -> RunSummary:
    """Returns the facts of the recording at `source`."""
    totals = _read(source)
    files, threads = totals.outlines, tables.concatenate(totals.threads)
    timers = totals.timers.whole()
    numbered = numbering.number_processes(files)
    missing = missing_ranks.find(files, numbered)
    killed = fatal_signals.of_job(files, totals.killed)
    trace = trace_totals.of_recording(files)
    # Only the collector of `run` itself knows the whole command, and how it ended.
    first = min(files, key=lambda file: not file.header or file.header.joined)
    job = _job(files, first.status, numbered, missing)
    estimate = timers.estimated_cost / 1e9
    modules = (module for file in files for module in file.modules.values())
    binaries = (Binary(m.path, m.build_id) for m in modules if m.kind != schema.ModuleKind.PYTHON)
    advice = ([file.status.advice] if file.status.advice else [] for file in files)
    return RunSummary(
        path=os.fspath(source),
        format_version=first.version or schema.VERSION,
        bytes=sum(file.path.stat().st_size for file in files) + (trace.bytes if trace else 0),
        setup=_setup(first.header),
        job=job,
        worlds=numbered.worlds,
        figures=figures.compute(
            thread_totals.thread_times(threads, first.header, numbered.has_ranks),
            totals.functions,
            duration=_duration(files),
            estimated_overhead=overhead.estimated(estimate, job.cpu_seconds),
        ),
        samples=totals.samples,
        counts=_counts(timers, files, numbered),
        counts_in_ranks=_counts(totals.timers.ranks, files, numbered),
        estimated_metrics=metric_marks.estimated(files),
        user_mode_metrics=metric_marks.user_mode_only(files),
        launcher_time=_launcher_time(files, numbered),
        throttled=timers.throttled(files),
        probed_since=caveats.probed_since(files),
        estimated_probe_seconds=estimate,
        held_seconds=totals.held_time / 1e9,
        paused_share=thread_totals.paused_share(threads),
        topics=totals.by_topic,
        trace=trace,
        killed=killed,
        counters=dict(caveats.counters(files)),
        binaries=list(dict.fromkeys(binaries)),
        rivals=rivals.of_job(files),
        binding_notes=cpu_binding.notes(totals.shared_cores),
        notes=[
            *fatal_signals.crash_notes(killed),
            *missing.notes,
            *note_merging.merged(files, advice),
            *caveats.notes(files, totals.findings),
            *trace_totals.notes(files),
        ],
    )
