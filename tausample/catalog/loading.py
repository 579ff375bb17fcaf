"""The notes that come up while a profile is loaded or a part of it is selected."""

from tausample.catalog.notes import NoteKind
from tausample.text.printable import counted, listed

TRACE_DAMAGED = NoteKind(
    "loading.trace_damaged",
    "{file} is cut or damaged: {bytes:,} bytes are unreadable, and it reaches to {seconds:.1f} s.",
)
TIMELINE_CUT = NoteKind(
    "loading.timeline_cut",
    "Tracing stopped at {seconds:.2f} s ({reason}), so the timeline lacks the rest of the run.",
)

NOT_IN_PROFILE = NoteKind(
    "loading.not_in_profile", "{option} names {numbers}, which this profile does not have."
)
UNDER_SAMPLED_FUNCTION = NoteKind(
    "loading.under_sampled_function",
    "{name} is sampled, so timers show sampled time here, and all their calls.",
)
NO_EVENTS_UNDER_FUNCTION = NoteKind(
    "loading.no_events_under_function",
    "{name} is no timer, so no messages, I/O or other events can be placed under it. "
    "Record with --probe to get them.",
)

# Of TAU's own profiles.
FILES_NOT_READ = NoteKind(
    "loading.files_not_read",
    lambda patterns: f"The folder also holds {' and '.join(patterns)}, which is not read.",
)
RANKS_WITHOUT_PROFILE = NoteKind(
    "loading.ranks_without_profile",
    lambda ranges: f"There is no profile of these ranks: {listed(ranges)}.",
)
EVENTS_NOT_FINITE = NoteKind(
    "loading.events_not_finite",
    lambda names: f"Events are left out where their values are not finite: {listed(names, 3)}.",
)
NO_CALL_PATHS = NoteKind(
    "loading.no_call_paths",
    "This profile has no call paths (TAU_CALLPATH), so the tree and --under do not know which "
    "timers lie inside which.",
)
CALL_PATHS_CUT = NoteKind(
    "loading.call_paths_cut",
    "Call paths are cut short (TAU_CALLPATH_DEPTH), so the callees of a timer with several callers "
    "lie under [ANY CALL].",
)
NO_TIME = NoteKind(
    "loading.no_time", "This profile has no time. `report --sort {metric}` orders its rows."
)
NEGATIVE_TIME = NoteKind(
    "loading.negative_time",
    lambda rows: f"A negative exclusive time is taken for 0, in {counted(rows, 'row')}.",
)
