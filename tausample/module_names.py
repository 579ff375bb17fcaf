"""How users name an executable or library."""

import fnmatch
import os


def names_module(name: str, path: str) -> bool:
    """By path, file name or glob; `libmpi` and `mpi` both name libmpi.so.40."""
    if "/" in name:
        return os.path.realpath(name) == path or fnmatch.fnmatchcase(path, name)
    file = os.path.basename(path)
    if name == file or (name == "kernel" and file.startswith("[kernel")):
        return True
    return any(fnmatch.fnmatchcase(file, glob) for glob in (name, f"{name}.*", f"lib{name}.so*"))
