"""What a reader of a recording must be told: losses, damage and estimates."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tausample.cpp_names import in_brief
from tausample.loaders import deaths
from tausample.printable import listed
from tausample.ranges import as_ranges
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import UNKNOWN_CONTEXT

_LOSSES = {
    "samples_lost": "Samples lost to full buffers: {:,}. Use a lower -F.",
    "events_lost": "Process events lost to full buffers: {:,}.",
    "threads_lost": "Threads that could not be followed, for lack of room or permission: {:,}.",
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
    "their status and a uprobe cannot ask for one: {:,}. Sizes sent, and the matrix, are exact.",
    "message_peers_unknown": "Messages missing from the matrix, because their peer is outside "
    "MPI_COMM_WORLD or a uprobe could not read its rank: {:,}.",
    "requests_not_followed": "Times that there were too many requests to follow: {:,}. Some sizes "
    "are missing.",
    "calls_cut_short": "Library calls that ended by jumping into other code: {:,}. A uprobe's "
    "timer stops there, so their time is too low; `tausample run` has no such limit.",
    "values_withheld": "Values of tracepoints that the daemon withheld, because they may be kernel "
    "addresses: {:,}.",
    "values_not_finite": "Event values left out because they are NaN or beyond 1e138: {:,}.",
}
_ABORTS, _MOST_ABORTS = ("MPI_Abort", "shmem_global_exit"), 3
# Below this many periods, or share of the CPU time, a shortfall can be chance.
_TELLING_PERIODS, _TELLING_SHARE = 30, 0.15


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


def _unexplained(file: CollectorFile) -> Iterator[str]:
    cpu, header = cpu_seconds([file]), file.header
    if not (cpu and header and header.period) or header.sample_source or file.damaged_bytes:
        return
    paused = file.status.counters.get("samples_paused", 0) * header.period
    missing = cpu - (int(file.whole("samples")["time"].sum()) + paused) / 1e9
    if missing > max(_TELLING_SHARE * cpu, _TELLING_PERIODS * header.period / 1e9):
        cause = " The perf backend misses most of a short thread; the bpf backend does not."
        text = f"{missing:.2f} of {cpu:.2f} CPU s are in no sample."
        yield text + cause if header.backend == "perf" else text


def _of_file(file: CollectorFile) -> Iterator[str]:
    if file.damaged_bytes:
        yield f"{file.path.name} is damaged or cut short: {file.damaged_bytes:,} bytes skipped."
    if file.status.ended is None:
        yield (
            f"{file.path.name} stops at {file.duration / 1e9:.1f} s: its collector is still "
            "running, or was killed or ran out of disk."
        )
    yield from file.status.notes
    yield from file.status.timer_notes
    yield from _unexplained(file)
    yield from deaths.on_what_is_missing(file)
    if file.header and (scaled := file.status.estimated_counters):
        names = listed([file.header.counters[index] for index in scaled])
        yield f"{names}: scaled estimates, because the processor ran out of counters."
    yield from _of_pauses(file)
    for module, problems in file.problems.items():
        if module in file.modules:
            yield from (f"{file.modules[module].path}: {problem}." for problem in problems)


def _of_timers(files: Sequence[CollectorFile]) -> Iterator[str]:
    timers = [timer for file in files for timer in file.timers.values()]
    unreturned: Counter[str] = Counter()
    for timer in timers:
        unreturned[in_brief(timer.name) or "unnamed functions"] += timer.unreturned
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
    scopes = (scope for file in files if probed for each in file.names.values() for scope in each)
    if inlined := probed & {scope.function for scope in scopes if scope.kind == "inlined"}:
        yield (
            f"{listed(sorted(map(in_brief, filter(None, inlined))))}: samples show "
            "inlined copies too, and a probe does not see their calls."
        )


def _of_aborts(files: Sequence[CollectorFile]) -> Iterator[str]:
    """The launcher then kills the other ranks, and only those are among the deaths."""
    for file in files:
        aborts = {t.id for t in file.timers.values() if t.name in _ABORTS}
        contexts = [context for context, (_, timer) in file.contexts.items() if timer in aborts]
        for context in contexts[:_MOST_ABORTS]:
            totals = file.whole("timers")
            threads = map(file.threads.get, totals["thread"][totals["context"] == context].tolist())
            processes = (file.processes.get(thread.process) for thread in threads if thread)
            ranks = sorted({p.rank or 0 for p in processes if p})
            scopes = file.names.get(file.call_sites.get(context, (0,))[0], [])
            lines = [each for each in scopes if each.line and each.kind != "loop"]
            place = f" at {lines[-1].file}:{lines[-1].line}" if lines else ""
            if ranks:
                name = file.timers[file.contexts[context][1]].name
                yield f"{name} was called{place}, by rank {as_ranges(ranks)}."


def _of_pauses(file: CollectorFile) -> Iterator[str]:
    lives = sum((thread.end or file.duration) - thread.start for thread in file.threads.values())
    paused = int(file.whole("pauses")["time"].sum())
    if paused > 0.99 * lives and not len(file.whole("samples")["time"]) + len(
        file.whole("timers")["time"]
    ):
        yield "Nothing was measured: the program ended within the delay, or never resumed."


def caveats(files: Sequence[CollectorFile]) -> list[str]:
    found = [text for file in files for text in _of_file(file)]
    for counter, text in _LOSSES.items():
        if count := sum(file.status.counters.get(counter, 0) for file in files):
            found.append(text.format(count))
    tables = (file.whole("samples") for file in files)
    if count := sum(int(t["count"][t["context"] == UNKNOWN_CONTEXT].sum()) for t in tables):
        found.append(
            f"Samples under [context unknown], because timers changed faster than the perf backend "
            f"could follow: {count:,}."
        )
    found += _of_aborts(files)
    found += _of_timers(files)
    if since := probed_since(files):
        found.append(
            f"{listed(list(since))}: probed since "
            f"{max(since.values()) / 1e9:.3f} s; calls that began earlier may be missing."
        )
    return list(dict.fromkeys(found))
