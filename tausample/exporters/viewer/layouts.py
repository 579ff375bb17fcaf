"""Parses ParaProf's BEGIN_VIZ layouts into postfix steps, which static/layouts.js works through."""

import difflib
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from tausample.errors import TausampleError

_LONGEST_LINE = 4000
_DEEPEST = 50
_MOST_STEPS = 5000  # in one layout
_MOST_POINTS = 64  # for one rank
_MOST_LAYOUTS = 100  # in one file

_INPUTS = (
    "rank",
    "maxrank",
    "node",
    "context",
    "thread",
    "color",
    "axisdimx",
    "axisdimy",
    "axisdimz",
    *(f"event{number}.{part}" for number in range(4) for part in ("val", "min", "max", "mean")),
)
_OF_ONE = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sqrt abs ceil floor round"
# The fewest and the most arguments.
_FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("pi", "e", "rand"), (0, 0)),
    **dict.fromkeys((*_OF_ONE.split(), "sign", "exp", "ln", "lg", "fact"), (1, 1)),
    "log": (1, 2),
    **dict.fromkeys(("pow", "mod", "combin"), (2, 2)),
    **dict.fromkeys(("min", "max", "sum", "avg"), (1, math.inf)),
}
# Operators by precedence, the lowest first. As in ParaProf, ^ groups from the left, and a sign
# binds tighter still.
_OPERATORS = (("+", "-"), ("*", "/"), ("^",))
_NAME = r"[A-Za-z_][\w.]*"
_TOKEN = re.compile(
    r"(?P<metadata>metadata\s*\((?P<key>[^)]*)\))|(?P<number>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)"
    rf"|(?P<name>{_NAME})|\S",
    re.ASCII | re.IGNORECASE,
)
_SYNTAX = (
    "An expression has numbers, variables, + - * / ^, brackets and functions such as mod(a,b)."
)

# ("number", value), ("variable", name), ("metadata", key) or ("call", function, arguments).
Step = tuple[str | float, ...]


class Layout(NamedTuple):
    """One parsed layout: the variables that it sets, in order, and the points that they give."""

    name: str
    assignments: list[tuple[str, list[Step]]]
    points: list[str]  # what follows x, y and z in each point's variables


class _Parser:
    """Parses one expression into `steps`. `place` is the file and line, for errors."""

    def __init__(self, text: str, place: str) -> None:
        self._tokens, self._place = list(_TOKEN.finditer(text))[::-1], place
        self.steps: list[Step] = []
        self._expression(0)
        if self._tokens:
            raise self._unexpected("an operator")

    def _unexpected(self, wanted: str) -> TausampleError:
        found = f"'{self._tokens[-1][0][:40]}'" if self._tokens else "the end of the line"
        return TausampleError(f"{self._place}: expected {wanted}, but found {found}.", _SYNTAX)

    def _take(self, *signs: str) -> str | None:
        return self._tokens.pop()[0] if self._tokens and self._tokens[-1][0] in signs else None

    def _close(self) -> None:
        if not self._take(")"):
            raise self._unexpected("')'")

    def _expression(self, depth: int, level: int = 0) -> None:
        if level == len(_OPERATORS):
            return self._term(depth)
        self._expression(depth, level + 1)
        while operator := self._take(*_OPERATORS[level]):
            self._expression(depth, level + 1)
            self.steps.append(("call", operator, 2))

    def _term(self, depth: int) -> None:
        if depth > _DEEPEST:
            raise TausampleError(
                f"{self._place}: this is nested more than {_DEEPEST} deep.",
                "Give its parts variables of their own.",
            )
        if sign := self._take("+", "-"):
            self._term(depth + 1)
            if sign == "-":
                self.steps.append(("call", "negate", 1))
        elif self._take("("):
            self._expression(depth + 1)
            self._close()
        elif not (self._tokens and self._tokens[-1].lastgroup):
            raise self._unexpected("a number, a name or '('")
        elif (token := self._tokens.pop())["metadata"]:
            self.steps.append(("metadata", token["key"].strip()))
        elif token["number"]:
            if math.isinf(value := float(token[0])):
                raise TausampleError(f"{self._place}: {token[0][:40]} is too large a number.")
            self.steps.append(("number", value))
        elif self._take("("):
            self._call(token[0].lower(), depth + 1)
        else:
            self.steps.append(("variable", token[0].lower()))

    def _call(self, function: str, depth: int) -> None:
        if function not in _FUNCTIONS:
            raise TausampleError(
                f"{self._place}: there is no function '{function[:40]}'.",
                f"There are: {' '.join(sorted([*_FUNCTIONS, 'metadata']))}.",
            )
        count = 0
        if not self._take(")"):
            while not count or self._take(","):
                self._expression(depth)
                count += 1
            self._close()
        fewest, most = _FUNCTIONS[function]
        if not fewest <= count <= most:
            wanted = f"{fewest}" + {fewest: "", math.inf: " or more"}.get(most, f" or {most}")
            raise TausampleError(
                f"{self._place}: the number of arguments for {function}() is {wanted}, not {count}."
            )
        self.steps.append(("call", function, count))


def _points(variables: set[str], place: str) -> list[str]:
    """Returns the suffixes of the points that a layout sets: "" for x, or "0" for x0 and so on."""
    points = [""] if "x" in variables else []
    while "x" not in variables and f"x{len(points)}" in variables:
        points.append(str(len(points)))
    if len(points) > _MOST_POINTS:
        raise TausampleError(f"{place}: this layout has over {_MOST_POINTS} points for each rank.")
    for wanted in (axis + point for point in points or [""] for axis in "xyz"):
        if wanted not in variables:
            raise TausampleError(
                f"{place}: this layout does not set {wanted}.",
                "Set x, y and z; or x0, y0, z0, x1 and so on for several points.",
            )
    return points


def _layout(name: str, place: str, lines: list[tuple[str, str]]) -> Layout:
    # As in ParaProf, a name that is set twice has the last expression at the first place.
    found: dict[str, tuple[str, list[Step]]] = {}
    size = 0
    for where, line in lines:
        variable, _, expression = (part.strip() for part in line.partition("="))
        if not re.fullmatch(_NAME, variable, re.ASCII):
            raise TausampleError(
                f"{where}: '{variable[:40]}' cannot be a variable.", "Write NAME=EXPRESSION."
            )
        found[variable.lower()] = where, (steps := _Parser(expression, where).steps)
        if (size := size + len(steps)) > _MOST_STEPS:
            raise TausampleError(
                f"{where}: this layout has over {_MOST_STEPS:,} values and operations."
            )
    known = set(_INPUTS)
    for variable, (where, steps) in found.items():
        for used in (str(step[1]) for step in steps if step[0] == "variable"):
            if used not in known:
                near = difflib.get_close_matches(used[:40], known)
                if used in _FUNCTIONS:
                    near = [f"{used}()"]
                raise TausampleError(
                    f"{where}: '{used[:40]}' has no value yet.",
                    f"Did you mean {near[0]}?" if near else "Set it on an earlier line.",
                )
        known.add(variable)
    assignments = [(variable, steps) for variable, (_, steps) in found.items()]
    return Layout(name, assignments, _points(set(found), place))


def _blocks(lines: list[str], file: str) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yields each layout's name, its file and line, and its assignments with theirs."""
    block: tuple[str, str, list[tuple[str, str]]] | None = None
    for number, line in enumerate(map(str.strip, lines), 1):
        place = f"{file}:{number}"
        if len(line) > _LONGEST_LINE:
            raise TausampleError(f"{place}: this line has over {_LONGEST_LINE:,} characters.")
        if line.startswith("BEGIN_VIZ"):
            if block:
                break
            block = line.partition("=")[2].strip() or f"Layout at line {number}", place, []
        elif line == "END_VIZ":
            if not block:
                raise TausampleError(f"{place}: END_VIZ has no BEGIN_VIZ=NAME before it.")
            yield block
            block = None
        elif block and "=" in line and not line.startswith("#"):
            block[2].append((place, line))
    if block:
        raise TausampleError(f"{block[1]}: this layout has no END_VIZ.", "Add that line after it.")


def parse(lines: list[str], file: str) -> list[Layout]:
    """Returns the layouts in a file's lines. An error names `file` and the line."""
    blocks = list(itertools.islice(_blocks(lines, file), _MOST_LAYOUTS + 1))
    if len(blocks) > _MOST_LAYOUTS:
        raise TausampleError(f"{file} holds over {_MOST_LAYOUTS} layouts.", "Keep those you need.")
    layouts = [_layout(*block) for block in blocks]
    if not layouts:
        raise TausampleError(
            f"{file} holds no layout.", "One runs from a line BEGIN_VIZ=NAME to a line END_VIZ."
        )
    return layouts
