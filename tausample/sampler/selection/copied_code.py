"""Recognizes tools that run a copy of the program's code, under which uprobes are refused.

A uprobe is a breakpoint that the kernel knows by its file, so a copy of it kills the program.
"""

import os
import re

from tausample.catalog import selection as notes
from tausample.catalog.notes import Note

# valgrind's launcher, and its tools, which translate the program's code before they run it.
_VALGRIND = re.compile(r"valgrind(\.bin)?|[\w-]+-(amd64|x86)-linux")


def copier_of(executable: str) -> str | None:
    """Returns the tool's name, if an executable is known to run copies of a program's code."""
    return "valgrind" if _VALGRIND.fullmatch(os.path.basename(executable)) else None


def refusal(copier: str) -> Note:
    """Returns the note for a process that gets no uprobes because it runs under `copier`."""
    return notes.UNDER_COPIER(tool=copier)
