"""Finds what a reader of a recording must be told: its losses, damage and estimates."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tausample.catalog import caveats
from tausample.catalog.notes import Note, of_losses
from tausample.loaders.summary import fatal_signals, note_merging, untimed
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import UNKNOWN_CONTEXT, Provider
from tausample.text.cpp_names import in_brief
from tausample.text.ranges import as_ranges

_ABORTS, _MOST_ABORTS = ("MPI_Abort", "shmem_global_exit"), 3
# Unsampled CPU time below any of these can be chance, or one stall of a virtual CPU.
_LEAST_PERIODS, _LEAST_SHARE, _LEAST_SECONDS = 30, 0.15, 0.1

AbortCall = tuple[str, str | None]  # the function, and the file and line that called it


@dataclass(kw_only=True)
class Findings:
    """The evidence for notes that needs all of a file, and not only its outline."""

    unsampled: tuple[float, float] | None  # the CPU seconds that are in no sample, and all of them
    paused: Counter[int]  # nanoseconds, by thread
    measured_nothing: bool
    samples_without_context: int
    aborts: dict[AbortCall, set[int]]  # the ranks that made each call
    inlined_functions: set[str | None]


def probed_since(files: Sequence[CollectorFile]) -> dict[str, float]:
    """Returns the timers that may have missed calls, each with the latest second it began at."""
    since: dict[str, float] = {}
    for file in files:
        for process in file.processes.values():
            for timer, moment in process.probed_since:
                if timer in file.timers:
                    name = file.timers[timer].label
                    since[name] = max(moment / 1e9, since.get(name, 0.0))
    return since


def cpu_seconds(files: Sequence[CollectorFile]) -> float | None:
    """Returns the CPU time by the kernel's account; None unless every collector has read it."""
    times: list[int | None] = []
    for file in files:
        total = file.status.counters.get("cpu_time")
        times += [thread.cpu_time for thread in file.threads.values()] if total is None else [total]
    return None if None in times else sum(filter(None, times)) / 1e9


def counters(files: Sequence[CollectorFile]) -> Counter[str]:
    """Returns the sums of the collectors' counters, most of which count losses."""
    sums: Counter[str] = Counter()
    for file in files:
        sums.update(file.status.counters)
    return sums


def _unsampled(file: CollectorFile, sampled: int) -> tuple[float, float] | None:
    cpu, header = cpu_seconds([file]), file.header
    if not (cpu and header and header.period) or header.sample_source or file.damaged_bytes:
        return None
    # Lost samples have a warning of their own, with another hint. At a lowered rate, each stood for
    # an unknown time.
    if all(file.status.counters.get(name) for name in ("samples_lost", "samples_skipped")):
        return None
    left_out = sum(file.status.counters.get(n, 0) for n in ("samples_paused", "samples_lost"))
    missing = cpu - (sampled + left_out * header.period) / 1e9
    least = max(_LEAST_SHARE * cpu, _LEAST_PERIODS * header.period / 1e9, _LEAST_SECONDS)
    return (missing, cpu) if missing > least else None


def _measured_nothing(file: CollectorFile) -> bool:
    lives = sum((thread.end or file.duration) - thread.start for thread in file.threads.values())
    paused = int(file.whole("pauses", "time")["time"].sum())
    has_rows = any(len(each.samples["time"]) + len(each.timers["time"]) for each in file.slices)
    return paused > 0.99 * lives and not has_rows


def _paused(file: CollectorFile) -> Counter[int]:
    pauses, found = file.whole("pauses", "thread", "time"), Counter[int]()
    for thread, time in zip(pauses["thread"].tolist(), pauses["time"].tolist(), strict=True):
        found[thread] += time
    return found


def _aborts(file: CollectorFile) -> dict[AbortCall, set[int]]:
    """Finds the calls of MPI_Abort. The fatal signals show only the ranks that were then killed."""
    found: dict[AbortCall, set[int]] = {}
    aborts = {t.id for t in file.timers.values() if t.name in _ABORTS}
    contexts = [context for context, (_, timer) in file.contexts.items() if timer in aborts]
    for context in contexts[:_MOST_ABORTS]:
        totals = file.whole("timers", "thread", "context")
        threads = map(file.threads.get, totals["thread"][totals["context"] == context].tolist())
        processes = (file.processes.get(thread.process) for thread in threads if thread)
        scopes = file.names.get(file.call_sites.get(context, (0,))[0], [])
        lines = [each for each in scopes if each.line and each.kind != "loop"]
        position = f"{lines[-1].file}:{lines[-1].line}" if lines else None
        if ranks := {p.rank or 0 for p in processes if p}:
            name = file.timers[file.contexts[context][1]].name
            found.setdefault((name, position), set()).update(ranks)
    return found


def findings(file: CollectorFile) -> Findings:
    """Examines one whole file."""
    samples = file.whole("samples", "context", "count", "time")
    scopes = (scope for each in file.names.values() for scope in each)
    return Findings(
        unsampled=_unsampled(file, int(samples["time"].sum())),
        measured_nothing=_measured_nothing(file),
        paused=_paused(file),
        samples_without_context=int(samples["count"][samples["context"] == UNKNOWN_CONTEXT].sum()),
        aborts=_aborts(file),
        inlined_functions={scope.function for scope in scopes if scope.kind == "inlined"},
    )


def _of_damage(files: Sequence[CollectorFile]) -> Iterator[Note]:
    if damaged := [file for file in files if file.damaged_bytes]:
        yield caveats.DAMAGED(
            files=[file.path.name for file in damaged],
            bytes=sum(file.damaged_bytes for file in damaged),
        )
    if unfinished := [file for file in files if file.status.ended is None]:
        ends = [file.duration / 1e9 for file in unfinished]
        names = [file.path.name for file in unfinished]
        yield caveats.UNFINISHED(files=names, earliest=min(ends), latest=max(ends))


def _of_backends(files: Sequence[CollectorFile]) -> Iterator[Note]:
    headers = [file.header for file in files if file.header]
    if len({each.backend for each in headers}) > 1:
        hosts = sorted({each.host for each in headers if each.backend == "perf"})
        yield caveats.MIXED_BACKENDS(perf_hosts=hosts)


def _of_unsampled_time(files: Sequence[CollectorFile], found: Sequence[Findings]) -> Iterator[Note]:
    short = [(f, each.unsampled) for f, each in zip(files, found, strict=True) if each.unsampled]
    if short:
        hosts = list(dict.fromkeys(note_merging.host_of(file) for file, _ in short))
        yield caveats.UNSAMPLED_TIME(
            seconds=sum(missing for _, (missing, _) in short),
            cpu_seconds=sum(cpu for _, (_, cpu) in short),
            hosts=hosts if len(files) > 1 else [],
            is_perf=any(file.header and file.header.backend == "perf" for file, _ in short),
        )


def _of_file(file: CollectorFile, found: Findings) -> Iterator[Note]:
    yield from fatal_signals.perf_backend_notes(file)
    names = enumerate(file.header.counters if file.header else ())
    if scaled := [name for index, name in names if index in file.status.estimated_counters]:
        yield caveats.SCALED_COUNTERS(names=scaled)
    if found.measured_nothing:
        yield caveats.NOTHING_MEASURED()
    for module, problems in file.problems.items():
        for problem in problems if module in file.modules else ():
            own = {"binary": file.modules[module].path, "problem": problem.code}
            yield Note(caveats.BINARY_PROBLEM.code, problem.values | own)


def _of_aborts(found: Sequence[Findings]) -> Iterator[Note]:
    callers: dict[AbortCall, set[int]] = defaultdict(set)
    for each in found:
        for call, ranks in each.aborts.items():
            callers[call] |= ranks
    for (function, position), ranks in callers.items():
        yield caveats.ABORTED(function=function, position=position, ranks=as_ranges(ranks))


def _of_timers(files: Sequence[CollectorFile], found: Sequence[Findings]) -> Iterator[Note]:
    timers = [timer for file in files for timer in file.timers.values()]
    unreturned: Counter[str] = Counter()
    brief = functools.cache(in_brief)
    for timer in timers:
        if timer.unreturned:
            unreturned[brief(timer.name) or "unnamed functions"] += timer.unreturned
    abandoned = sum(file.status.counters.get("timers_abandoned", 0) for file in files)
    if count := unreturned.total() + abandoned:
        names = [name for name, _ in (+unreturned).most_common()]
        yield caveats.UNRETURNED_CALLS(count=count, names=names)
    probed = {timer.name for timer in timers if timer.provider == Provider.UPROBE}
    if inlined := {name for each in found for name in each.inlined_functions if name in probed}:
        yield caveats.INLINED_COPIES(names=sorted(map(in_brief, filter(None, inlined))))
    if since := probed_since(files):
        yield caveats.PROBED_LATE(
            names=list(since), seconds=max(since.values()), who=untimed.who_was_probed_late(files)
        )


def notes(files: Sequence[CollectorFile], by_file: Sequence[Findings]) -> list[Note]:
    """Returns the notes on a whole recording, each once. The files' outlines will do."""
    found = [
        *_of_damage(files),
        *_of_backends(files),
        *note_merging.merged(files, (file.status.notes for file in files)),
        *untimed.notes(files),
        *_of_unsampled_time(files, by_file),
        *note_merging.merged(files, map(_of_file, files, by_file)),
        *of_losses(counters(files)),
    ]
    if count := sum(each.samples_without_context for each in by_file):
        found.append(caveats.CONTEXT_UNKNOWN(count=count))
    found += _of_aborts(by_file)
    found += _of_timers(files, by_file)
    return list(dict.fromkeys(found))
