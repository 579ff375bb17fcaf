"""Finds the qualified names that code objects lack before 3.11, in their source files.

It follows only indentation and brackets. `ast` takes far longer, while samples wait.
"""

import functools
import os
import re
import stat
from collections.abc import Iterator

_LARGEST_SOURCE = 2 << 20
_REMEMBERED_FILES = 256
_STRING_OR_COMMENT = re.compile(
    r"#[^\n]*"
    r'|"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?'
    r"|'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'(?:[^'\\\n]++|\\.)*+'?",
    re.DOTALL,
)
_BRACKETS = str.maketrans("[]{}", "()()")
_DEFINITION = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")


def _statements(source: str) -> Iterator[tuple[int, int, str]]:
    """Yields the line, the indentation and the first line's text of each logical line."""
    bare = _STRING_OR_COMMENT.sub(_blank, source).translate(_BRACKETS)
    depth, is_continued = 0, False
    for number, line in enumerate(bare.split("\n"), 1):
        text = line.lstrip()
        if text and not depth and not is_continued:
            yield number, len(line) - len(text), text
        depth += line.count("(") - line.count(")")
        is_continued = line.endswith("\\")


def _blank(found: re.Match[str]) -> str:
    """A string becomes brackets around its line breaks, and a comment nothing."""
    break_count = found[0].count("\n")
    return "" if found[0].startswith("#") else "(" + "\n" * break_count + ")"


def definitions_in(source: str) -> dict[tuple[str, int], str]:
    """Returns the qualified names of functions and classes, by name and `co_firstlineno`."""
    names: dict[tuple[str, int], str] = {}
    scopes: list[tuple[int, str]] = []  # each with its indentation, and the prefix that it gives
    first_decorator = 0
    for number, indentation, text in _statements(source):
        while scopes and scopes[-1][0] >= indentation:
            scopes.pop()
        if text.startswith("@"):
            first_decorator = first_decorator or number
            continue
        if found := _DEFINITION.match(text):
            kind, name = found.groups()
            whole = scopes[-1][1] + name if scopes else name
            names[name, first_decorator or number] = whole
            scopes.append((indentation, f"{whole}.<locals>." if kind == "def" else f"{whole}."))
        first_decorator = 0
    return names


@functools.lru_cache(_REMEMBERED_FILES)
def _definitions_at(path: str, size: int, modified: int) -> dict[tuple[str, int], str]:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open(fd, encoding="utf-8", errors="replace") as file:
        return definitions_in(file.read(size))


def qualified(name: str, *, path: str, first_line: int) -> str:
    """Returns a name such as `Class.method`, if the source defines it on that line; else `name`."""
    if not (name.isidentifier() and path.startswith("/") and path.endswith(".py")):
        return name
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST_SOURCE:
            return name
        return _definitions_at(path, found.st_size, found.st_mtime_ns).get((name, first_line), name)
    except (OSError, ValueError):
        return name
