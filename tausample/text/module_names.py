"""How users name an executable or library."""

import fnmatch
import os
import re

from tausample.text import python_paths

_PYTHON_EXTENSION = re.compile(r"\.(cpython-[^./]+|pypy[^./]+|abi3)\.so$")
_VARIANT = re.compile(r"\.[^/]*$")  # as in mpi4py's MPI.openmpi
_PYTHON_PACKAGES = re.compile(r".*/(site|dist)-packages/")


def extension_name(path: str) -> str | None:
    """Returns the name by which an extension of Python is imported; None for any other file."""
    stem, is_extension = _PYTHON_EXTENSION.subn("", path)
    if not is_extension:
        return None
    stem = _VARIANT.sub("", stem)
    packages = _PYTHON_PACKAGES.match(stem)
    return stem[packages.end() :].replace("/", ".") if packages else os.path.basename(stem)


def plain_name(path: str) -> str:
    """Returns a file's name; or for an extension of Python, the name by which it is imported."""
    return extension_name(path) or python_paths.short_path(path)


def names_module(name: str, path: str) -> bool:
    """Whether `name`, a path, file name or glob, means that file. `mpi` names libmpi.so.40.

    A Python package's name means all its files.
    """
    if "/" in name:
        return os.path.realpath(name) == path or fnmatch.fnmatchcase(path, name)
    file = os.path.basename(path)
    if name in (file, python_paths.package(path)) or (
        name == "kernel" and file.startswith("[kernel")
    ):
        return True
    return any(fnmatch.fnmatchcase(file, glob) for glob in (name, f"{name}.*", f"lib{name}.so*"))
