"""What a reader of a recording must be told: losses, damage and estimates."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tausample.cpp_names import in_brief
from tausample.loaders import deaths
from tausample.printable import counted, listed
from tausample.ranges import as_ranges
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import UNKNOWN_CONTEXT

_LOSSES = {
    "samples_lost": "Samples lost to full buffers: {:,}. Use a lower -F.",
    "events_lost": "Process events lost to full buffers: {:,}.",
    "threads_lost": "Threads that could not be followed, for lack of room or permission: {:,}.",
    "threads_passed_over": "Threads left out, with those that they start, for lack of descriptors: "
    "{:,}. The busiest were taken. Raise the limit (ulimit -n), or use `run` or the bpf backend.",
    "threads_without_slot": "Threads with samples but no timers or waits, because their table was "
    "full: {:,}.",
    "threads_dropped": "Programs not sampled because they are setuid or unreadable: {:,}.",
    "mapping_records_lost": "Mapping records lost: {:,}. Some addresses may have no name, or that "
    "of a library that was there before.",
    "clock_throttled": "Times that the kernel throttled sampling: {:,}. Use a lower -F.",
    "timer_calls_lost": "Timed calls and events not counted, because a table was full: {:,}.",
    "timer_calls_overflowed": "Timed calls nested too deep, or past the timer table's end: {:,}. "
    "They are counted under [timer overflow], and their time stays with their callers.",
    "timer_calls_in_signals": "Timer starts, stops and events not counted, because their signal "
    "handler had interrupted another: {:,}.",
    "timer_threads_lost": "Threads whose own timers could not be matched to them: {:,}.",
    "timer_processes_lost": "Processes that could not map the memory for their own timers: {:,}. "
    "It takes 230 MB of address space (ulimit -v), and a collector of the same user or root.",
    "timer_processes_refused": "Processes that got no memory for their own timers: {:,}.",
    "markers_lost": "Values of markers and tracepoints lost to a full buffer or an unreadable "
    "argument: {:,}.",
    "io_calls_lost": "I/O calls not counted, because a table was full: {:,}.",
    "io_calls_skipped": "System calls that --io missed, because it was busy on that CPU: {:,}.",
    "io_calls_pooled": "I/O calls listed under their folder or as 'other files', because there "
    "were too many files to name: {:,}. The totals are exact.",
    "io_calls_unseen": "Requests to io_uring or Linux AIO, whose bytes --io does not see: {:,}.",
    "waits_lost": "Waits not counted, because a table was full: {:,}.",
    "switches_lost": "Context switches lost to full buffers: {:,}. Blocked and preempted time are "
    "too low; the bpf backend loses none.",
    "kernel_events_skipped": "Kernel events not counted, because they interrupted the counting of "
    "another: {:,}.",
    "message_sizes_unknown": "Messages left out, because a uprobe could not read their size in "
    "this MPI: {:,}. The wrappers of `tausample run` ask the library instead.",
    "message_sizes_estimated": "Receives counted with their buffer's size, because they ignore "
    "their status and a uprobe cannot ask for one, or are MPICH's MPI_Isendrecv: {:,}. Sizes sent, "
    "and the matrix, are exact.",
    "message_peers_unknown": "Messages missing from the matrix, because their peer is outside "
    "MPI_COMM_WORLD, MPI_Init was not called, or a uprobe could not read its rank: {:,}.",
    "requests_not_followed": "Times that there were too many requests to follow: {:,}. Some sizes "
    "are missing.",
    "calls_cut_short": "Library calls that ended by jumping into other code: {:,}. A uprobe's "
    "timer stops there, so their time is too low; `tausample run` has no such limit.",
    "values_withheld": "Values of tracepoints that the daemon withheld, because they may be kernel "
    "addresses: {:,}.",
    "values_not_finite": "Event values left out because they are NaN or beyond 1e138: {:,}.",
}
_ABORTS, _MOST_ABORTS = ("MPI_Abort", "shmem_global_exit"), 3
_MOST_ALIKE = 3
# Below any of these a shortfall can be chance, or one stall of a virtual CPU.
_TELLING_PERIODS, _TELLING_SHARE, _TELLING_SECONDS = 30, 0.15, 0.1


def probed_since(files: Sequence[CollectorFile]) -> dict[str, int]:
    """The timers that may have missed calls, each with the latest time that it began at."""
    since: dict[str, int] = {}
    for file in files:
        for process in file.processes.values():
            for timer, moment in process.probed_since:
                if timer in file.timers:
                    name = file.timers[timer].label
                    since[name] = max(moment, since.get(name, 0))
    return since


def cpu_seconds(files: Sequence[CollectorFile]) -> float | None:
    """By the kernel's own account. None unless every collector got as far as reading it."""
    times: list[int | None] = []
    for file in files:
        total = file.status.counters.get("cpu_time")
        times += [thread.cpu_time for thread in file.threads.values()] if total is None else [total]
    return None if None in times else sum(filter(None, times)) / 1e9


@dataclass
class Findings:
    """What takes more than a file's outline to find."""

    unexplained: tuple[float, float] | None  # CPU seconds in no sample, and in all
    measured_nothing: bool
    without_context: int
    aborts: dict[str, set[int]]  # the ranks, by what was called and where
    inlined: set[str | None]  # functions


def findings(file: CollectorFile) -> Findings:
    samples = file.whole("samples", "context", "count", "time")
    scopes = (scope for each in file.names.values() for scope in each)
    return Findings(
        _unexplained(file, int(samples["time"].sum())),
        _measured_nothing(file),
        int(samples["count"][samples["context"] == UNKNOWN_CONTEXT].sum()),
        _aborts(file),
        {scope.function for scope in scopes if scope.kind == "inlined"},
    )


def _unexplained(file: CollectorFile, sampled: int) -> tuple[float, float] | None:
    cpu, header = cpu_seconds([file]), file.header
    if not (cpu and header and header.period) or header.sample_source or file.damaged_bytes:
        return None
    # Lost samples have a warning of their own, with another cure.
    left_out = sum(file.status.counters.get(n, 0) for n in ("samples_paused", "samples_lost"))
    missing = cpu - (sampled + left_out * header.period) / 1e9
    least = max(_TELLING_SHARE * cpu, _TELLING_PERIODS * header.period / 1e9, _TELLING_SECONDS)
    return (missing, cpu) if missing > least else None


def _of_damage(files: Sequence[CollectorFile]) -> Iterator[str]:
    if damaged := [file for file in files if file.damaged_bytes]:
        names = listed([file.path.name for file in damaged], _MOST_ALIKE)
        verb, size = "are" if len(damaged) > 1 else "is", sum(f.damaged_bytes for f in damaged)
        yield f"{names} {verb} damaged or cut short: {size:,} bytes skipped."
    unfinished = [file for file in files if file.status.ended is None]
    ends = [f"{end / 1e9:.1f}" for end in sorted(file.duration for file in unfinished)]
    if len(unfinished) == 1:
        yield (
            f"{unfinished[0].path.name} stops at {ends[0]} s: its collector is still "
            "running, or was killed or ran out of disk."
        )
    elif unfinished:
        names = listed([file.path.name for file in unfinished], _MOST_ALIKE)
        yield (
            f"{names} stop at {' to '.join(dict.fromkeys([ends[0], ends[-1]]))} s: their "
            "collectors are still running, or were killed or ran out of disk."
        )


def _of_shortfalls(files: Sequence[CollectorFile], found: Sequence[Findings]) -> Iterator[str]:
    short = [
        (f, each.unexplained) for f, each in zip(files, found, strict=True) if each.unexplained
    ]
    if short:
        missing, cpu = map(sum, zip(*(seconds for _, seconds in short), strict=True))
        hosts = listed(list(dict.fromkeys(_host(file) for file, _ in short)), _MOST_ALIKE)
        where = f" on {hosts}" * (len(files) > 1)
        is_perf = any(file.header and file.header.backend == "perf" for file, _ in short)
        cause = " The perf backend misses most of a short thread; the bpf backend does not."
        yield f"{missing:.2f} of {cpu:.2f} CPU s{where} are in no sample." + cause * is_perf


def _of_backends(files: Sequence[CollectorFile]) -> Iterator[str]:
    headers = [file.header for file in files if file.header]
    if len({each.backend for each in headers}) > 1:
        hosts = listed(sorted({each.host for each in headers if each.backend == "perf"}))
        yield (
            f"The perf backend recorded {hosts}, and bpf the rest. Kernel frames and uprobe "
            "timers are missing there, and count as 0 in means over the ranks."
        )


def _of_file(file: CollectorFile, found: Findings) -> Iterator[str]:
    yield from deaths.on_what_is_missing(file)
    counters = enumerate(file.header.counters if file.header else ())
    if scaled := [name for index, name in counters if index in file.status.estimated_counters]:
        yield f"{listed(scaled)}: scaled estimates, because the processor ran out of counters."
    if found.measured_nothing:
        yield "Nothing was measured: the program ended within the delay, or never resumed."
    for module, problems in file.problems.items():
        if module in file.modules:
            yield from (f"{file.modules[module].path}: {problem}." for problem in problems)


def _host(file: CollectorFile) -> str:
    return file.header.host if file.header else file.path.name


def said_once(files: Sequence[CollectorFile], texts: Iterable[Iterable[str]]) -> Iterator[str]:
    """Each file's texts. Where many differ only in numbers and hosts, the first's stand for all."""
    alike: dict[str, dict[int, list[str]]] = {}
    in_order: dict[str, str] = {}
    for index, (file, own) in enumerate(zip(files, texts, strict=True)):
        varying = re.compile(rf"\b{re.escape(_host(file))}\b|0x[0-9a-f]+|\d+([-.,]\d+)*")
        for text in own:
            form = in_order.setdefault(text, varying.sub("#", text))
            alike.setdefault(form, {}).setdefault(index, []).append(text)
    counts = Counter(in_order.values())
    for text, form in in_order.items():
        (first, shown), others = next(iter(alike[form].items())), len(alike[form]) - 1
        if counts[form] <= max(_MOST_ALIKE, len(shown)) or text in shown[:-1]:
            yield text
        elif text == shown[-1]:
            yield f"{text} (On {_host(files[first])}; the like on {counted(others, 'more node')}.)"


def _of_timers(files: Sequence[CollectorFile], found: Sequence[Findings]) -> Iterator[str]:
    timers = [timer for file in files for timer in file.timers.values()]
    unreturned: Counter[str] = Counter()
    brief = functools.cache(in_brief)
    for timer in timers:
        unreturned[brief(timer.name) or "unnamed functions"] += timer.unreturned
    if total := unreturned.total() + sum(
        f.status.counters.get("timers_abandoned", 0) for f in files
    ):
        names = listed([name for name, _ in (+unreturned).most_common()]) or "uprobes"
        yield (
            "Timed calls not seen to return (exit, exec, longjmp, an exception or a switch of "
            f"stacks): {total:,}. They are of {names}. Each was closed when that showed, so its "
            "time is not exact."
        )
    probed = {t.name for t in timers if t.provider == "uprobe"}
    if inlined := {name for each in found for name in each.inlined if name in probed}:
        yield (
            f"{listed(sorted(map(in_brief, filter(None, inlined))))}: samples show "
            "inlined copies too, and a probe does not see their calls."
        )


def _aborts(file: CollectorFile) -> dict[str, set[int]]:
    """The launcher then kills the other ranks, and only those are among the deaths."""
    found: dict[str, set[int]] = {}
    aborts = {t.id for t in file.timers.values() if t.name in _ABORTS}
    contexts = [context for context, (_, timer) in file.contexts.items() if timer in aborts]
    for context in contexts[:_MOST_ABORTS]:
        totals = file.whole("timers", "thread", "context")
        threads = map(file.threads.get, totals["thread"][totals["context"] == context].tolist())
        processes = (file.processes.get(thread.process) for thread in threads if thread)
        scopes = file.names.get(file.call_sites.get(context, (0,))[0], [])
        lines = [each for each in scopes if each.line and each.kind != "loop"]
        place = f" at {lines[-1].file}:{lines[-1].line}" if lines else ""
        if ranks := {p.rank or 0 for p in processes if p}:
            name = file.timers[file.contexts[context][1]].name
            found.setdefault(f"{name} was called{place}", set()).update(ranks)
    return found


def _of_aborts(found: Sequence[Findings]) -> list[str]:
    callers: dict[str, set[int]] = {}
    for each in found:
        for call, ranks in each.aborts.items():
            callers.setdefault(call, set()).update(ranks)
    return [f"{call}, by rank {as_ranges(ranks)}." for call, ranks in callers.items()]


def _measured_nothing(file: CollectorFile) -> bool:
    lives = sum((thread.end or file.duration) - thread.start for thread in file.threads.values())
    paused = int(file.whole("pauses", "time")["time"].sum())
    has_rows = any(len(each.samples["time"]) + len(each.timers["time"]) for each in file.slices)
    return paused > 0.99 * lives and not has_rows


def caveats(files: Sequence[CollectorFile], by_file: Sequence[Findings]) -> list[str]:
    """Outlines of the files will do."""
    found = [
        *_of_damage(files),
        *_of_backends(files),
        *said_once(files, (file.status.notes + file.status.timer_notes for file in files)),
        *_of_shortfalls(files, by_file),
        *said_once(files, map(_of_file, files, by_file)),
    ]
    for counter, text in _LOSSES.items():
        if count := sum(file.status.counters.get(counter, 0) for file in files):
            found.append(text.format(count))
    if count := sum(each.without_context for each in by_file):
        found.append(
            f"Samples under [context unknown], because timers changed faster than the perf backend "
            f"could follow: {count:,}."
        )
    found += _of_aborts(by_file)
    found += _of_timers(files, by_file)
    if since := probed_since(files):
        found.append(
            f"{listed(list(since))}: probed since "
            f"{max(since.values()) / 1e9:.3f} s; calls that began earlier may be missing."
        )
    return list(dict.fromkeys(found))
