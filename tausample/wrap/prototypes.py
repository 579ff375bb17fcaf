"""Finds the functions that headers declare. gcc lists them, so no C is parsed here."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.errors import TausampleError
from tausample.text import user_text
from tausample.wrap.compiler import Compiler, first_error

# As -aux-info writes one: `/* a.h:12:NC */ extern int f (const char *, int);`
_DECLARATION = re.compile(r"/\* (.*):\d+:NC \*/ extern .*?(\w+) \((?!\*)(.*)")
_SHARED_FOLDERS = re.compile(r"/usr(/local)?/include(/\w+-linux-gnu)?(/sys)?")
_START_BYTES = 4096
# gcc's listing spells these as C cannot.
_SPELLINGS = {r"^__va_list_tag \*$": "__builtin_va_list", r"\bcomplex ": "_Complex "}


class Prototype(NamedTuple):
    """A function that a header declares."""

    name: str
    parameters: list[str]  # their types


def include_lines(headers: Sequence[str]) -> str:
    """Returns the #include lines for the headers.

    One that is no file here is left to the compiler's search path.
    """
    lines = []
    for header in headers:
        if os.path.exists(header) and not os.path.isfile(header):
            raise TausampleError(
                f"{header} is no file.", "Give the library's header, such as hdf5.h."
            )
        is_here = os.path.exists(header)
        name = os.path.abspath(header) if is_here else header
        if set(name) & set('"\n\r' if is_here else ">\n\r"):
            raise TausampleError(f"C cannot include {name!r}.", "Rename it, or link to it.")
        lines.append(f'#include "{name}"\n' if is_here else f"#include <{name}>\n")
    return "".join(lines)


def _parameters(text: str) -> Iterator[str]:
    """Yields the types in a parameter list. `text` begins after its opening parenthesis."""
    depth = start = 0
    for at, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0 or (depth == 0 and character == ","):
            parameter, start = text[start:at].strip(), at + 1
            for listed, written in _SPELLINGS.items():
                parameter = re.sub(listed, written, parameter)
            if parameter != "void":
                yield parameter
        if depth < 0:
            return


def _belongs_to(header: Path, file: Path) -> bool:
    """Returns whether `file` is of the same library as `header`.

    A library's other headers lie beside it; in a folder that all libraries share, they also begin
    with its name.
    """
    if not file.is_relative_to(header.parent):
        return False
    is_shared = _SHARED_FOLDERS.fullmatch(str(header.parent))
    return not is_shared or str(file.relative_to(header.parent)).startswith(header.stem)


def _compile_error(headers: Sequence[str], source: Path, messages: str) -> TausampleError:
    """Returns the error for headers that do not compile, when `source` includes them.

    The compiler decodes them, and takes any bytes in a comment. But it cannot read UTF-16.
    """
    for header in map(Path, headers):
        with contextlib.suppress(OSError), header.open("rb") as file:
            before, null, _ = file.read(_START_BYTES).partition(b"\0")
            if null:
                return user_text.not_utf8(header, "header", before)
    problem = re.sub(rf"^{re.escape(str(source))}:[\d:]+ ", "", first_error(messages))
    hint = "Give -I and -D flags after --, or the library's compiler in CC."
    if "error: stray '\\" in problem:
        hint = "Retype that line: it has a character such as a no-break space, which C forbids."
    return TausampleError(f"The header does not compile as C: {problem}.", hint)


def declared_in(headers: Sequence[str], compiler: Compiler, scratch: Path) -> list[Prototype]:
    """Returns the functions that the headers, and the other headers of their library, declare."""
    source, listing = scratch / "headers.c", scratch / "declarations"
    source.write_bytes(os.fsencode(include_lines(headers)))
    is_read, messages = compiler.run(
        "-H", "-c", "-aux-info", listing, source, "-o", scratch / "headers.o"
    )
    if "aux-info" in messages or str(listing) in messages or (is_read and not listing.exists()):
        raise TausampleError(
            "This compiler cannot list declarations.", "Set CC to gcc, or a wrapper of it."
        )
    if not is_read:
        raise _compile_error(headers, source, messages)
    tops = [Path(line[2:]).resolve() for line in messages.splitlines() if line.startswith(". ")]
    tops += [Path(header).resolve() for header in headers if os.path.exists(header)]
    found, is_its = {}, dict[str, bool]()
    for match in filter(
        None, map(_DECLARATION.match, os.fsdecode(listing.read_bytes()).splitlines())
    ):
        if match[1] not in is_its:
            is_its[match[1]] = any(_belongs_to(top, Path(match[1]).resolve()) for top in tops)
        if is_its[match[1]]:
            found[match[2]] = Prototype(match[2], list(_parameters(match[3])))
    return list(found.values())
