"""The daemon's protocol, in process. A worker refuses the errors in NONSENSE, and no others."""

import contextlib
import functools
import os
import socket
import struct
import subprocess

import msgspec
import numpy as np

from tausample.backend.request import Counter, Request
from tausample.bpf import layouts
from tausample.daemon import peers, protocol, validation, worker
from tausample.daemon.channel import Channel
from tausample.daemon.policy import Policy
from tausample.daemon.quotas import Account, QuotaTable
from tausample.daemon.recording import Recording
from tausample.linux import special_files
from tausample.symbolize.elf.file import ElfFile
from tausample.symbolize.machine_code import probe_points, x86_64
from tausample.symbolize.unwind import native

NONSENSE = worker._BAD_REQUEST
_POLICY = Policy(tracepoints=("sched:*",), kprobes=("vfs_*",), max_registrations_per_second=10**6)
_USER, _PROGRAM = 60001, "/bin/cat"
_FIRST, _LATER = protocol.FirstRequest, worker._LATER_REQUESTS


def opening_seeds():
    counter = Counter("cycles", 0, 0, by_cpu=((frozenset([0]), 4, 60),))
    patterns = {"tracepoints": ("sched:*",), "kernel_functions": ("vfs_read",)}
    requests = Request(10**6, None, (counter,), **patterns), Request(99, Counter("faults", 1, 2))
    messages = [
        protocol.Status(protocol.VERSION),
        *(protocol.Open(protocol.VERSION, [0, 1], each) for each in requests),
    ]
    return list(map(protocol.encode, messages))


def _received(stream):
    ours, theirs = socket.socketpair()
    with contextlib.closing(Channel(ours)) as channel:
        with theirs:
            theirs.sendall(stream[: 1 << 16])
        return channel.receive(protocol.MOST_BYTES_AT_FIRST, 1, 1)


def opening(data):
    """As a first request, and as a bare stream. Nothing is opened for it."""
    with contextlib.suppress(EOFError, *NONSENSE):
        assert _received(data) == data[4:][: int.from_bytes(data[:4], "little")]
    with contextlib.suppress(EOFError, *NONSENSE):
        message = protocol.decode(_received(struct.pack("<I", len(data)) + data), _FIRST)
        assert protocol.decode(protocol.encode(message), _FIRST) == message
        if isinstance(message, protocol.Open):
            worker._described(message)
            validation.check(message.request, _POLICY)
            assert validation.rate_of(message.request) <= _POLICY.max_rate
            assert set(validation.cpus_for(message.cpus, [os.getpid()])) <= set(message.cpus)


def _probe_at_entry():
    with open(_PROGRAM, "rb") as file:
        elf = ElfFile(file.fileno())
    code = next(each for each in elf.loads if each.is_code)
    return np.array([(elf.entry - code.address + code.offset, 0, 0)], layouts.PROBE).tobytes()


def later_seeds():
    probe = _probe_at_entry()
    site, rule = bytes(layouts.SITE.itemsize), bytes(layouts.RULE.itemsize)
    messages = [
        protocol.Configure(1 << 40, False, False),
        protocol.Drain(),
        protocol.ReadCounts(1),
        protocol.HasPendingEvents(),
        protocol.ReadTotals(),
        protocol.ReadFeature("io"),
        protocol.ReadLosses(),
        protocol.SetTraced(1, True),
        protocol.LoadTable(bytes(16), rule),
        protocol.Hint((0, 1), 5, True, rule),
        protocol.DropImage(1),
        protocol.Publish(1, 1, [(1 << 40, 1 << 41, 0, (0, 1))]),
        protocol.ExpectPython(1, 1, bytes(protocol.INTERPRETER_BYTES), 0, 1 << 22, 1 << 12, 8),
        protocol.AddSites(site),
        protocol.ChangeSite(3, site),
        protocol.Attach(1, 1, 0, probe),
        protocol.RemoveSites(1, 0, [0]),
        protocol.Detach(1, 0),
    ]
    return list(map(protocol.encode, messages))


def _serve(recording, pid, data):
    with contextlib.suppress(OSError, *NONSENSE):
        message = protocol.decode(data, _LATER)
        # Whatever the input says, it is about our own child.
        own = {name: pid for name in ("pid", "tid") if hasattr(message, name)}
        worker._reply_with(recording.serve(msgspec.structs.replace(message, **own), []))
    recording.supervise()


@contextlib.contextmanager
def later_requests():
    """Gives a function that serves one, with real BPF programs. It needs root."""
    x86_64.disassembler(), native.library()
    user = {"user": _USER, "group": _USER, "extra_groups": []}
    with contextlib.ExitStack() as cleanup:
        keep = cleanup.enter_context
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        client, child = (keep(subprocess.Popen([_PROGRAM], cwd="/", **pipes, **user)) for _ in "12")
        child.stdin.write(b"."), child.stdout.read(1)  # it has finished its exec
        request = Request(
            10**8,
            None,
            (Counter("faults", 1, 2),),
            with_probes=True,
            features=frozenset({"io"}),
            traces=True,
        )
        account = Account(QuotaTable(), 0, _POLICY, 0)
        account.row["uid"], account.row["is_taken"] = _USER, 1
        recording = Recording(
            protocol.Open(protocol.VERSION, sorted(os.sched_getaffinity(0)), request),
            target=child.pid,
            peer=peers.Peer(client.pid, _USER, _USER),
            capabilities=0,
            policy=_POLICY,
            account=account,
            confirm=probe_points.confirm,
        )
        cleanup.callback(recording.close)
        with (
            open(special_files.pidfd_open(child.pid), "rb", 0) as pidfd,
            open(_PROGRAM, "rb") as file,
        ):
            recording.serve(protocol.Adopt(), [pidfd.fileno()])
            recording.serve(protocol.Drain(), [])
            recording.serve(protocol.AddFile(), [file.fileno()])
        attach = protocol.Attach(child.pid, child.pid, 0, _probe_at_entry())
        assert recording.serve(attach, []) == []  # so mutated ones get that far too
        yield functools.partial(_serve, recording, child.pid)
