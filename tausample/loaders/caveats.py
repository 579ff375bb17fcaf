"""What a reader of a recording must be told: losses, damage and estimates."""

from collections.abc import Iterator, Sequence

from tausample.recording.reader import CollectorFile

_LOSSES = {
    "samples_lost": "Samples lost to full buffers: {:,}. Use a lower -F.",
    "events_lost": "Process events lost to full buffers: {:,}.",
    "threads_lost": "Threads that could not be followed, for lack of room or permission: {:,}.",
    "threads_dropped": "Programs not sampled because they are setuid or unreadable: {:,}.",
    "mapping_records_lost": "Mapping records lost: {:,}. Some addresses may have no name, or that "
    "of a library that was there before.",
    "clock_throttled": "Times that the kernel throttled sampling: {:,}. Use a lower -F.",
    "timer_calls_lost": "Timed calls not counted, because the timer table was full: {:,}.",
    "timer_calls_overflowed": "Timed calls nested too deep, or past the timer table's end: {:,}. "
    "They are counted under [timer overflow], and their time stays with their callers.",
    "timers_abandoned": "Timed calls not seen to return (exit, exec, longjmp, an exception or a "
    "switch of stacks): {:,}. Each was closed when that showed, so its time is not exact.",
}
# Below this many periods, or share of the CPU time, a shortfall can be chance.
_TELLING_PERIODS, _TELLING_SHARE = 30, 0.15
_MOST_NAMES = 5


def probed_since(files: Sequence[CollectorFile]) -> dict[str, int]:
    """The timers that may have missed calls, each with the latest time that it began at."""
    since: dict[str, int] = {}
    for file in files:
        for process in file.processes.values():
            for timer, moment in process.probed_since:
                if timer in file.timers:
                    name = file.timers[timer].name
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
    if not (cpu and header and header.period) or file.damaged_bytes:
        return
    missing = cpu - int(file.all_samples()["time"].sum()) / 1e9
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
    yield from _unexplained(file)
    for module, problems in file.problems.items():
        if module in file.modules:
            yield from (f"{file.modules[module].path}: {problem}." for problem in problems)


def caveats(files: Sequence[CollectorFile]) -> list[str]:
    found = [text for file in files for text in _of_file(file)]
    for counter, text in _LOSSES.items():
        if count := sum(file.status.counters.get(counter, 0) for file in files):
            found.append(text.format(count))
    if since := probed_since(files):
        more = f" and {len(since) - _MOST_NAMES} more" if len(since) > _MOST_NAMES else ""
        found.append(
            f"{', '.join(list(since)[:_MOST_NAMES])}{more}: probed since "
            f"{max(since.values()) / 1e9:.3f} s; calls that began earlier may be missing."
        )
    return list(dict.fromkeys(found))
