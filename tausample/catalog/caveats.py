"""The notes that a reader derives from a recording's files: damage, gaps, estimates and crashes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tausample.catalog import contention
from tausample.catalog.notes import Note, NoteKind
from tausample.text.printable import counted, listed

_MOST_NAMED = 3
_PERF_LACKS = "The perf backend sees neither a crash's thread nor its stack; the bpf backend does."


def _damaged(files: Sequence[str], bytes: int) -> str:
    verb = "are" if len(files) > 1 else "is"
    return f"{listed(files, _MOST_NAMED)} {verb} damaged or cut short: {bytes:,} bytes skipped."


def _unfinished(files: Sequence[str], earliest: float, latest: float) -> str:
    if len(files) == 1:
        return (
            f"{files[0]} stops at {latest:.1f} s: its collector is still running, or was killed "
            "or ran out of disk."
        )
    ends = " to ".join(dict.fromkeys([f"{earliest:.1f}", f"{latest:.1f}"]))
    return (
        f"{listed(files, _MOST_NAMED)} stop at {ends} s: their collectors are still running, or "
        "were killed or ran out of disk."
    )


def _unsampled(seconds: float, cpu_seconds: float, hosts: Sequence[str], is_perf: bool) -> str:
    where = f" on {listed(hosts, _MOST_NAMED)}" if hosts else ""
    text = f"{seconds:.2f} of {cpu_seconds:.2f} CPU s{where} are in no sample."
    if is_perf:
        text += " The perf backend finds the time of short threads only from their waits."
    return text


def _shared_cores(groups: Sequence[Mapping[str, Any]]) -> str:
    return (
        f"{contention.sharing(groups)}. Check the binding and the number of threads "
        "(mpirun --report-bindings, OMP_PLACES)."
    )


def _trace_lost(count: int, messages: int) -> str:
    arrows = f", {messages:,} of them messages, so later arrows may be wrong" if messages else ""
    return (
        f"The trace lacks {counted(count, 'event')} that came faster than the collector took "
        f"them{arrows}. The profile has them. Time fewer short functions, or give the collector a "
        "core (--collector-cpus)."
    )


# Of the files.
DAMAGED = NoteKind("caveats.damaged", _damaged)
UNFINISHED = NoteKind("caveats.unfinished", _unfinished)
MIXED_BACKENDS = NoteKind(
    "caveats.mixed_backends",
    lambda perf_hosts: (
        f"The perf backend recorded {listed(perf_hosts)}, and bpf the rest. Kernel frames and "
        "uprobe timers are missing there, and count as 0 in means over the ranks."
    ),
)
NOTHING_MEASURED = NoteKind(
    "caveats.nothing_measured",
    "Nothing was measured: the program ended within the delay, or never resumed.",
)
# `problem` is the code of a note of `catalog.binaries`, whose values are the other values.
BINARY_PROBLEM = NoteKind(
    "caveats.binary_problem",
    lambda binary, problem, **values: f"{binary}: {Note(problem, values)}.",
)

# Of samples and counters. `hosts` is empty if the recording has only one.
UNSAMPLED_TIME = NoteKind("caveats.unsampled_time", _unsampled)
CONTEXT_UNKNOWN = NoteKind(
    "caveats.context_unknown",
    "Samples under [context unknown], because timers changed faster than the perf backend could "
    "follow: {count:,}.",
)
SCALED_COUNTERS = NoteKind(
    "caveats.scaled_counters",
    lambda names: f"{listed(names)}: scaled estimates, because the processor ran out of counters.",
)
SHARED_CORES = NoteKind("caveats.shared_cores", _shared_cores)

# Of timers.
UNRETURNED_CALLS = NoteKind(
    "caveats.unreturned_calls",
    lambda count, names: (
        "Timed calls not seen to return (exit, exec, longjmp, an exception or a switch of stacks): "
        f"{count:,}. They are of {listed(names) or 'uprobes'}. Each was closed when that showed, "
        "so its time is not exact."
    ),
)
INLINED_COPIES = NoteKind(
    "caveats.inlined_copies",
    lambda names: (
        f"{listed(names)}: samples show inlined copies too, and a probe does not see their calls."
    ),
)
PROBED_LATE = NoteKind(
    "caveats.probed_late",
    lambda names, seconds, who: (
        f"{listed(names)}: probed since {seconds:.3f} s in {who}; calls that began earlier there "
        "may be missing."
    ),
)

# Of how the program ended.
ABORTED = NoteKind(
    "caveats.aborted",
    lambda function, position, ranks: (
        f"{function} was called{f' at {position}' if position else ''}, by rank {ranks}."
    ),
)
# For scripts, it also has the values signal, ranks, function, file and line.
CRASH = NoteKind("caveats.crash", "Crash of {description}.")
MORE_CRASHES = NoteKind(
    "caveats.more_crashes",
    lambda count: f"{counted(count, 'more crash', 'more crashes')}; `tausample info` has all.",
)
CRASH_UNDER_PERF = NoteKind("caveats.crash_under_perf", _PERF_LACKS)
STATUS_SUGGESTS_CRASH = NoteKind(
    "caveats.status_suggests_crash",
    "Exit status {status} suggests a crash by {signal}. " + _PERF_LACKS,
)
CRASH_CODES = [each.code for each in (CRASH, MORE_CRASHES, CRASH_UNDER_PERF, STATUS_SUGGESTS_CRASH)]

# Of traces.
TRACE_CUT = NoteKind(
    "caveats.trace_cut",
    lambda files: f"{listed(files)}: missing or cut short. Copy the recording again.",
)
TRACE_LOST = NoteKind("caveats.trace_lost", _trace_lost)
NOTHING_TRACED = NoteKind(
    "caveats.nothing_traced",
    "Nothing was traced: no process has a rank that --trace-ranks {ranks} names. Without a "
    "launcher there are no ranks; use --trace.",
)
