"""Finds a program and executes it, as a shell would."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler.settings.options import Options
from tausample.sampler.system import inherited
from tausample.sampler.system.user import as_calling_user

OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND = 125, 126, 127


def _how_to_name(program: str) -> str:
    if program.partition("=")[0].isidentifier() and "=" in program:
        return "Set variables in front of tausample, or begin the command with `env`."
    if " " in program:
        return "Give the command without quotes around it, or through `sh -c`."
    return "Check its spelling and PATH."


class LaunchError(TausampleError):
    """The program cannot be run. `status` is the exit status that a shell would give."""

    def __init__(self, program: str, code: int) -> None:
        if code == errno.ENOENT and not os.path.exists(program):
            cause, cure = "command not found", _how_to_name(program)
        elif code == errno.ENOENT and "/" not in program:
            cause, cure = "command not found", f"For the one in this directory, write ./{program}."
        elif code == errno.ENOENT:
            cause, cure = "its interpreter is missing", "Check its #! line or its loader."
        else:
            cause, cure = (
                os.strerror(code),
                "Give an executable file (chmod +x) in your reach.",
            )
        super().__init__(f"Cannot run {program}: {cause}.", cure)
        self.status = NOT_FOUND if code == errno.ENOENT else CANNOT_EXECUTE


def find(program: str) -> str:
    """Returns the path of a command's program, by PATH. Raises LaunchError if there is none."""
    with as_calling_user():
        folders = [""] if "/" in program else os.get_exec_path()
        found = [
            path for f in folders if program and os.path.exists(path := os.path.join(f, program))
        ]
        for path in found:
            if os.path.isfile(path) and os.stat(path).st_mode & 0o111:
                return path
        if "/" in program and not found:
            try:
                os.stat(program)
            except PermissionError:
                found = [program]
            except OSError:
                pass
    code = errno.ENOENT if not found else errno.EISDIR if os.path.isdir(found[0]) else errno.EACCES
    raise LaunchError(program, code)


@contextlib.contextmanager
def preloadable(options: Options) -> Iterator[list[Path]]:
    """Gives the paths of the libraries to preload, which may be temporary copies.

    Copies are needed because LD_PRELOAD cannot quote a path, and under sudo the user may not be
    able to read tausample's files.
    """
    libraries = [runtime.LIBRARY, *options.wrappers] if options.preloads else []
    with as_calling_user():
        is_readable = all(map(os.path.exists, libraries))
    if is_readable and not set("".join(map(str, libraries))) & set(" :$"):
        yield libraries
        return
    import tempfile  # every rank imports this module, and seldom needs that

    with tempfile.TemporaryDirectory(prefix="tausample-", dir="/tmp") as folder:
        modules, copies = runtime.TAU_PYTHON_DIRECTORY, Path(folder, runtime.LIBRARY.parent.name)
        no_caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(modules, Path(folder, modules.name), ignore=no_caches)
        copies.mkdir()
        os.chmod(copies, 0o755)
        os.chmod(folder, 0o755)
        yield [Path(shutil.copy(library, copies)) for library in libraries]


def execute(path: str, command: Sequence[str], environment: dict[bytes, bytes]) -> NoReturn:
    """Replaces this process with the program, which gets all that this process has inherited."""
    state = inherited.state()
    code = state.execute(path, command, environment)
    if code == errno.ENOEXEC and b"\0" not in Path(path).read_bytes()[:256]:
        code = state.execute("/bin/sh", ["sh", path, *command[1:]], environment)  # as a shell does
    raise OSError(code, os.strerror(code))
