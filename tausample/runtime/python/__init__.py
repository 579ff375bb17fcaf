"""The runtime's part of Python frames: a thread reads its own, for call sites and the heap."""

# The feature's letter, TS_PYTHON_LINES in layout.h. It is the kind of the arena's section.
LETTER = "p"
LINE_BIT = 47


def is_line(word: int) -> bool:
    """Returns whether a call site or a frame from the runtime is a Python line, and no address."""
    return word >> LINE_BIT == 1
