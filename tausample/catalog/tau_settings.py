"""Notes about TAU's settings.

`origin` is where a setting was found, as in "tau.conf:3: ", and is empty for the environment.
"""

from tausample.catalog.notes import NoteKind
from tausample.text.printable import listed

TAKEN_FOR_OFF = NoteKind(
    "tau_settings.taken_for_off",
    "{origin}{name}={value} is taken for off, as in TAU. Write 1 for on.",
)
NO_FUNCTION_LINE = NoteKind(
    "tau_settings.no_function_line",
    "{origin}{name}={value} is taken for `function`: the line is given as 0.",
)
PROFILE_FORMAT_IGNORED = NoteKind(
    "tau_settings.profile_format_ignored",
    "{origin}{name}={value} is ignored: PROFILEDIR gets profile.N.C.T files.",
)
CALL_SITE_DEPTH_IGNORED = NoteKind(
    "tau_settings.call_site_depth_ignored",
    "{origin}{name}={value} is ignored: a call site is one caller's line.",
)


def _unknown(origin: str, name: str, similar: str | None) -> str:
    hint = f" Did you mean {similar}?" if similar else ""
    return f"{origin}{name} is ignored: tausample lacks it.{hint}"


def _set_inside_program(names: list[str]) -> str:
    return (
        f"{listed(names)}: set only inside the program, and so ignored. "
        "Set TAU's variables for tausample itself."
    )


UNKNOWN = NoteKind("tau_settings.unknown", _unknown)
SET_INSIDE_PROGRAM = NoteKind("tau_settings.set_inside_program", _set_inside_program)
