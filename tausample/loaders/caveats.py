"""What a reader of a recording must be told: losses, damage and estimates."""

from collections.abc import Iterator, Sequence

from tausample.recording.reader import CollectorFile

_LOSSES = {
    "samples_lost": "{:,} samples were lost to full buffers; use a lower -F.",
    "events_lost": "{:,} process events were lost to full buffers.",
    "threads_lost": "{:,} threads could not be followed: the kernel had no room for them.",
    "mapping_records_lost": "{:,} mapping records were lost; some addresses may lack names.",
    "clock_throttled": "The kernel throttled sampling {:,} times; use a lower -F.",
    "timer_calls_lost": "{:,} timed calls were not counted: the timer table was full.",
    "timer_calls_overflowed": "{:,} timed calls were nested too deep or found the timer table "
    "full. They are counted under [timer overflow], and their time stays with their callers.",
    "timers_abandoned": "{:,} timed calls did not return (exit, exec, longjmp or an exception), "
    "and were closed at the thread's next probe or its end.",
}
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


def _of_file(file: CollectorFile) -> Iterator[str]:
    if file.damaged_bytes:
        yield f"{file.path.name} is damaged or cut short: {file.damaged_bytes:,} bytes skipped."
    if file.status.ended is None:
        yield (
            f"{file.path.name} stops at {file.duration / 1e9:.1f} s: its collector is still "
            "running, or was killed or ran out of disk."
        )
    yield from file.status.notes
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
