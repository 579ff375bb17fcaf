"""Notes about what was chosen for timing: --probe patterns, select files, and refused functions."""

import enum
import os

from tausample.catalog.notes import NoteKind
from tausample.text.printable import listed

# A --probe pattern that matches nothing.
_NO_MATCH = "--probe '{pattern}' matches no function. "


def _only_inlined(pattern: str, callers: list[str]) -> str:
    return (
        f"--probe '{pattern}': the function exists only inlined, in {', '.join(callers)}, so it "
        "has no entry to probe. Samples show it all the same. To time it, probe a caller, mark it "
        "noinline, or compile with -finstrument-functions."
    )


def _no_function(pattern: str, similar: list[str]) -> str:
    text = _NO_MATCH.format(pattern=pattern)
    if similar:
        return f"{text}Did you mean {', '.join(similar)}?"
    return f"{text}It may be inlined or stripped: `nm -C` lists the functions."


NO_SUCH_MODULE = NoteKind(
    "selection.no_such_module", _NO_MATCH + "No file of the program is called {module}."
)
NOT_FROM_SOURCE = NoteKind(
    "selection.not_from_source", _NO_MATCH + "None is from {source}, or it lacks -g."
)
ONLY_INLINED = NoteKind("selection.only_inlined", _only_inlined)
NO_SUCH_FUNCTION = NoteKind("selection.no_such_function", _no_function)

# A function that matches, but cannot be probed.
_NOT_TIMED = "{name} is not timed in {module}: "
IFUNC = NoteKind(
    "selection.ifunc",
    _NOT_TIMED + "it is an IFUNC, which only chooses an implementation when the program is "
    "loaded. A sampled run shows which; probe that one.",
)
ENTRY_POINT = NoteKind(
    "selection.entry_point", _NOT_TIMED + "it is the program's entry point, which is not called."
)
NO_SIZE = NoteKind("selection.no_size", _NOT_TIMED + "its symbol has no size.")
UNDECODABLE = NoteKind("selection.undecodable", _NOT_TIMED + "{error}.")

UNDER_COPIER = NoteKind(
    "selection.under_copier",
    "Uprobes are refused under {tool}, which runs a copy of the program's code and would die of "
    "SIGTRAP at their breakpoints. To get them, run without {tool}.",
)


def node_slowdown(path: str, count: int, limit: int, by_policy: bool) -> tuple[str, str]:
    """Returns the message and the hint for uprobes on too many functions of a system library."""
    message = (
        f"Uprobes on {count:,} functions of {os.path.basename(path)} would slow the start of every "
        "process on this node that uses it, other users' too."
    )
    if by_policy:
        return message, f"Name fewer: the daemon's policy allows {limit:,} entries and exits there."
    return (
        message,
        f"Name up to {limit}, as in --probe 'MODULE:GLOB', or add --allow-node-slowdown.",
    )


def _slows_the_node(path: str, count: int, limit: int, by_policy: bool) -> str:
    return " ".join([f"Nothing in {path} is timed.", *node_slowdown(path, count, limit, by_policy)])


SLOWS_THE_NODE = NoteKind("selection.slows_the_node", _slows_the_node)


# Select files.
def _nothing_included(path: str, entries: list[str], count: int) -> str:
    return f"{path}: nothing that was timed matches {_some_of(entries, count)}."


def _nothing_excluded(path: str, entries: list[str], count: int, has_star: bool) -> str:
    text = f"{path}: nothing was excluded by {_some_of(entries, count)}."
    return f"{text} In a routine's name the wildcard is #." if has_star else text


def _some_of(entries: list[str], count: int) -> str:
    more = count - len(entries)
    return f"{listed(entries)} and {more:,} more" if more else listed(entries)


MOST_ENTRIES = 5  # that a note names
NOTHING_INCLUDED = NoteKind("selection.nothing_included", _nothing_included)
NOTHING_EXCLUDED = NoteKind("selection.nothing_excluded", _nothing_excluded)
# `place` is FILE:LINE.
NEEDS_REWRITING = NoteKind(
    "selection.needs_rewriting",
    "{place}: `{command}` needs the source rewritten, and is ignored. Of INSTRUMENT_SECTION, only "
    "`loops` works.",
)
UNKNOWN_KEY = NoteKind(
    "selection.unknown_key", "{place}: {key}= is ignored; all the loops are shown."
)
UNKNOWN_SECTION = NoteKind(
    "selection.unknown_section", "{place}: {section} is ignored: tausample lacks that section."
)
EMPTY_INCLUDE_LIST = NoteKind(
    "selection.empty_include_list",
    "{place}: the include list is empty, and so shuts out nothing. A line that begins with # is a "
    'comment; write "#name#" in quotes.',
)


class Cause(enum.StrEnum):
    """Why the in-process runtime does not time a process. Notes store it as a value."""

    ATTACHED = "attached"
    NO_PRELOAD = "no_preload"
    LINKED_IN = "linked_in"
    CLEARED = "cleared"
    REPLACED = "replaced"
    NOT_LOADED = "not_loaded"
    NETWORK = "network"
    SECCOMP = "seccomp"
    ADDRESS_SPACE = "address_space"
    COLLECTOR_LATE = "collector_late"
    BYPASSED = "bypassed"

    @property
    def wording(self) -> tuple[str, str]:
        """The reason, as a clause, and a sentence on what to do."""
        return _CAUSES[self]


_CAUSES = {
    Cause.ATTACHED: (
        "a process that is attached to has no preloaded timers",
        "Use `tausample run`.",
    ),
    Cause.NO_PRELOAD: ("--no-preload turns the in-process timers off", "Leave out --no-preload."),
    Cause.LINKED_IN: (
        "the library is linked statically into the program, where nothing can be preloaded",
        "Link with the shared library, or for MPI and OpenSHMEM use `tausample wrap`.",
    ),
    Cause.CLEARED: (
        "the environment was cleared, as by `env -i`, and lacks TAUSAMPLE_COLLECTOR",
        "Pass LD_PRELOAD and TAUSAMPLE_COLLECTOR on.",
    ),
    Cause.REPLACED: (
        "LD_PRELOAD was replaced or unset inside the job, which left libtausample.so out",
        "Set LD_PRELOAD in front of tausample, or add to it: LD_PRELOAD=$LD_PRELOAD:LIBRARY.",
    ),
    Cause.NOT_LOADED: (
        "libtausample.so was not preloaded",
        "Keep it in LD_PRELOAD, and make its folder visible in any container.",
    ),
    Cause.NETWORK: (
        "another network namespace cuts the process off from the collector",
        "Start tausample inside that namespace.",
    ),
    Cause.SECCOMP: (
        "a seccomp filter might kill the process for the runtime's system calls",
        "Start tausample inside the sandbox, or run without it.",
    ),
    Cause.ADDRESS_SPACE: (
        "`ulimit -v` is under 2 GB, which leaves too little room beside the program",
        "Raise that limit.",
    ),
    Cause.COLLECTOR_LATE: (
        "the collector was stopped or starved, and did not answer within 10 s",
        "Keep it running, or give it a CPU with --collector-cpus.",
    ),
    Cause.BYPASSED: (
        "the calls did not pass through the preloaded timers",
        "Look for a sandbox, a missing /proc, a low ulimit, dlmopen, or OMP_TOOL=disabled.",
    ),
}
