"""Starts real daemons, and speaks to them as users that exist only for the test."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, TAUSAMPLE, as_ordinary_user, cache_of, read_until, wait_until
from tausample.backend.request import Request
from tausample.bpf import layouts
from tausample.daemon import greeting, protocol
from tausample.daemon.channel import Channel
from tausample.linux import special_files
from tausample.sampler.system import procfs

FIRST, SECOND, DECODER = 60001, 60002, 60009
UNIT = ROOT / "site/daemon/tausample.service"
SAMPLING = Request(500_000, with_probes=True, measures_waits=True)


def as_user(uid, *options):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *options]


def descendants(root):
    return [pid for pid, tid, _ in procfs.thread_tree(root) if pid == tid and pid != root]


class Daemon:
    """It has only the unit file's capabilities, and no network."""

    def __init__(self, folder, policy="", prefix=(), command=TAUSAMPLE):
        place = Path(tempfile.mkdtemp(dir=folder))
        place.chmod(0o755)
        self.socket, self.policy, self._log = place / "socket", place / "policy", place / "log"
        self._write(policy)
        kept = re.search(r"CapabilityBoundingSet=(.*)", UNIT.read_text())[1]
        bounds = "-all" + "".join(f",+{name[4:].lower()}" for name in kept.split())
        confined = ["unshare", "--net", "setpriv", "--no-new-privs", f"--bounding-set={bounds}"]
        options = ["--socket", self.socket, "--policy", self.policy]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *confined, *command, "daemon", *options], stderr=log
            )
        wait_until(lambda: "is listening" in self.log or self.process.poll(), "the daemon is up")
        assert self.process.poll() is None, self.log

    def _write(self, policy):
        self.policy.write_text(f"decoder_user = {DECODER}\n{policy}")
        self.policy.chmod(0o644)

    @property
    def log(self):
        return self._log.read_text()

    def reload(self, policy):
        before = self.log.count("the policy ")
        self._write(policy)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count("the policy ") > before, "it has read the policy")

    def user(self, uid=FIRST):
        """A prefix for commands."""
        rights = [word for word in as_ordinary_user() if "-caps=" in word]
        variables = ["HOME=/nonexistent", f"XDG_CACHE_HOME={cache_of(uid)}"]
        variables += [f"TAUSAMPLE_SOCKET={self.socket}"]
        return [*as_user(uid, *rights), "env", *variables]

    def wait_until_idle(self):
        wait_until(lambda: not descendants(self.process.pid), "its workers have ended")

    def stop(self):
        self.process.terminate()
        self.process.wait()
        assert "internal error" not in self.log, self.log


class RefusedError(Exception):
    """The daemon has refused a request."""


class Client:
    """A child connects as the user, and the test then speaks through its socket."""

    def __init__(self, daemon, uid=FIRST, groups=()):
        self.socket, self.heard = socket.socket(socket.AF_UNIX), []
        self.channel = Channel(self.socket)
        done, tell = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setgroups(groups), os.setgid(uid), os.setuid(uid)
                self.socket.connect(str(daemon.socket))
                os.closerange(3, 1 << 16)  # noqa: TID251
                signal.pause()
            finally:
                os._exit(0)
        os.close(tell), os.read(done, 1), os.close(done)

    def reply(self, kind=None):
        self.heard.append(self.channel.receive(1 << 30, 120, 120))
        reply = protocol.decode(self.heard[-1], protocol.Reply)
        if reply.refusal:
            raise RefusedError(reply.refusal.cause)
        return protocol.decode(reply.value, kind)

    def greeted(self):
        self.heard.append(self.channel.receive(1 << 30, 120, 120))
        first = protocol.decode(self.heard[-1], greeting.Greeting)
        if not first.identity:
            raise RefusedError(first.refusal.cause)
        assert first.identity.protocol == protocol.VERSION
        return self

    def ask(self, message, kind=None, fds=()):
        self.channel.send(protocol.encode(message), fds)
        return self.reply(kind)

    def about(self, pid, message, kind=None):
        with open(special_files.pidfd_open(pid), "rb", buffering=0) as pidfd:
            return self.ask(message, kind, [pidfd.fileno()])

    def open(self, request=SAMPLING):
        message = protocol.Open(protocol.VERSION, sorted(os.sched_getaffinity(0)), request)
        self.greeted().about(self.pid, message, protocol.Opened)
        self.slots = open(os.dup(self.channel.fds[1]), "r+b", buffering=0)  # noqa: SIM115
        return self

    def adopt(self, pid):
        self.about(pid, protocol.Adopt())
        return self.drain()

    def drain(self):
        return self.ask(protocol.Drain(), protocol.Drained).as_batch()

    def losses(self):
        return self.ask(protocol.ReadLosses(), protocol.Losses).counts

    def add_file(self, path, flags=os.O_RDONLY):
        fd = os.open(path, flags)
        try:
            return self.ask(protocol.AddFile(), int, [fd])
        finally:
            os.close(fd)

    def attach(self, pid, file, *places, tid=None):
        """Places are offsets, or pairs of one and a semaphore's. Returns the refused ones."""
        rows = [(*(p if isinstance(p, tuple) else (p, 0)), n) for n, p in enumerate(places)]
        message = protocol.Attach(pid, tid or pid, file, np.array(rows, layouts.PROBE).tobytes())
        return [places[index] for index in self.ask(message, list[int])]

    def is_hung_up_on(self):
        return bool(select.select([self.socket], [], [], 60)[0]) and not self._last_bytes()

    def _last_bytes(self):
        with contextlib.suppress(ConnectionResetError):
            return self.socket.recv(1)

    def die(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL), os.waitpid(self.pid, 0)
            self.pid = 0

    def close(self):
        self.die()
        self.channel.close()
        if hasattr(self, "slots"):
            self.slots.close()


class Target:
    """programs/served.c, running."""

    def __init__(self, start, *command):
        self.process = start(*command)
        self.pid = self.process.pid
        self.identity = self._answer()

    def _answer(self):
        """Its effective uid and gid, and whether it is dumpable."""
        return tuple(map(int, read_until(self.process.stdout, "ready").split()[-3:]))

    def do(self, command):
        print(command, file=self.process.stdin, flush=True)
        self.identity = self._answer()

    def end(self):
        self.process.stdin.close()
        return self.process.wait()

    def bytes_at(self, address, size=1):
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)


class Served:
    """The program, and places in it as binutils sees them."""

    def __init__(self, path):
        self.path = path
        listing = subprocess.check_output(
            ["objdump", "-dFw", "--disassemble=tick", path], text=True
        )
        start, offset = re.search(r"(\w+) <tick> \(File Offset: (\w+)\)", listing).groups()
        self.base = int(start, 16) - int(offset, 16)
        self.entry = int(offset, 16)
        self.long_instruction = int(re.search(r"(\w+):.*movabs", listing)[1], 16) - self.base
        notes = subprocess.check_output(["readelf", "-nSW", path], text=True)
        marker, semaphore = re.search(r"Location: (\w+),.*Semaphore: (\w+)", notes).groups()
        self.semaphore_address = int(semaphore, 16)
        semaphore_offset = re.search(r"\.probes +PROGBITS +\w+ (\w+)", notes)[1]
        self.marker = int(marker, 16) - self.base, int(semaphore_offset, 16)

    def is_probed(self, target, offset):
        return target.bytes_at(self.base + offset) == b"\xcc"


@pytest.fixture(scope="session")
def served(build):
    return Served(build("served.c", "-no-pie"))


@pytest.fixture(scope="session")
def running_daemon(has_bpf, open_folder):
    daemon = Daemon(open_folder)
    yield daemon
    daemon.stop()


@pytest.fixture
def daemon(running_daemon, folder):
    """With the default policy, and no clients."""
    running_daemon.reload("")
    running_daemon.wait_until_idle()
    yield running_daemon
    assert "internal error" not in running_daemon.log


@pytest.fixture
def connect(daemon):
    with contextlib.ExitStack() as cleanup:
        yield lambda *who: cleanup.enter_context(contextlib.closing(Client(daemon, *who)))


@pytest.fixture
def target(start, served):
    return lambda *prefix: Target(start, *(prefix or as_user(FIRST)), served.path)
