"""Notes about uprobes that could not be attached, or that endanger the program.

A fallback uprobe times MPI, OpenSHMEM or OpenMP in a process that the runtime does not reach.
"""

from tausample.catalog.notes import NoteKind
from tausample.text.printable import listed

DEBUGGER = NoteKind(
    "uprobes.debugger",
    "A debugger is on a process with probes. Set no breakpoint on a probed function's entry or "
    "exits: calls are then missed, and the program can die of SIGTRAP once the probes are gone.",
)
MAIN_THREAD_GONE = NoteKind(
    "uprobes.main_thread_gone", "{path} is not timed in {pid}, whose main thread has exited."
)
INSTRUCTION_REFUSED = NoteKind(
    "uprobes.instruction_refused", "An instruction of {name} cannot be probed: it is not exact."
)
_NARROW = "past the limit of {limit:,}. Narrow the pattern, as in --probe 'MODULE:GLOB'."
TOO_MANY_FUNCTIONS = NoteKind(
    "uprobes.too_many_functions",
    "Nothing in {path} is timed: {count:,} functions match, " + _NARROW,
)
TOO_MANY_POINTS = NoteKind(
    "uprobes.too_many_points",
    "Nothing in {path} is timed: its functions have {count:,} entries and exits, " + _NARROW,
)
MORE_REFUSALS = NoteKind(
    "uprobes.more_refusals", "{count:,} more matches are not timed, for reasons like these."
)


def _no_marker(pattern: str, markers: list[str]) -> str:
    return (
        f"--usdt '{pattern}' matches no marker. The program has {listed(markers, 8) or 'none'}; "
        "`readelf -n` lists a file's."
    )


NO_MARKER = NoteKind("uprobes.no_marker", _no_marker)


def _with_hint(text: str, needs_root: bool) -> str:
    return f"{text} Uprobes need root." if needs_root else text


def _cannot_attach(path: str, rank: int | None, error: str, needs_root: bool) -> str:
    where = "" if rank is None else f" in rank {rank}"
    return _with_hint(f"Cannot probe {path}{where}: {error}.", needs_root)


def _fallback_not_attached(path: str, error: str, needs_root: bool) -> str:
    return _with_hint(f"Uprobes could not stand in for {path}: {error}.", needs_root)


CANNOT_ATTACH = NoteKind("uprobes.cannot_attach", _cannot_attach)

# Why a process has no fallback uprobes.
_NO_MULTI = "Uprobes cannot stand in, because this kernel lacks uprobe_multi."
FALLBACK_NOT_ATTACHED = NoteKind("uprobes.fallback_not_attached", _fallback_not_attached)
FALLBACK_NOT_LOADED = NoteKind(
    "uprobes.fallback_not_loaded", "Uprobes could not stand in: {error}."
)
FALLBACK_NEEDS_MULTI = NoteKind("uprobes.fallback_needs_multi", _NO_MULTI)
FALLBACK_NEEDS_NAMED_CALLS = NoteKind(
    "uprobes.fallback_needs_named_calls",
    f"{_NO_MULTI} Name a few calls, as in --probe MPI_Allreduce.",
)
FALLBACK_LEFT_TO_WRAP = NoteKind(
    "uprobes.fallback_left_to_wrap",
    "Uprobes are left out, because `tausample wrap` has linked timers in.",
)
FALLBACK_NEEDS_PRIVILEGE = NoteKind(
    "uprobes.fallback_needs_privilege",
    "Uprobes would stand in for root, or with the site's daemon.",
)
FALLBACK_CAME_LATE = NoteKind("uprobes.fallback_came_late", "Uprobes came too late to stand in.")

# The program has died at a copy of a uprobe's breakpoint.
_KILLED = (
    "The uprobe on {name} killed the program, which had copied its code with the probe's "
    "breakpoint in it, as huge-page tools do. "
)
COPIED_MARKER = NoteKind(
    "uprobes.copied_marker", _KILLED + "Leave {name} out of --usdt, or turn the copying off."
)
COPIED_PROBE = NoteKind(
    "uprobes.copied_probe",
    _KILLED + "Leave {name} out of --probe and the select file, or turn the copying off.",
)
COPIED_FALLBACK = NoteKind(
    "uprobes.copied_fallback",
    _KILLED + "Use --backend perf, which has no uprobes, or turn the copying off.",
)


def _perhaps_copied(names: list[str]) -> str:
    return (
        "A breakpoint in generated code killed the program. If it copies its own code, that is a "
        f"copy of the uprobe on {listed(names)}: leave the probe out, or turn the copying off."
    )


PERHAPS_COPIED = NoteKind("uprobes.perhaps_copied", _perhaps_copied)
