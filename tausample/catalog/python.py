"""The notes, losses and stand-in names of Python frames."""

from tausample.catalog.notes import NoteKind, loss

# What a frame is called when its code object's description was lost, or there are too many lines.
UNKNOWN_CODE, OTHER_CODE = "[unknown Python code]", "[other Python code]"

_NO_FRAMES = "No Python frames for {path}, only the interpreter's native ones: "
UNKNOWN_VERSION = NoteKind(
    "python.unknown_version",
    _NO_FRAMES + "it is {version}. They are read in the releases of CPython 3.9 to 3.14.",
)
UNKNOWN_BUILD = NoteKind(
    "python.unknown_build",
    _NO_FRAMES + "its objects are not laid out as in an ordinary build of {version}.",
)
STRIPPED = NoteKind(
    "python.stripped",
    _NO_FRAMES + "it has Python linked in, without its symbols. Do not strip it, or link it with "
    "-Wl,--export-dynamic.",
)

loss(
    "python_walks_dropped",
    "Python stacks left out, because they were unreadable or did not hold together: {count:,}.",
)
loss(
    "python_code_unknown",
    "Stacks with a Python function whose name was lost to a full buffer: {count:,}. It is shown as "
    f"{UNKNOWN_CODE}.",
)
loss(
    "python_lines_merged",
    "Python lines beyond the number that a recording names: {count:,}. They are shown as "
    f"{OTHER_CODE}.",
)
