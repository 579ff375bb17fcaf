"""The collector's notes about itself, its files, and options that came to nothing."""

from typing import Any

from tausample.catalog.notes import Note, NoteKind
from tausample.text.printable import listed

TOO_MANY_NOTES = NoteKind(
    "collector.too_many_notes", "Warnings after the first {most} are left out."
)
NO_TIME_FOR_NAMES = NoteKind(
    "collector.no_time_for_names",
    "After SIGTERM there was no time to store all names. Reports find the rest while the binaries "
    "are there, and `tausample symbolize` stores them.",
)
NO_RANK_IN_VARIABLE = NoteKind(
    "collector.no_rank_in_variable", "No process had a rank in {variable}."
)
STILL_IN_SPOOL = NoteKind(
    "collector.still_in_spool",
    "{file} is still in its spool, and copied at the end. If that is past: "
    "On {host}, run: {command}",
)
END_NOT_WRITTEN = NoteKind(
    "collector.end_not_written",
    "Cannot write to {folder}: {error}. The recording lacks the end of its {seconds:.1f} s; the "
    "program went on. Make room, or give -o or --spool another place.",
)


def _in_programs(programs: list[str], note: dict[str, Any]) -> str:
    return f"In {listed(programs)}: {Note(**note)}"


# Another note, as a dict of its fields, that holds only for the programs on one node.
IN_PROGRAMS = NoteKind("collector.in_programs", _in_programs)
