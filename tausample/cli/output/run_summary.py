"""Words a run summary: briefly when a recording ends, and in full for `info`."""

import shlex
from collections.abc import Collection, Iterator

from tausample.analysis import support_code
from tausample.analysis.rules import mpi_names, trust
from tausample.analysis.rules.hot_spots import HotSpot
from tausample.catalog import caveats, estimates, signals
from tausample.catalog.estimates import UNSAMPLED_KERNEL
from tausample.catalog.groups import Group
from tausample.catalog.notes import Severity
from tausample.cli.output import crash_lines
from tausample.cli.output.labelled_lines import COVERED, Line, aligned, local_time, under_label
from tausample.exporters.names import function_name
from tausample.loaders.summary.facts import Counts, RunSummary, Setup
from tausample.profile.tree import SAMPLE, Site
from tausample.recording.schema import WHOLE_ENDS, End, end_text
from tausample.text.cpp_names import in_brief
from tausample.text.printable import counted, listed, printable
from tausample.text.python_paths import short_path

_LONGEST_NAME = 70
_MOST_TIMERS = 5
_MOST_HOSTS = 8
_MOST_EVENTS = 3
_MOST_COUNTS = 4  # of kernel events, and of counters
_LEAST_UNREAD_SECONDS, _LEAST_UNREAD_SHARE = 0.1, 0.02
_UNREAD_SHARE_IN_BRIEF = 0.5  # MPI's start alone can be a third of a short run
_MOST_QUICK_HOT_SPOTS = 3
_MESSAGES_LABEL = "messages"
# The checks that get a line if they fail. The figures of the others have lines of their own.
_WORDED_CHECKS = (trust.SAMPLE_COUNT, trust.NAMES, trust.CROWDED)
# The lines on crashes say what these notes do, and more.
_CRASH_NOTES = (caveats.CRASH.code, caveats.MORE_CRASHES.code)


def _short(function: str) -> str:
    name = in_brief(function)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _job(summary: RunSummary) -> str:
    job, parts = summary.job, []
    if job.ranks:
        worlds = f" in {len(summary.worlds):,} worlds" if len(summary.worlds) > 1 else ""
        parts.append(counted(len(job.ranks), "rank") + worlds)
    if len(job.hosts) > 1:
        parts.append(counted(len(job.hosts), "host"))
    parts += [counted(job.processes, "process", "processes"), counted(job.threads, "thread")]
    return f"{', '.join(parts)}, {summary.figures.duration:.1f} s"


def _backend(setup: Setup) -> str:
    name = setup.backend or "unknown"
    return f"{name}, through the daemon" if setup.through_daemon else name


def _rate(setup: Setup) -> str:
    if setup.sample_source:
        return f", one for every {setup.events_in_period or 0:,} of {setup.sample_source}"
    if setup.frequency:
        return f" at {round(setup.frequency, 4 if setup.frequency < 1 else 0):g} Hz"
    return ""


def _sampled_time(summary: RunSummary) -> str:
    seconds, cpu, text = summary.samples.time / 1e9, summary.job.cpu_seconds, ""
    if not summary.setup.sample_source:
        if summary.paused_share:
            text = f"; they stand for {seconds:.2f} CPU s"
        elif cpu:
            text = f"; they stand for {seconds:.2f} of {cpu:.2f} CPU s"
    if (kernel := summary.samples.estimated_kernel_time / 1e9) >= 0.005:
        text += f", {kernel:.2f} s of it estimated as kernel time"
    if (threads := summary.samples.estimated_thread_time / 1e9) >= 0.005:
        text += f", {threads:.2f} s of it estimated by start routine"
    return text


def _sample_lines(summary: RunSummary) -> Iterator[Line]:
    setup, samples, in_ranks = summary.setup, summary.samples, summary.figures.samples
    if not (setup.frequency or setup.sample_source or samples.taken):
        yield "samples", "off"
        return
    counts = f"{samples.taken:,} taken{_rate(setup)}, {samples.lost:,} lost"
    yield "samples", counts + _sampled_time(summary)
    if in_launchers := samples.taken - in_ranks:
        yield "", f"{in_ranks:,} in the ranks; reports leave out the launchers' {in_launchers:,}"


def _stack_lines(summary: RunSummary) -> Iterator[Line]:
    samples, backend = summary.samples, summary.setup.backend
    if not samples.taken:
        return
    text = f"{trust.percent_rounded_down(samples.whole, samples.taken)} whole"
    if samples.with_guessed_frames:
        text += f" ({samples.with_guessed_frames:,} with guessed frames)"
    if backend == "bpf":
        in_bpf = trust.percent_rounded_down(samples.taken - samples.deferred, samples.taken)
        text += f", {in_bpf} walked in BPF"
    yield "stacks", text
    ends = [end for end in End if end not in WHOLE_ENDS and samples.by_end[end]]
    if ends:
        text = ", ".join(f"{samples.by_end[end]:,} {end_text(end)}" for end in ends)
        yield "cut", text


def _python_lines(summary: RunSummary) -> Iterator[Line]:
    if count := summary.samples.with_python:
        text = f"frames in {counted(count, 'sample')}"
        if estimated := summary.samples.with_estimated_python:
            which = "all" if estimated == count else f"those in {estimated:,}"
            text += f"; {which} are estimates, read from outside"
        yield "Python", text


def _settings_lines(summary: RunSummary) -> Iterator[Line]:
    if summary.setup.settings_file:
        yield "settings", summary.setup.settings_file


def _is_automatic(timer: str) -> bool:
    """Whether a timer is one of those that every run of MPI, OpenSHMEM or OpenMP gets."""
    return bool(mpi_names.api_of_function(timer)) or timer.startswith("OpenMP_")


def _timer_lines(summary: RunSummary, only_own: bool = False) -> Iterator[Line]:
    def chosen(counts: Counts) -> list[tuple[str, int]]:
        found = counts.timer_calls.items()
        return [(name, calls) for name, calls in found if not (only_own and _is_automatic(name))]

    timers = chosen(summary.counts_in_ranks)
    texts = [f"{_short(name)}: {counted(calls, 'call')}" for name, calls in timers[:_MOST_TIMERS]]
    if rest := timers[_MOST_TIMERS:]:
        texts.append(f"and {len(rest):,} more")
        if uncalled := sum(not calls for _, calls in rest):
            texts[-1] += f", {uncalled:,} never called"
    if calls := sum(dict(chosen(summary.counts)).values()) - sum(dict(timers).values()):
        texts.append(f"reports leave out the launchers' {counted(calls, 'call')}")
    return under_label("timers", texts)


def _event_lines(summary: RunSummary) -> Iterator[Line]:
    """Yields each topic's line, and one for the events that belong to no topic."""
    shown = {signals.FATAL_SIGNAL.kind}  # by the lines on crashes
    for topic in summary.topics:
        shown.update(kind.kind for kind in topic.kinds)
        if text := topic.line():
            yield topic.label, text
    if counts := [
        f"{event.name}: {counted(count, 'value')}"
        for event, count in summary.counts_in_ranks.event_counts.items()
        if count and event.kind not in shown
    ]:
        yield "events", listed(counts, _MOST_EVENTS)


def _throttled_lines(summary: RunSummary) -> Iterator[Line]:
    if summary.throttled:
        names = listed(list(map(_short, summary.throttled)))
        yield "throttled", f"{names}: later calls are not counted; --no-throttle keeps them"


def _overhead_lines(summary: RunSummary) -> Iterator[Line]:
    if (cost := summary.figures.overhead) and cost.share is not None:
        seconds = cost.seconds
        amount = f"{seconds:.2f} s" if seconds >= 0.1 else f"{max(seconds * 1e3, 0.1):.1f} ms"
        yield "overhead", f"probes cost about {amount}, {cost.share:.1%} of the CPU time"


def _held_lines(summary: RunSummary) -> Iterator[Line]:
    if (held := summary.held_seconds) >= trust.LEAST_HELD:
        yield "held", f"threads waited {held:.1f} s for tausample's set-up; that counts as blocked"


def _paused_lines(summary: RunSummary) -> Iterator[Line]:
    if summary.paused_share:
        yield "paused", f"{summary.paused_share:.1%} of the run is left out"


def _wall_time_lines(summary: RunSummary) -> Iterator[Line]:
    if (wall_time := summary.figures.wall_time) and wall_time.shares:
        parts = [f"{share:.1%} {name}" for name, share in wall_time.shares.items()]
        if wall_time.idle_threads:
            parts.append(f"without {counted(wall_time.idle_threads, 'idle thread')}")
        yield "wall time", ", ".join(parts)


def _wait_lines(summary: RunSummary) -> Iterator[Line]:
    if reused := summary.counters.get("waits_not_walked"):
        yield "waits", f"{reused:,} in quick succession got the stack of an earlier one"
    yield from _unread_wait_lines(summary, _LEAST_UNREAD_SHARE)


def _unread_wait_lines(summary: RunSummary, least_share: float) -> Iterator[Line]:
    """Yields what the perf backend has not found out about waits, if that matters."""
    counters, wall_time = summary.counters, summary.figures.wall_time
    seconds = counters.get("blocked_time_not_read", 0) / 1e9
    # The counters include idle threads, which the wall time leaves out.
    if wall_time and min(seconds, wall_time.blocked_seconds) >= max(
        _LEAST_UNREAD_SECONDS, least_share * wall_time.seconds
    ):
        count = counters.get("waits_not_read", 0)
        yield "waits", f"{count:,} not read, so {seconds:.2f} s in all is [BLOCKED] cause unknown"
    for_gil = counters.get("gil_time_estimated", 0) / 1e9
    if wall_time and for_gil >= max(_LEAST_UNREAD_SECONDS, least_share * wall_time.seconds):
        yield (
            "waits",
            f"{for_gil:.2f} s of [BLOCKED] GIL is estimated from the waits that were read",
        )
    if closed := counters.get("waits_closed"):
        why = "whose memory the kernel keeps closed (ptrace_scope, or not dumpable)"
        yield "waits", f"{closed:,} with no stack, in processes {why}"


def _metric_total(summary: RunSummary, name: str, count: int) -> str:
    mark = "~" if name in summary.estimated_metrics else ""
    mode = " in user mode" if name in summary.user_mode_metrics else ""
    return f"{name}: {mark}{count:,}{mode}"


def _count_lines(summary: RunSummary) -> Iterator[Line]:
    own = summary.counts_in_ranks
    if calls := [f"{name}: {count:,}" for name, count in own.kernel_calls.items()]:
        yield "kernel", listed(calls, _MOST_COUNTS)
    if totals := [_metric_total(summary, name, count) for name, count in own.metrics.items()]:
        yield "counters", listed(totals, _MOST_COUNTS)


def _trace_lines(summary: RunSummary) -> Iterator[Line]:
    if not (trace := summary.trace):
        return
    events = counted(trace.events, "event")
    if trace.ranks:
        events += f" of {'rank' if trace.ranks.isdigit() else 'ranks'} {trace.ranks}"
    yield "trace", f"{events} in {trace.bytes:,} bytes, {trace.lost:,} lost"
    if trace.stopped is not None:
        yield "", f"stopped at {trace.stopped:.2f} s ({trace.why_stopped}); profiling went on"


def _hot_spot(spot: HotSpot) -> str:
    if not spot.function:
        name = function_name(Site(SAMPLE, Group.USER, module=spot.module, address=spot.address))
    elif spot.function == UNSAMPLED_KERNEL:
        name = f"{spot.function} (not sampled)"
    elif estimates.is_row(spot.function):
        name = estimates.row_name(_short(estimates.routine_of(spot.function)))
    elif spot.module:
        name = f"{_short(spot.function)} ({short_path(spot.module)})"
    else:
        name = _short(spot.function)
    return f"{spot.share:5.1%}  {name}"


def _hot_spot_lines(summary: RunSummary, spots: list[HotSpot]) -> Iterator[Line]:
    texts = list(map(_hot_spot, spots))
    if texts and summary.setup.sample_source:
        texts.append("(shares of the samples)")
    elif texts:
        texts.append("(shares of CPU time; reports give shares of wall time)")
    return under_label("hot spots", texts)


def _doubts(summary: RunSummary, codes: Collection[str] = _WORDED_CHECKS) -> list[str]:
    """Returns the failed checks. A run that is too short for a hot spot has nothing to doubt."""
    if not summary.figures.hot_spots:
        return []
    return [check.text for check in summary.checks if check.code in codes and not check.is_good]


def _closing_lines(
    summary: RunSummary, doubts: list[str], is_brief: bool, covered: Collection[str] = ()
) -> Iterator[Line]:
    if time := summary.launcher_time:
        yield "left out", f"launcher processes with {time.text}; report --launchers includes them"
    yield from under_label("trust", doubts)
    for note in (*summary.binding_notes, *summary.notes):
        if note.code not in (*_CRASH_NOTES, *covered):
            yield "note" if note.severity == Severity.REMARK else "warning", note.text
    yield from crash_lines.lines(summary.killed, is_brief)


def _all_lines(summary: RunSummary) -> Iterator[Line]:
    yield "backend", _backend(summary.setup)
    yield from _settings_lines(summary)
    yield from _sample_lines(summary)
    yield from _stack_lines(summary)
    yield from _python_lines(summary)
    yield from _timer_lines(summary)
    yield from _event_lines(summary)
    yield from _throttled_lines(summary)
    yield from _overhead_lines(summary)
    yield from _held_lines(summary)
    yield from _paused_lines(summary)
    yield from _wall_time_lines(summary)
    yield from _wait_lines(summary)
    yield from _count_lines(summary)
    yield from _trace_lines(summary)
    yield from _hot_spot_lines(summary, summary.figures.hot_spots)
    yield from _closing_lines(summary, _doubts(summary), is_brief=False)


def _quick_results(summary: RunSummary) -> Iterator[Line]:
    """Yields the results that need no call tree. MPI's and OpenMP's spinning is no hot spot."""
    yield from _wall_time_lines(summary)
    spots = [each for each in summary.figures.hot_spots if not _is_runtimes(each.module or "")]
    yield from _hot_spot_lines(summary, spots[:_MOST_QUICK_HOT_SPOTS])


def _is_runtimes(module: str) -> bool:
    return mpi_names.is_library(module) or support_code.is_openmp_library(module)


def _requested_lines(summary: RunSummary) -> Iterator[Line]:
    """Yields what the program, or the options of the run, have asked to have measured."""
    yield from _timer_lines(summary, only_own=True)
    yield from (line for line in _event_lines(summary) if line[0] != _MESSAGES_LABEL)
    yield from _count_lines(summary)
    yield from _trace_lines(summary)


def _trouble_lines(summary: RunSummary) -> Iterator[Line]:
    """Yields the lines on the machinery whose checks have failed."""
    failed = {check.code for check in summary.checks if not check.is_good}
    yield from _settings_lines(summary)
    if trust.LOST_SAMPLES in failed:
        yield from _sample_lines(summary)
    if trust.STACKS in failed:
        yield from _stack_lines(summary)
    yield from _throttled_lines(summary)
    if trust.OVERHEAD in failed:
        yield from _overhead_lines(summary)
    if trust.HELD in failed:
        yield from _held_lines(summary)
    yield from _paused_lines(summary)
    yield from _unread_wait_lines(summary, _UNREAD_SHARE_IN_BRIEF)


def after_recording(summary: RunSummary, results: list[Line] | None) -> str:
    """Returns the run summary as `run` and `record` print it.

    `results` are those of `result_lines`, or None where there was no time for them.
    """
    path, codes = summary.path, set(_WORDED_CHECKS)
    covered = {code for label, code in results or () if label == COVERED}
    if results is not None:
        results = [line for line in results if line[0] != COVERED]
        codes.remove(trust.NAMES)  # the results judge only the names of the user's code
    lines = [
        *(_quick_results(summary) if results is None else results),
        *_requested_lines(summary),
        *_trouble_lines(summary),
        *_closing_lines(summary, _doubts(summary, codes - covered), is_brief=True, covered=covered),
    ]
    if results is None:
        lines.append(("findings", "not looked for yet; the report does that"))
    lines.append(
        ("next", f"tausample report {shlex.quote('./' + path if path[0] == '-' else path)}")
    )
    return f"tausample: recorded {_job(summary)} in {printable(path)}\n{aligned(lines, '  ')}\n"


def in_full(summary: RunSummary) -> str:
    """Returns the text of `info`."""
    setup, job = summary.setup, summary.job
    status = "" if job.exit_status is None else f", with status {job.exit_status}"
    target = setup.attached_pid or setup.attached_to
    attached = f"attached to {target}" if target else "unknown"
    lines = [
        ("recording", f"{summary.path}, {summary.bytes:,} bytes"),
        ("command", shlex.join(setup.command) if setup.command else attached),
        ("hosts", listed(job.hosts, _MOST_HOSTS) or "unknown"),
        ("started", local_time(job.started)),
        ("ended", f"{job.ended}{status}" if job.ended else "not finished"),
        ("job", _job(summary)),
        *_all_lines(summary),
    ]
    return aligned(lines)
