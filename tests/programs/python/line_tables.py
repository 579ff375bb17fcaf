"""Prints the line tables of some modules, with the lines that this Python finds in them.

With no argument it takes a source of its own, with long jumps. It runs on 3.9 and later.
"""

import dis
import importlib
import json
import sys

JUMPS = (
    "def far(x):\n    while x:\n" + "\n" * 300 + "        x = g(\n" + "\n" * 140 + "x)\n"
    "    return x\n"
    "def wide(x):\n    x = " + " + ".join(["x"] * 70) + "\n    return x\n"
    "def guarded(x):\n    try:\n        with x:\n            yield 1\n"
    "    except OSError as error:\n        raise\n"
)  # fmt: skip


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from code_objects(constant)


def ranges(code):
    """Each with its start, its end and its line."""
    if hasattr(code, "co_lines"):
        return [each for each in code.co_lines() if each[2]]
    starts = list(dis.findlinestarts(code))
    ends = [start for start, _ in starts[1:]] + [len(code.co_code)]
    return [(start, ends[index], line) for index, (start, line) in enumerate(starts)]


def source_of(module):
    with open(importlib.import_module(module).__file__, encoding="utf-8") as file:
        return file.read()


rows = [
    {
        "minor": sys.version_info.minor,
        "first_line": code.co_firstlineno,
        "table": (code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab).hex(),
        "ranges": ranges(code),
    }
    for source in list(map(source_of, sys.argv[1:])) or [JUMPS]
    for code in code_objects(compile(source, "source", "exec"))
]
for row in rows:
    print(json.dumps(row, separators=(",", ":")))
