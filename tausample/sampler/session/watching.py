"""The collector behind `top`: it samples running processes into a folder that does not outlast it.

It is a process of its own, so that it drains the backend while the view is drawn or stopped. It
ends, and removes the folder, as soon as the view's end of their socket closes, however that came.
"""

import contextlib
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tausample.errors import TausampleError
from tausample.sampler.session import attach, lifecycle, signals
from tausample.sampler.session.adoption import Adoption
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.settings.options import Options
from tausample.sampler.system.process_groups import NO_PID, Group, insist_on_observing
from tausample.sampler.system.user import as_calling_user

FREQUENCY = 97
_NAMING_POLL = 50_000_000
_NAME_NOW = b"n"


class _Silence:
    """Messages that go nowhere, since the view has the terminal. The notes are in the file too."""

    def say(self, text: str) -> None: ...

    def progress(self, step: str, seconds: float) -> None: ...

    def failure(self, error: BaseException) -> None: ...

    def write_profiles(self, recording: Path, profile_directory: Path) -> None: ...

    def prepare_to_conclude(self) -> None: ...

    def analysing(self, run_seconds: float) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def conclude(self, recording: Path, profile_directory: Path | None) -> None: ...


def _received(view: socket.socket) -> bytes:
    with contextlib.suppress(ConnectionError):
        return view.recv(4096)
    return b""


def _collect(target: int | Group, options: Options, directory: Path, view: socket.socket) -> None:
    pid = target if isinstance(target, int) else NO_PID
    with contextlib.ExitStack() as cleanup:
        collector = cleanup.enter_context(
            lifecycle.open_collector(
                options=options, directory=directory, command=[], pid=pid, say=_Silence()
            )
        )
        loop = EventLoop(collector)
        if not isinstance(target, int):
            adoption = cleanup.enter_context(contextlib.closing(Adoption(target, collector, False)))
            adoption.catch_up()
            for fd in adoption.wake_fds:
                loop.watch(fd, adoption.catch_up)
        elif not collector.processes.threads:
            raise TausampleError(f"Process {pid} ended before it could be attached to.")
        is_wanted, is_naming = True, False

        def on_request() -> str | None:
            nonlocal is_wanted, is_naming
            if not _received(view):
                is_wanted = False
                return "the view was closed"
            collector.start_symbolization()
            is_naming = True
            return None

        def go_on_naming() -> int | None:
            nonlocal is_naming
            is_naming = is_naming and not collector.advance_symbolization()
            return time.monotonic_ns() + _NAMING_POLL if is_naming else None

        loop.watch(view.fileno(), on_request)
        loop.schedule(go_on_naming)
        lifecycle.record(
            collector, loop, until_empty=bool(pid), on_ready=lambda: view.sendall(b"\n")
        )
        if is_wanted:
            collector.finish()


def _serve(target: int | Group, options: Options, directory: Path, view: socket.socket) -> None:
    """Sends an empty line once it records, and a line for any error. Then waits for the view."""
    signals.shield_collector()
    for stream in range(2 if os.environ.get("TAUSAMPLE_DEBUG") else 3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    try:
        _collect(target, options, directory, view)
    except TausampleError as error:
        view.sendall(json.dumps([error.cause, error.cure]).encode() + b"\n")
    except Exception as error:
        view.sendall(json.dumps([f"Sampling has stopped: {error!r}.", ""]).encode() + b"\n")
    view.shutdown(socket.SHUT_WR)
    while _received(view):
        pass


class Watcher:
    """The view's handle on the collector."""

    def __init__(self, directory: Path, collector: socket.socket) -> None:
        self.directory, self._collector = directory, collector
        self._has_ended, self._said = False, b""

    def _listen(self, flags: int) -> None:
        try:
            said = self._collector.recv(1 << 16, flags)
        except BlockingIOError:
            return
        except ConnectionError:
            said = b""
        self._said, self._has_ended = self._said + said, not said
        if self._said.strip() and self._said.endswith(b"\n"):
            raise TausampleError(*json.loads(self._said))

    def wait_until_recording(self) -> None:
        while not self._said.startswith(b"\n"):
            self._listen(0)
            if self._has_ended:
                raise TausampleError("The collector ended before it could sample.")

    def has_ended(self) -> bool:
        """Whether the collector has written all that it will. Raises its error, if it had one."""
        if not self._has_ended:
            self._listen(socket.MSG_DONTWAIT)
        return self._has_ended

    def ask_for_names(self) -> None:
        """Has the collector name its new frames, which it can do even if a binary is gone."""
        with contextlib.suppress(OSError):
            self._collector.send(_NAME_NOW, socket.MSG_DONTWAIT)


def _checked(target: int | Group) -> int | Group:
    if isinstance(target, int):
        return attach.observable_process(target)
    target.check()
    insist_on_observing(target)
    return target


@contextlib.contextmanager
def watching(target: int | Group, backend: str) -> Iterator[Watcher]:
    """Samples a process and its descendants, or a group, for as long as the block lasts."""
    target = _checked(target)
    # Uprobes would change the program's code, and slow each of its MPI calls.
    options = Options(backend=backend, sample_period=round(1e9 / FREQUENCY), probes_libraries=False)
    with as_calling_user():
        directory = Path(tempfile.mkdtemp(prefix="tausample-top-"))
    ours, theirs = socket.socketpair()
    pid = None
    try:
        if not (pid := os.fork()):
            try:
                ours.close()
                _serve(target, options, directory, theirs)
            finally:
                with as_calling_user():
                    shutil.rmtree(directory, ignore_errors=True)
                os._exit(0)
        theirs.close()
        watcher = Watcher(directory, ours)
        watcher.wait_until_recording()
        yield watcher
    finally:
        ours.close()
        if pid:
            os.waitpid(pid, 0)
        with as_calling_user():
            shutil.rmtree(directory, ignore_errors=True)
