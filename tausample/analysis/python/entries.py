"""Names the call by which a line of Python enters a library, as its programmer knows it."""

import re

from tausample.catalog.groups import Group
from tausample.profile.tree import Site
from tausample.text import python_paths

_CYTHON = re.compile(r"__pyx_(?:fuse_\w+?__pyx_)?(?:pw|pf|f)_(\d\w+)")
_NUMBERED = re.compile(r"(\d*)(.*)")


def is_plain(site: Site) -> bool:
    """Whether a frame is of a Python function that can be imported by its name."""
    return site.group == Group.PYTHON and "<" not in (site.function or "")


def is_relay(site: Site, callee: Site) -> bool:
    """Whether a frame only leads to a Python function of its package, which says more.

    That is a decorator's wrapper, which may be generated code, or a dispatcher in native code.
    """
    path, package = site.module or "", python_paths.package(callee.module or "")
    if not (package and is_plain(callee)) or is_plain(site) or python_paths.is_import_system(path):
        return False
    own = python_paths.package(path)
    return own == package if own else python_paths.is_made_up(path)


def without_cythons_scopes(symbol: str) -> str:
    """Returns `Barrier` for `__pyx_pw_6mpi4py_3MPI_4Comm_119Barrier`, and others as they are."""
    if not (cython := _CYTHON.fullmatch(symbol)):
        return symbol
    rest = cython[1]
    # A scope has its length in front and `_` behind. The function may have a serial number.
    while (numbered := _NUMBERED.fullmatch(rest)) and numbered[1]:
        length, rest = int(numbered[1]), numbered[2]
        if rest[length : length + 1] != "_" or len(rest) == length + 1:
            break
        rest = rest[length + 1 :]
    return rest or symbol
