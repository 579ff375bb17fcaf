"""What a path says about Python code: whose it is, its package, and its name in brief."""

import functools
import os
import re

_PACKAGES = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?")
_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python3(?:\.\d+t?|\d+t?\.zip)/(?:lib-dynload/)?")
_FROZEN = re.compile(r"<frozen ([\w.]+)>")
_IMPORT_SYSTEM = re.compile(r"<frozen (importlib\._bootstrap(_external)?|zipimport)>")
_INTERPRETER = re.compile(r"python(3(\.\d+)?[dt]*(-dbg)?)?|libpython3[.\dtd]*\.so[.\d]*")
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")  # it is written under a name with a number, and renamed
_SUFFIXES = (".py", ".pyw", ".pyc")
_OF_PACKAGE = ("__init__.py", "__main__.py")


def is_made_up(path: str) -> bool:
    """Whether a code object's file is no file, as `<string>` and `<frozen os>` are not."""
    return path.startswith("<") and path.endswith(">")


def is_import_system(path: str) -> bool:
    return bool(_IMPORT_SYSTEM.fullmatch(path))


@functools.cache
def is_interpreter(path: str) -> bool:
    """Whether a binary is CPython's executable or its shared library."""
    return bool(_INTERPRETER.fullmatch(os.path.basename(path)))


def is_in_packages(path: str) -> bool:
    """Whether a source file or a binary lies where pip and its kin install packages."""
    return bool(_PACKAGES.match(path))


@functools.cache
def _within_library(path: str) -> str | None:
    """Returns the part of a path that follows site-packages, or the standard library's folder."""
    found = _PACKAGES.match(path) or _STANDARD_LIBRARY.match(path)
    return found and path[found.end() :]


def is_library(path: str) -> bool:
    """Whether a source file or a binary is the standard library's or an installed package's."""
    return bool(_within_library(path) or _FROZEN.fullmatch(path))


def is_for_imports(path: str) -> bool:
    """Whether a file is cached bytecode or a library's source, which is read to be imported."""
    return bool(_BYTECODE.search(path)) or (path.endswith(".py") and is_library(path))


@functools.cache
def package(path: str) -> str | None:
    """Returns the top-level package of a library's file, such as `numpy`; None for other files."""
    if frozen := _FROZEN.fullmatch(path):
        return frozen[1].partition(".")[0]
    within = _within_library(path)
    return within and re.split(r"[/.]", within)[0]


@functools.cache
def short_path(path: str) -> str:
    """Returns any file's name without its folders, unless Python's names need them.

    A library's source keeps its packages, as in `numpy/linalg/_linalg.py`, and an `__init__.py`
    its folder.
    """
    if is_made_up(path):
        return path
    if path.endswith(_SUFFIXES) and (within := _within_library(path)):
        return within
    return "/".join(path.split("/")[-2 if os.path.basename(path) in _OF_PACKAGE else -1 :])


def import_name(path: str) -> str:
    """Returns the name by which a source file is imported, as far as its path tells."""
    if frozen := _FROZEN.fullmatch(path):
        return frozen[1]
    stem = os.path.splitext(short_path(path))[0]
    return stem.removesuffix("/__init__").replace("/", ".")


@functools.cache
def is_users(path: str) -> bool:
    """Whether a source file's lines are preferred as call sites, because it is no library's.

    Libraries generate code in `<string>`, and a script in `bin` only starts an installed program.
    """
    is_generated, folder = path == "<string>", os.path.basename(os.path.dirname(path))
    return not (is_library(path) or is_generated or folder == "bin")
