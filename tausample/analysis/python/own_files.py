"""Tells the user's Python files from those of the standard library and installed packages.

A program may be installed itself. So the package that `python -m` or a console script starts
counts as the user's.
"""

import enum
import os
from collections.abc import Iterator

from tausample.catalog.groups import Group
from tausample.catalog.python import UNKNOWN_FRAMES
from tausample.profile.tree import MODULE_BODY, STACK_CUT, Site, Tree
from tausample.text import python_paths

# These only start a program, and pass its arguments on.
_RUNNERS = (
    *("runpy", "cProfile", "profile", "pdb", "bdb", "trace", "coverage", "mpi4py", "tausample"),
    *("click", "typer", "fire", "hydra", "absl"),
)
# What interactive interpreters and timeit call the code that a user has typed.
_TYPED = ("<stdin", "<console", "<python-input", "<ipython-input", "<timeit-src")
_GAPS = (STACK_CUT, UNKNOWN_FRAMES)  # what follows one need not be where its stack begins


class _Stage(enum.Enum):
    """How far a stack has come on its way to the program."""

    BEFORE_PYTHON = enum.auto()
    STARTING = enum.auto()  # in runpy or a console script
    IN_RUNNER = enum.auto()
    PAST = enum.auto()


def _is_console_script(path: str, installed: set[str]) -> bool:
    """Whether a script lies in the `bin` folder of the prefix that has the `installed` files."""
    prefix, folder = os.path.split(os.path.dirname(path))
    return folder == "bin" and any(each.startswith(f"{prefix}/lib") for each in installed)


def _enter(stage: _Stage, site: Site, caller: Site, installed: set[str]) -> tuple[_Stage, bool]:
    """Returns the stage in a Python frame, and whether the program begins with that frame."""
    path = site.module or ""
    package, is_body = python_paths.package(path), site.function == MODULE_BODY
    if stage == _Stage.BEFORE_PYTHON:
        if package == "runpy" or (is_body and _is_console_script(path, installed)):
            return _Stage.STARTING, False
        # The interpreter runs the bodies of some frozen modules itself, as it starts.
        return _Stage.PAST, is_body and not (package and python_paths.is_made_up(path))
    if package in _RUNNERS:
        return _Stage.STARTING if package == "runpy" else _Stage.IN_RUNNER, False
    if python_paths.is_import_system(path) and stage == _Stage.IN_RUNNER:
        return _Stage.PAST, False
    is_run = is_body and python_paths.package(caller.module or "") == "runpy"
    if is_run or path in installed:
        return _Stage.PAST, True
    return stage if package else _Stage.PAST, False


def _programs(tree: Tree, files: set[str]) -> Iterator[str]:
    """Yields the files in which programs begin."""
    installed, stages = set(filter(python_paths.is_in_packages, files)), [_Stage.BEFORE_PYTHON]
    for _, parent, site in tree.below_root():
        stage = stages[parent]
        if site.group == Group.PYTHON and stage != _Stage.PAST:
            stage, begins = _enter(stage, site, tree.sites[parent], installed)
            if begins and site.module:
                yield site.module
        elif site.group == Group.NOTE and (site.function or "").startswith(_GAPS):
            stage = _Stage.PAST
        stages.append(stage)


def of_tree(tree: Tree) -> set[str]:
    """Returns the paths of the user's Python files."""
    files = {site.module for site in tree.sites if site.group == Group.PYTHON and site.module}
    programs = set(_programs(tree, files)) if files else set()
    packages = set(map(python_paths.package, programs))

    def is_users(path: str) -> bool:
        if package := python_paths.package(path):
            return package in packages
        # Libraries generate code too, such as the methods of a dataclass.
        return not python_paths.is_made_up(path) or path in programs or path.startswith(_TYPED)

    return set(filter(is_users, files))
