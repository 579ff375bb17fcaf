"""The daemon's listener, which checks who calls and forks a worker. It reads no request."""

import contextlib
import errno
import gc
import os
import resource
import select
import signal
import socket
import stat
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import msgspec
import numpy as np

from tausample import __version__
from tausample.backend.errors import NotServedError
from tausample.backend.request import Request
from tausample.bpf import layouts, libbpf
from tausample.bpf.backend import BpfBackend
from tausample.bpf.slots import MAX_SLOTS
from tausample.daemon import peers, policy
from tausample.daemon.channel import Channel
from tausample.daemon.decoder import Confirm
from tausample.daemon.log import RateLimitedLog, log
from tausample.daemon.quotas import Account, QuotaTable
from tausample.daemon.worker import Worker, refusal_for
from tausample.errors import TausampleError
from tausample.linux.syscalls import libc
from tausample.text.printable import listed

_SIGNALS = (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_SPARE_CONNECTIONS = 8  # beyond a user's recordings
_CONNECTIONS_A_SECOND, _BURST_SECONDS = 50, 10
_PR_SET_PDEATHSIG = 1
_LONGEST_PATH = 107


@dataclass
class _User:
    """What the listener remembers about a user between connections."""

    connected_until: float = 0  # limits the rate of connections, as `paid_until` does registrations
    paid_until: float = 0
    # The ids of past recordings' context slots, the only map that a client can keep alive.
    slot_maps: list[int] = field(default_factory=list)
    refusals: RateLimitedLog = field(default_factory=RateLimitedLog)


def _listen(path: Path) -> socket.socket:
    """Returns a listening socket that everybody may connect to. It replaces a stale one."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        if len(bytes(path)) > _LONGEST_PATH:
            raise OSError(errno.ENAMETOOLONG, f"its path has over {_LONGEST_PATH} bytes")
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path) and stat.S_ISSOCK(path.lstat().st_mode):
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as trial:
                if trial.connect_ex(bytes(path)) != errno.ECONNREFUSED:
                    raise TausampleError(f"A daemon is listening on {path}.", "Stop it first.")
            path.unlink()
        mask = os.umask(0o111)
        listener.bind(bytes(path))
        os.umask(mask)
    except OSError as error:
        raise TausampleError(
            f"Cannot listen on {path}: {error.strerror}.", "Give --socket another path."
        ) from error
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def _close_at_once(connection: socket.socket) -> None:
    """Closes a connection without blocking.

    A client can pass a lingering socket over it, whose closing blocks until a signal comes.
    """
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    connection.close()
    signal.setitimer(signal.ITIMER_REAL, 0)


class _Service:
    """The listener's state: the policy, the quotas and the workers."""

    def __init__(self, policy_path: Path | None, confirm: Confirm) -> None:
        self._policy_path, self._confirm = policy_path, confirm
        self._read_policy()
        self._quotas = QuotaTable()
        self._workers: dict[int, int] = {}  # their rows, by pid
        self._users: dict[int, _User] = defaultdict(_User)
        self._own_fds: list[int] = []

    def _read_policy(self) -> None:
        """Reads the policy, and looks up its names so that no directory service is waited for
        later.
        """
        rules = policy.read(self._policy_path)
        groups = rules.group_ids()
        self._policy = msgspec.structs.replace(rules, decoder_user=rules.decoder_id())
        self._groups = groups

    def run(self, listener: socket.socket, path: Path) -> None:
        signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._own_fds = [listener.fileno(), signals, wake_up]
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        for number in (*_SIGNALS, signal.SIGALRM):
            signal.signal(number, lambda *_: None)
        log(f"tausample {__version__} is listening on {path}")
        while True:
            ready = select.select([signals, listener.fileno()], [], [])[0]
            received = os.read(signals, 1 << 16) if signals in ready else b""
            if signal.SIGINT in received or signal.SIGTERM in received:
                return
            if signal.SIGHUP in received:
                self._reload()
            self._reap()
            try:
                self._admit(listener.accept()[0])
            except BlockingIOError:
                continue
            except OSError as error:
                log(f"cannot take a connection: {error.strerror}")

    def _reload(self) -> None:
        try:
            self._read_policy()
        except TausampleError as error:
            log(f"keeps the policy that it had. {error}")
        else:
            log("has read the policy again; it holds for new recordings")

    def _reap(self) -> None:
        """Frees the rows of the workers that have ended."""
        while self._workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if (index := self._workers.pop(ended[0], None)) is None:
                continue  # an orphan, where the daemon is the first process of a container
            row = self._quotas.rows[index]
            user = self._users[int(row["uid"])]
            user.paid_until = max(user.paid_until, float(row["paid_until"]))
            if row["slots_id"]:
                user.slot_maps.append(int(row["slots_id"]))
            if status := os.waitstatus_to_exitcode(ended[1]):
                log(f"the worker for pid {row['collector']} ended with status {status}")
            self._quotas.rows[index] = 0

    def _check(self, connection: socket.socket, peer: peers.Peer) -> None:
        """Raises TausampleError if the peer may not connect."""
        now, user = time.monotonic(), self._users[peer.uid]
        if peer.uid == self._policy.decoder_user:
            raise TausampleError("The daemon does not serve its decoder's account.")
        groups = self._groups if peer.uid else None
        if groups is not None and not groups & peers.groups_of(connection, peer):
            names = listed(list(map(str, self._policy.groups or ["none"])))
            raise NotServedError(
                f"The daemon serves only these groups: {names}.", "Ask the administrator."
            )
        is_crowding = (
            len(self._quotas.of_user(peer.uid)) >= self._policy.max_recordings + _SPARE_CONNECTIONS
        )
        if is_crowding or user.connected_until > now + _BURST_SECONDS:
            raise TausampleError("You have too many connections to the daemon.", "Try again soon.")
        if self._quotas.rows["is_taken"].all():
            raise TausampleError("The daemon has all the clients that it can take.", "Try later.")
        user.connected_until = max(user.connected_until, now) + 1 / _CONNECTIONS_A_SECOND

    def _admit(self, connection: socket.socket) -> None:
        peer = peers.peer_of(connection)
        try:
            self._check(connection, peer)
            self._start_worker(connection, peer)
        except (TausampleError, OSError) as error:
            self._users[peer.uid].refusals.log(f"refused: {getattr(error, 'cause', error)}", peer)
            with contextlib.suppress(OSError):
                Channel(connection).send(refusal_for(error), seconds=0)
        finally:
            _close_at_once(connection)

    def _start_worker(self, connection: socket.socket, peer: peers.Peer) -> None:
        user, index = self._users[peer.uid], int(np.argmin(self._quotas.rows["is_taken"]))
        user.slot_maps = list(filter(libbpf.map_exists, user.slot_maps))
        kept = len(user.slot_maps) * MAX_SLOTS * layouts.SLOT.itemsize
        row, parent = self._quotas.rows[index], os.getpid()
        row["uid"], row["collector"], row["paid_until"] = peer.uid, peer.pid, user.paid_until
        row["is_taken"] = 1
        try:
            pid = os.fork()
        except OSError:
            self._quotas.rows[index] = 0
            raise
        if not pid:
            self._work(connection, Account(self._quotas, index, self._policy, kept), parent)
        self._workers[pid] = index

    def _work(self, connection: socket.socket, account: Account, parent: int) -> NoReturn:
        """Runs in the forked worker, and serves the connection."""
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            for fd in self._own_fds:
                os.close(fd)
            self._quotas.keep_from_children()
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if os.getppid() == parent:
                Worker(connection, self._policy, account, self._confirm).serve()
            status = 0
        except BaseException:
            log(f"internal error: {traceback.format_exc()[-900:]}")
        finally:
            os._exit(status)


def _try_bpf() -> None:
    """Loads the BPF programs once, so that a machine that cannot run them fails at the start."""
    BpfBackend([min(os.sched_getaffinity(0))], Request(None)).close()


def serve(path: Path, policy_path: Path | None, confirm: Confirm) -> None:
    """Runs the daemon until SIGTERM or SIGINT."""
    if os.geteuid():
        raise TausampleError("The daemon needs root.", "Start it with systemd, or sudo.")
    service = _Service(policy_path, confirm)
    _try_bpf()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.umask(0o022)
    with _listen(path) as listener:
        gc.freeze()  # workers then share these pages for good
        try:
            service.run(listener, path)
        finally:
            path.unlink(missing_ok=True)
    log("has stopped")
