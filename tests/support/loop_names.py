"""Checks the names of the loops in programs/loop_forms against the marks in their source."""

import re

from support.paths import PROGRAMS
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.names import resolver

LEVELS = ("-O0", "-O1", "-O2", "-O3")
FLAGS = ("-fopenmp", "-shared", "-fPIC")


def marked_lines(source):
    lines = (PROGRAMS / source).read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if re.search(r"[*/!] LOOP", line)}


def nests_of_lines(library):
    """Returns, for each loop in the machine code, the lines of the loops down to it."""
    found = []
    with open(library, "rb") as file:
        binary = Binary(file.fileno(), str(library), DebugSearch())
        with resolver.opened(binary) as names:
            for function in filter(
                None, map(binary.function_at, binary.symbols.addresses.tolist())
            ):
                loops = names.loops_in(function)
                for nest in filter(None, loops.nests if loops else ()):
                    scopes = [names.loop_scope(function, loop) for loop in nest]
                    found.append([each.line for each in scopes if "forms" in (each.file or "")])
    return found


def check(library, source):
    """Every loop is named by a marked line, every mark names one, and they nest as written."""
    nests = nests_of_lines(library)
    assert {line for nest in nests for line in nest} == marked_lines(source)
    assert all(nest == sorted(nest) for nest in nests)
