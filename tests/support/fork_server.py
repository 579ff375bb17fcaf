"""Runs `tausample run` in a fork of a process that has imported its modules already.

Importing them is half of what a short run takes. A server is started as the command would be, with
the same user and environment, so a fork only has to take its directory, streams and arguments.
Run as a script, this is that server, and its standard input is the socket to the tests.
"""

import contextlib
import gc
import importlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# What every run imports. What only some options need is left to the fork.
_IMPORTED = (
    "capstone",
    "numpy.ma",
    "tausample.bpf.backend",
    "tausample.cli.commands.run",
    "tausample.cli.main",
    "tausample.cli.output.result_worker",
    "tausample.cli.output.run_summary",
    "tausample.loaders.summary.summary",
    "tausample.sampler.backends.perf.backend",
    "tausample.sampler.session.launch",
    "tausample.sampler.session.launch_collector",
)
_MOST_SERVERS, _MOST_BYTES = 6, 1 << 17

# By prefix and environment, with the one that was used longest ago first.
_servers = {}


def can_serve(prefix):
    """Whether a prefix only sets the user and variables, which a fork inherits as they are."""
    return all(word in ("setpriv", "env") or word[:2] == "--" or "=" in word for word in prefix)


class _Server:
    def __init__(self, prefix, environment):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [*prefix, sys.executable, "-P", __file__]
            self._process = subprocess.Popen(command, stdin=theirs, env=environment, cwd="/")

    def _number(self):
        answer = self._socket.recv(_MOST_BYTES)
        assert answer, "the fork server has ended"
        return int(answer)

    def run(self, arguments, cwd):
        (out, their_out), (errors, their_errors) = os.pipe(), os.pipe()
        request = json.dumps([arguments, os.path.abspath(cwd)]).encode()
        socket.send_fds(self._socket, [request], [their_out, their_errors])
        os.close(their_out), os.close(their_errors)
        pid = self._number()
        readers = ThreadPoolExecutor(2)
        try:
            texts = list(readers.map(_text_of, (out, errors)))
            return subprocess.CompletedProcess(arguments, self._number(), *texts)
        except BaseException:  # such as the test's timeout
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        finally:
            readers.shutdown(wait=False)

    def stop(self):
        self._socket.close()
        self._process.kill()
        self._process.wait()


def _text_of(fd):
    with open(fd) as pipe:
        return pipe.read()


def run(prefix, arguments, cwd=os.curdir):
    """Like subprocess.run, with no input and with the output captured as text."""
    environment = {n: value for n, value in os.environ.items() if n != "PYTEST_CURRENT_TEST"}
    key = tuple(prefix), frozenset(environment.items())
    server = _servers.pop(key, None) or _Server(prefix, environment)
    try:
        result = server.run(arguments, cwd)
    except BaseException:
        server.stop()
        raise
    _servers[key] = server
    if len(_servers) > _MOST_SERVERS:
        _servers.pop(next(iter(_servers))).stop()
    return result


def _import_the_collector():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does, before it imports numpy
    gc.disable()
    for name in _IMPORTED:
        importlib.import_module(name)
    importlib.import_module("tausample.sampler.sources.registry").source_types()
    gc.freeze()
    gc.enable()


def _wait_to_be_forked():
    """Serves until the tests hang up. Returns only in a fork, with its request and streams."""
    with socket.socket(fileno=os.dup(0)) as tests:
        while True:
            request, streams, _, _ = socket.recv_fds(tests, _MOST_BYTES, 2)
            if not request:
                os._exit(0)
            if not (pid := os.fork()):
                return json.loads(request), streams
            for fd in streams:
                os.close(fd)
            tests.send(b"%d" % pid)
            tests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve():
    given = dict(os.environ)
    _import_the_collector()
    os.environ.clear()
    os.environ.update(given)
    (arguments, cwd), streams = _wait_to_be_forked()
    for number, fd in enumerate([os.open(os.devnull, os.O_RDWR), *streams]):
        os.dup2(fd, number)
        os.close(fd)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", False), old.encoding, old.errors, write_through=True)
        for fd, old in ((1, sys.stdout), (2, sys.stderr))
    )
    os.chdir(cwd)
    sys.argv = ["tausample", *arguments]
    importlib.import_module("tausample.__main__").main()


if __name__ == "__main__":
    _serve()
