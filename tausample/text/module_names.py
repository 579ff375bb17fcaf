"""How users name an executable or library."""

import fnmatch
import os
import re

_PYTHON_EXTENSION = re.compile(r"\.(cpython-[^./]+|pypy[^./]+|abi3)\.so$")
_PYTHON_PACKAGES = re.compile(r".*/(site|dist)-packages/")


def plain_name(path: str) -> str:
    """Returns a file's name; or for an extension of Python, the name by which it is imported."""
    stem, is_extension = _PYTHON_EXTENSION.subn("", path)
    if is_extension and (packages := _PYTHON_PACKAGES.match(stem)):
        return stem[packages.end() :].replace("/", ".")
    return os.path.basename(stem)


def names_module(name: str, path: str) -> bool:
    """Whether `name`, a path, file name or glob, means that file. `mpi` names libmpi.so.40."""
    if "/" in name:
        return os.path.realpath(name) == path or fnmatch.fnmatchcase(path, name)
    file = os.path.basename(path)
    if name == file or (name == "kernel" and file.startswith("[kernel")):
        return True
    return any(fnmatch.fnmatchcase(file, glob) for glob in (name, f"{name}.*", f"lib{name}.so*"))
