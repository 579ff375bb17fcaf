"""Runs tausample as a user does."""

import functools
import gc
import importlib
import os
import subprocess
import sys
import tempfile

from support import fork_server
from support.paths import ROOT
from tausample.cli.main import main

TAUSAMPLE = [sys.executable, "-m", "tausample"]
MPIRUN = ["mpirun", "--oversubscribe", "-np", "2"]
_READERS = ("info", "report", "export", "view", "compare")


@functools.cache
def _import_the_readers():
    """Imports the modules that the commands would import only when they run."""
    for package in ("analysis", "cli", "exporters", "loaders", "profile", "views"):
        for path in sorted(ROOT.glob(f"tausample/{package}/**/[a-z]*.py")):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))


def _in_a_fork(arguments):
    """Runs a command in a fork, since importing its modules anew would be most of what it takes."""
    _import_the_readers()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        if not (pid := os.fork()):
            status = 1
            gc.freeze()  # or a collection would copy all of pytest's memory
            try:
                for fd, file in ((1, out), (2, errors)):
                    os.dup2(file.fileno(), fd)
                sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, closefd=False) for fd in (1, 2))
                sys.argv = ["tausample", *arguments]
                main()
            except SystemExit as end:
                status = end.code
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), errors.read())


def tausample(*arguments, status=0, prefix=(), profiler=TAUSAMPLE, **options):
    """Runs the command, and checks its exit status unless `status` is None."""
    arguments, prefix = list(map(str, arguments)), list(map(str, prefix))
    name = arguments[0] if arguments and profiler == TAUSAMPLE else None
    if name in _READERS and not (prefix or options):
        result = _in_a_fork(arguments)
    elif name == "run" and options.keys() <= {"cwd"} and fork_server.can_serve(prefix):
        result = fork_server.run(prefix, arguments, **options)
    else:
        options = {"stdin": subprocess.DEVNULL, **options} if "input" not in options else options
        command = [*prefix, *profiler, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr and "internal error" not in result.stderr, result.stderr
    assert status is None or result.returncode == status, result.stderr
    return result


def probes(*patterns):
    """The options that ask for a uprobe on each pattern."""
    return [word for pattern in patterns for word in ("--probe", pattern)]
