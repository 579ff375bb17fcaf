"""Finds where in the source each loop of a function's machine code is written."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tausample.scopes import Scope
from tausample.symbolize.binary import Function
from tausample.symbolize.machine_code.loops import Loop, LoopNests
from tausample.symbolize.names.lines import LineTable, SourceFrame
from tausample.symbolize.names.loop_statements import Around, Statement

Chain = list[SourceFrame]  # the inlined calls at an address, outermost first
_PROBES = 8  # addresses in a loop whose lines are looked up, besides those of its deciding jumps
# A loop's statement holds this share of those lines. Some code is moved into a loop from outside.
_MOST = 0.8


def shared_levels(first: Sequence[SourceFrame], second: Sequence[SourceFrame]) -> int:
    """How many inlined calls two addresses are both inside."""
    level = 0
    while (
        level + 1 < min(len(first), len(second))
        and first[level] == second[level]
        and first[level + 1].function == second[level + 1].function
    ):
        level += 1
    return level


class Place(NamedTuple):
    """The frames down to the function that a loop is written in, and its line there."""

    home: Chain
    scope: Scope


class _Evidence(NamedTuple):
    """The lines of a loop's own code, in one file of one function or inlined call."""

    home: Chain
    deciders: list[int]  # of the jumps that go round again or leave
    body: list[int]

    def place(self, line: int) -> Place:
        return Place(self.home, Scope("loop", None, self.home[-1].file, line))


class _Match(NamedTuple):
    """The statement that holds a loop's lines, and those around it."""

    evidence: _Evidence
    statement: Statement
    around: list[Statement]


def _statement_for(evidence: _Evidence, around: Around) -> _Match | None:
    lines = evidence.deciders + evidence.body
    held = Counter(statement for line in lines for statement in around(line))
    inwards = sorted(held, key=lambda statement: (statement.line, -statement.last))
    most = max(held.values(), default=0)
    if 2 * most <= len(lines) and not any(map(around, evidence.deciders)):
        return None
    usual = [each for each in inwards if 2 * held[each] > most]
    controlled = [each for each in usual if any(at in each.control for at in evidence.deciders)]
    enough = _MOST * most
    found = controlled[0] if controlled else [each for each in usual if held[each] >= enough][-1]
    return _Match(evidence, found, usual[: usual.index(found)])


class LoopPlaces:
    """The places of one function's loops. `statements` finds those in a source file, if it can."""

    def __init__(
        self,
        function: Function,
        nests: LoopNests,
        lines: LineTable,
        statements: Callable[[str], Around | None],
    ) -> None:
        self._lines, self._statements = lines, statements
        self._spans = nests.spans(function.start, function.end)
        self._outer = {nest[-1]: nest[-2] for nest in nests.nests if len(nest) > 1}
        self._evidence = functools.cache(self._gather)
        self._match = functools.cache(self._find_statement)
        self.of = functools.cache(self._find_place)

    def _probes(self, loop: Loop) -> list[int]:
        """Returns addresses that are spread evenly over a loop's own code."""
        spans = self._spans.get(loop) or [(loop.head, loop.head + 1)]
        size, found, before = sum(end - start for start, end in spans), list[int](), 0
        offsets = [size * number // _PROBES for number in range(_PROBES)]
        for start, end in spans:
            found += (start + at - before for at in offsets if 0 <= at - before < end - start)
            before += end - start
        return found

    def _gather(self, loop: Loop) -> list[_Evidence]:
        """Returns the evidence for each call that most of a loop lies in, the innermost first."""
        deciders, body = (
            [chain for address in addresses if (chain := self._lines.frames_at(address))]
            for addresses in (loop.deciders, self._probes(loop))
        )
        if not (deciders := deciders or body):
            return []
        # Vectorised copies and hoisted code stray outside the function; the deciding jumps do not.
        deepest, found = min(shared_levels(deciders[0], chain) for chain in deciders), []
        for level in range(deepest, -1, -1):
            inside = [chain for chain in body if shared_levels(deciders[0], chain) >= level]
            if level and 2 * len(inside) < len(body):
                continue
            home = deciders[0][: level + 1]
            own_deciders, own_body = (
                [c[level].line for c in chains if c[level].line and c[level].file == home[-1].file]
                for chains in (deciders, inside)
            )
            found.append(_Evidence(home, own_deciders, own_body))
        return found

    def _find_statement(self, loop: Loop) -> _Match | None:
        for evidence in self._evidence(loop):
            around = self._statements(evidence.home[-1].file or "")
            if around is None:
                return None
            if match := _statement_for(evidence, around):
                return match
        return None

    def _shares_statement(self, match: _Match, other: Loop | None) -> bool:
        theirs = self._match(other) if other else None
        if theirs is None or len(theirs.evidence.home) != len(match.evidence.home):
            return False
        return theirs.statement == match.statement

    def _by_statement(self, loop: Loop, match: _Match) -> Place:
        evidence, statement = match.evidence, match.statement
        lines = set(evidence.deciders + evidence.body)
        # A macro, or an assignment of whole arrays, makes a loop of one line that has no keyword.
        is_one_of_several = len(lines) == 1 and statement.last - statement.line > 2
        if is_one_of_several and self._shares_statement(match, self._outer.get(loop)):
            return evidence.place(lines.pop())
        # gcc gives an OpenMP loop no line of its own, so all of its code may have an inner one's.
        # So may that of the loop around it, which takes chunks of turns from the runtime.
        inner_scopes = [self.of(each).scope for each in loop.inner]
        around = self._statements(evidence.home[-1].file or "")
        for outer in around(statement.line) if around else ():
            place = evidence.place(outer.line)
            if outer.line < statement.line and place.scope in inner_scopes:
                return place
        is_in_openmp_loop = match.around and match.around[-1].has_directive
        if is_in_openmp_loop and any(self._shares_statement(match, each) for each in loop.inner):
            return evidence.place(match.around[-1].line)
        return evidence.place(statement.line)

    def _by_lines(self, loop: Loop, evidence: _Evidence) -> Place:
        """Guesses without the source: a `for` is on the line of a deciding jump, above its body."""
        # The test at an inner loop's entry lies in the outer one.
        taken = {self.of(each).scope.line for each in loop.inner}
        deciders = [line for line in evidence.deciders if line not in taken] or evidence.deciders
        body = [line for line in evidence.body if line not in taken]
        is_below_body = deciders and body and min(deciders) >= max(body)
        line = min(body if is_below_body else deciders or body, default=0)
        if is_below_body:  # the code just before the loop may be its first test
            before = self._lines.frames_at(loop.head - 1)[len(evidence.home) - 1 :][:1]
            line -= sum(frame[1:] == (evidence.home[-1].file, line - 1) for frame in before)
        if line:
            return evidence.place(line)
        return Place(evidence.home, Scope("loop", None, evidence.home[-1].file, 0, loop.head))

    def _find_place(self, loop: Loop) -> Place:
        if match := self._match(loop):
            return self._by_statement(loop, match)
        if evidence := self._evidence(loop):
            return self._by_lines(loop, evidence[0])
        return Place([], Scope("loop", None, None, 0, loop.head))
