"""Finds the named callers by which a user can recognise a function that has no name."""

import functools
import re
from collections import Counter, defaultdict

from tausample.analysis import support_code
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.tree import CONTEXT, TIMER, Site, Tree

Code = tuple[str | None, int | None]  # a binary, and where a function starts in it

_NAMED = (Group.USER, Group.INLINED, Group.PYTHON)
_MOST = 2 / 3  # of a function's time, for a caller to stand for it
# Nearly all code runs under these. Python's interpreter also hides what its callers meant.
_OUTERMOST = re.compile(r"main$|MAIN__$|_?PyEval_|_?PyRun_|Py_\w*Main")
# These pass on any call.
_RELAYS = re.compile(r"_?Py\w*([cC]all)|\w*_(vector|fast)?call(_\w+)?$|binary_i?op1?$")


def code_of(site: Site) -> Code | None:
    """Returns what tells a function with no name from others; None for any other label."""
    return (site.module, site.address) if site.group == Group.USER and not site.function else None


@functools.cache
def _tells_nothing(function: str) -> bool:
    return bool(_RELAYS.match(function)) or support_code.is_function(function)


def _nearest_names(tree: Tree) -> list[str | None]:
    """For each node, the innermost name in its stack that says what is being done."""
    found: list[str | None] = [None]
    for _, parent, site in tree.below_root():
        name = site.function if site.group in _NAMED else None
        if site.kind in (TIMER, CONTEXT) or _OUTERMOST.match(name or ""):
            found.append(None)
        else:
            found.append(name if name and not _tells_nothing(name) else found[parent])
    return found


def callers(tree: Tree, times: Array) -> dict[Code, str]:
    """Returns the named caller of each unnamed function that has most of its time under one.

    `times` has each node's own time.
    """
    names, inclusive = _nearest_names(tree), times.tolist()
    by_caller: dict[Code, Counter[str | None]] = defaultdict(Counter)
    for node in range(len(tree) - 1, 0, -1):
        inclusive[tree.parents[node]] += inclusive[node]
        if code := code_of(tree.sites[node]):
            by_caller[code][names[node]] += inclusive[node]
    found = {}
    for code, shares in by_caller.items():
        ((name, time),) = shares.most_common(1)
        if name and time >= _MOST * shares.total() > 0:
            found[code] = name
    return found
