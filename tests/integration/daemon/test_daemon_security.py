"""A test for each claim of docs/administration/security.md, with users that the tests create."""

import contextlib
import ctypes
import dataclasses
import mmap
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
import typing
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, Recording, backend_of, probes, read_until, tausample, wait_until
from support.daemons import (
    DECODER,
    FIRST,
    SAMPLING,
    SECOND,
    Client,
    Daemon,
    RefusedError,
    Target,
    as_user,
    descendants,
)

from tausample.backend import events
from tausample.backend.request import Counter, Request
from tausample.bpf import layouts, libbpf
from tausample.bpf.python.layouts import INTERPRETER_BYTES
from tausample.catalog import backends
from tausample.columns.tables import Array, Table
from tausample.daemon import protocol
from tausample.daemon.channel import Channel
from tausample.linux import special_files
from tausample.sampler.processes import moved_code
from tausample.sampler.processes.files import Files
from tausample.sampler.processes.interpreters import Interpreters
from tausample.sampler.system import procfs

PAGE_FAULTS = Counter("page-faults", 1, 2)


def refused(text):
    return pytest.raises(RefusedError, match=text)


def of_kind(batch, kind):
    return [each for each in batch.events if isinstance(each, kind)]


def mapped_paths(batch):
    return {os.fsdecode(each.path) for each in of_kind(batch, events.Mapped)}


def samples_in(batch):
    return len(batch.samples) + len(of_kind(batch, events.StackCopySample))


def run(daemon, *arguments, status=0):
    return tausample(
        "run", "-o", "out", *arguments, prefix=daemon.user(), status=status, input="work"
    )


# Whom a user may observe


@pytest.mark.parametrize(
    ("prefix", "command", "is_allowed"),
    [
        (as_user(FIRST), None, True),
        ([*as_user(FIRST), "unshare", "--map-root-user"], None, True),
        (as_user(FIRST), "hide", False),
        (as_user(SECOND), None, False),
        (["env"], None, False),
        (["setpriv", f"--reuid={FIRST}", f"--regid={SECOND}", "--clear-groups"], None, False),
        (["setpriv", f"--euid={FIRST}", f"--regid={FIRST}", "--clear-groups"], None, False),
        (as_user(FIRST, "--inh-caps=+net_raw", "--ambient-caps=+net_raw"), None, False),
    ],
    ids=["own", "own namespace", "hidden", "other's", "root's", "gid", "real uid", "capable"],
)
def test_a_user_observes_what_the_kernel_would_let_them_trace(
    connect, target, prefix, command, is_allowed
):
    running, client = target(*prefix), connect().open(Request(None))
    if command:
        running.do(command)
    reading = subprocess.run(
        [*as_user(FIRST), "cat", f"/proc/{running.pid}/maps"], capture_output=True
    )
    assert (reading.returncode == 0) == is_allowed
    if is_allowed:
        assert [each.pid for each in client.adopt(running.pid).events] == [running.pid]
    else:
        with refused("may not observe"):
            client.adopt(running.pid)
        assert not client.drain().events


def privileged_copy(served, kind):
    path = Path(shutil.copy(served.path, kind)).resolve()
    os.chown(path, SECOND, SECOND)
    path.chmod({"setuid": 0o4755, "setgid": 0o2755, "unreadable": 0o711}.get(kind, 0o755))
    if kind == "capabilities":
        net_raw = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
        os.setxattr(path, "security.capability", net_raw)
    return path


@pytest.mark.parametrize("kind", ["plain", "setuid", "setgid", "capabilities", "unreadable"])
def test_a_process_is_dropped_at_an_exec_that_gives_it_privilege(connect, target, served, kind):
    client, running, program = connect().open(), target(), privileged_copy(served, kind)
    client.adopt(running.pid)
    running.do("work")
    assert samples_in(client.drain())
    running.do(program)
    moment = time.monotonic_ns()
    running.do("work")
    batch, is_observed = client.drain(), kind == "plain"
    assert (running.identity == (FIRST, FIRST, 1)) == is_observed
    assert (str(program) in mapped_paths(batch)) == bool(mapped_paths(batch)) == is_observed
    assert bool(of_kind(batch, events.Executed)) == is_observed
    times = [*batch.samples["time"], *(each.time for each in batch.events)]
    assert (max(times) > moment) == is_observed
    assert client.losses()["threads_dropped"] == (not is_observed)


def test_a_process_is_dropped_when_it_closes_itself_to_its_owner(connect, target):
    client, running = connect().open(), target()
    client.adopt(running.pid)
    running.do("hide")
    client.drain()
    running.do("work")
    assert not samples_in(client.drain()) and client.losses()["threads_dropped"] == 1


def test_a_privileged_descendant_is_passed_over_and_the_user_is_told(
    daemon, connect, start, served
):
    program = privileged_copy(served, "setuid")
    parent, client = (
        Target(start, *as_user(FIRST), "sh", "-c", f"{program}; true"),
        connect().open(),
    )
    assert {each.pid for each in of_kind(client.adopt(parent.pid), events.ThreadStarted)} == {
        parent.pid
    }
    assert client.losses()["threads_dropped"] == 1
    result = run(daemon, "--", "sh", "-c", f"{program}; true")
    assert result.stdout.startswith(f"ready {SECOND}")
    assert "because they are setuid or unreadable: 1." in result.stderr


def start_with_pid(pid, *command):
    """By clone3's set_tid. Returns once the command has run."""
    wanted = ctypes.c_int(pid)
    arguments = struct.pack(
        "11Q", 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1, 0
    )
    libc = ctypes.PyDLL(None)
    if not (child := libc.syscall(435, arguments, len(arguments))):
        os.execvp(command[0], command)
    assert child == pid


def test_a_reused_pid_is_not_the_process_that_was_asked_for(connect, target):
    client, ended = connect().open(), target()
    pidfd = special_files.pidfd_open(ended.pid)
    ended.end()
    start_with_pid(ended.pid, *as_user(FIRST), "sleep", "600")
    try:
        wait_until(lambda: "sleep" in procfs.executable(ended.pid), "it is the user's own")
        client.ask(protocol.Adopt(), None, [pidfd])
        assert not client.drain().events
    finally:
        os.kill(ended.pid, signal.SIGKILL), os.waitpid(ended.pid, 0)


def test_lost_events_open_no_way_to_other_processes(connect, start, target, served):
    """With the ring full, the daemon hears neither of the setuid exec nor of the exit."""
    client, changing, ending = connect().open(Request(None, with_probes=True)), target(), target()
    # Each exec sends its environment. Forks fill what is left, and spare the ring of mappings.
    filling = "for n in $(seq 80); do /bin/true; done; for n in $(seq 100); do (:); done"
    bulk = {f"V{n}": "x" * 100_000 for n in range(3)}
    flood = start(*as_user(FIRST), "sh", "-c", f"read x; {filling}", env=os.environ | bulk)
    wait_until(lambda: "setpriv" not in procfs.executable(flood.pid), "it is the user's own")
    for each in (changing, ending, flood):
        client.adopt(each.pid)
    print(file=flood.stdin, flush=True)
    assert flood.wait() == 0
    program = privileged_copy(served, "setuid")
    changing.do(program), ending.end()
    start_with_pid(ending.pid, *as_user(SECOND), "sleep", "600")
    try:
        wait_until(lambda: "sleep" in procfs.executable(ending.pid), "it has mapped its program")
        batch, pids = client.drain(), {changing.pid, ending.pid}
        ends = [each for each in of_kind(batch, events.ThreadStatus) if each.thread <= 2]
        assert not ends and not pids & {each.pid for each in of_kind(batch, events.Mapped)}
        for pid in pids:
            with refused("no process of this recording"):
                client.attach(pid, client.add_file(served.path), served.entry)
    finally:
        os.kill(ending.pid, signal.SIGKILL), os.waitpid(ending.pid, 0)


HIDDEN_THREAD = """
import ctypes, sys, threading
def ready(): print("ready 0 0", threading.get_native_id(), flush=True)
def hidden():
    ready(), sys.stdin.readline()
    threading.Thread(target=threading.Event().wait).start()
    ready(), threading.Event().wait()
ready(), sys.stdin.readline()
threading.Thread(target=hidden).start()
ctypes.CDLL(None).syscall(60, ctypes.CDLL(None).read(int(sys.argv[1]), b" ", 1))
"""


def test_a_process_whose_slot_was_given_away_is_not_taken_for_the_new_holder(
    connect, start, target, served
):
    """The daemon misses a thread's start, and so thinks that the process ends with its first."""
    client, (awaited, end_first) = connect().open(Request(None, with_probes=True)), os.pipe()
    command = [*as_user(FIRST), "/usr/bin/python3", "-c", HIDDEN_THREAD, awaited]
    hiding = Target(lambda *words: start(*words, pass_fds=[awaited]), *command)
    Path("flood").write_text(
        "[ $1 = 0 -o $1 = 200 ] && echo ready 0 0 0 && read x; exec sh flood $(($1 - 1))"
    )
    bulk = os.environ | {f"V{n}": "x" * 100_000 for n in range(3)}
    flood = Target(lambda *words: start(*words, env=bulk), *as_user(FIRST), "sh", "flood", 200)
    (first,) = of_kind(client.adopt(hiding.pid), events.ThreadStarted)
    client.adopt(flood.pid), flood.do("go"), hiding.do("go")
    assert not of_kind(client.drain(), events.ThreadStarted)
    os.close(end_first), os.close(awaited)
    wait_until(lambda: of_kind(client.drain(), events.ThreadStatus), "its first thread has ended")
    client.ask(protocol.ReadTotals(), tuple[Table, Table])
    hiding.do("go")
    assert [each.pid for each in of_kind(client.drain(), events.ThreadStarted)] == [first.pid]
    client.adopt(target(*as_user(FIRST, "--no-new-privs")).pid)
    file, inside = client.add_file(served.path), served.long_instruction + 2
    with refused("no process of this recording"):
        client.attach(hiding.pid, file, inside, tid=hiding.identity[2])


LATE_NAMESPACE = """
import ctypes, socket, struct, sys
libc, line = ctypes.CDLL(None), socket.socket(fileno=int(sys.argv[2]))
line.connect(sys.argv[1]), print("ready 0 0 0", flush=True), input()
bit = 1 << 13  # CAP_NET_RAW
sets = struct.pack("Ii", 0x20080522, 0), struct.pack("6I", bit, bit, bit, 0, 0, 0)
results = libc.unshare(0x10000000), libc.capset(*sets), libc.prctl(47, 2, 13, 0, 0)
print("ready", *results, flush=True), input()
"""


def test_capabilities_from_a_later_user_namespace_do_not_count(daemon, connect, start, target):
    client, capable = connect(), ("--inh-caps=+net_raw", "--ambient-caps=+net_raw")
    client.close()
    client.channel = Channel(line := socket.socket(socket.AF_UNIX))
    script = ["/usr/bin/python3", "-c", LATE_NAMESPACE, daemon.socket, line.fileno()]
    caller = Target(lambda *w: start(*w, pass_fds=[line.fileno()]), *as_user(FIRST), *script)
    client.greeted(), caller.do("go")
    assert int(procfs.fields(f"/proc/{caller.pid}/status")["CapAmb"], 16) == 1 << 13
    client.about(caller.pid, protocol.Open(protocol.VERSION, [0], Request(None)), protocol.Opened)
    with refused("may not observe"):
        client.adopt(target(*as_user(FIRST, *capable)).pid)


@pytest.mark.parametrize("kind", ["pid", "user"])
def test_a_caller_in_another_namespace_is_refused(daemon, kind):
    script = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        "print(s.recv(999))"
    )
    user, own = as_user(FIRST), ["unshare", f"--{kind}", "--fork"]
    prefix = [*own, *user] if kind == "pid" else [*user, *own]
    answer = subprocess.check_output([*prefix, "/usr/bin/python3", "-c", script, daemon.socket])
    assert f"no caller in another {kind} namespace" in answer.decode()


# Probes


def test_probes_go_only_into_the_recordings_own_processes(connect, target, served):
    client, own, unadopted, others = connect().open(), target(), target(), target(*as_user(SECOND))
    client.adopt(own.pid)
    file = client.add_file(served.path)
    for pid, tid in ((unadopted.pid, None), (others.pid, None), (own.pid, others.pid)):
        with refused("no process of this recording"):
            client.attach(pid, file, served.entry, tid=tid)
    assert not client.attach(own.pid, file, served.entry)
    probed = [served.is_probed(each, served.entry) for each in (own, unadopted, others, target())]
    assert probed == [True, False, False, False]


def test_the_decoder_confirms_only_instructions_and_their_own_semaphores(connect, target, served):
    client, running = connect().open(), target()
    client.adopt(running.pid)
    inside, data = served.long_instruction + 2, served.marker[1]
    bad = [inside, data, 1 << 40, (served.entry, data), (served.marker[0], data - 2)]
    good = [served.long_instruction, served.marker]
    assert client.attach(running.pid, client.add_file(served.path), *bad, *good) == bad
    assert served.is_probed(running, served.long_instruction)
    assert not served.is_probed(running, inside)
    assert running.bytes_at(served.semaphore_address) == b"\1"
    Path("text").write_text("no program\n")
    assert client.attach(running.pid, client.add_file("text"), 0) == [0]


def test_offsets_are_trusted_only_under_no_new_privs(daemon, connect, target, served):
    client, running = connect().open(), target(*as_user(FIRST, "--no-new-privs"))
    client.adopt(running.pid)
    inside = served.long_instruction + 2
    assert not client.attach(running.pid, client.add_file(served.path), inside)
    assert served.is_probed(running, inside) and "1 probe (on trust)" in daemon.log


def test_no_new_privs_in_one_thread_of_two_earns_no_trust(connect, start, served):
    script = (
        "import ctypes, sys, threading; threading.Thread(target=sys.stdin.read).start(); "
        "ctypes.CDLL(None).prctl(38, 1, 0, 0, 0); print('ready 0 0 0', flush=True)"
    )
    running = Target(start, *as_user(FIRST), "/usr/bin/python3", "-c", script)
    assert procfs.fields(f"/proc/{running.pid}/status")["NoNewPrivs"] == "1"
    client, inside = connect().open(), served.long_instruction + 2
    client.adopt(running.pid)
    assert client.attach(running.pid, client.add_file(served.path), inside) == [inside]


def test_the_decoder_has_its_own_uid_and_nothing_of_the_daemons(daemon, connect):
    connect().open()
    _, decoder = descendants(daemon.process.pid)
    wait_until(lambda: procfs.fields(f"/proc/{decoder}/status")["NoNewPrivs"] == "1", "it is ready")
    status = procfs.fields(f"/proc/{decoder}/status")
    assert set(status["Uid"].split() + status["Gid"].split()) == {str(DECODER)}
    assert not status["Groups"] and not int(status["CapPrm"], 16)
    held = sorted(str(each.readlink())[:9] for each in Path(f"/proc/{decoder}/fd").iterdir())
    assert held[:3] == ["/dev/null"] * 3 and len(held) == 4
    assert not re.search(r"bpf-map|perf_event|ledger", Path(f"/proc/{decoder}/maps").read_text())
    with refused("decoder's account"):
        connect(DECODER).greeted()


def test_a_dead_decoder_confirms_nothing(daemon, connect, target, served):
    client, running = connect().open(), target()
    client.adopt(running.pid)
    os.kill(descendants(daemon.process.pid)[1], signal.SIGKILL)
    assert client.attach(running.pid, client.add_file(served.path), served.entry) == [served.entry]


def test_a_worker_that_waits_for_a_decoder_ends_with_its_client(daemon, connect, target, served):
    client, running = connect().open(), target()
    client.adopt(running.pid)
    worker, decoder = descendants(daemon.process.pid)
    probe = np.array([(served.entry, 0, 0)], layouts.PROBE).tobytes()
    request = protocol.Attach(running.pid, running.pid, client.add_file(served.path), probe)
    os.kill(decoder, signal.SIGSTOP)
    try:
        client.channel.send(protocol.encode(request))
        client.die()
        wait_until(lambda: not os.path.exists(f"/proc/{worker}"), "the worker has ended")
        assert "died in the middle of a request" in daemon.log
    finally:
        os.kill(decoder, signal.SIGKILL)


def test_probes_leave_a_dropped_process_though_the_client_is_silent(connect, target, served):
    client, running, program = connect().open(), target(), privileged_copy(served, "setuid")
    client.adopt(running.pid)
    assert not client.attach(running.pid, client.add_file(program), served.entry)
    running.do(program)
    wait_until(lambda: not served.is_probed(running, served.entry), "the probe is gone")
    running.do("work")
    assert running.identity[0] == SECOND
    assert not len(client.ask(protocol.ReadTotals(), tuple[Table, Table])[0]["calls"])


def test_probes_leave_a_file_that_is_written_to(connect, start, served):
    program = Path(shutil.copy(served.path, "copy")).resolve()
    client, running = connect().open(), Target(start, *as_user(FIRST), program)
    client.adopt(running.pid)
    file = client.add_file(program)
    assert not client.attach(running.pid, file, served.entry)
    os.utime(program, (0, 0))
    wait_until(lambda: not served.is_probed(running, served.entry), "the probe is gone")
    with refused("has been written to"):
        client.attach(running.pid, file, served.entry)


def test_a_file_to_probe_must_be_open_for_reading(connect, served):
    client = connect().open()
    for path, flags in ((served.path, os.O_PATH), ("/dev/null", os.O_RDONLY), (".", os.O_RDONLY)):
        with refused("not a plain file that is open for reading"):
            client.add_file(path, flags)


def test_a_file_on_a_users_own_mount_is_probed_only_by_policy(daemon, connect, start, served):
    for name in ("other", "merged"):
        os.mkdir(name)
    layers = f"lowerdir={served.path.parent}:other"
    script = f"mount -t overlay none -o {layers} merged && exec merged/served"
    inside = Target(start, *as_user(FIRST), "unshare", "-rm", "sh", "-c", script)
    path = f"/proc/{inside.pid}/cwd/merged/served"
    with refused("FUSE or overlay"):
        connect().open().add_file(path)
    daemon.reload("probes_on_user_mounts = true")
    assert connect().open().add_file(path) == 0


def test_registrations_are_rationed_over_all_of_a_users_recordings(daemon, connect, target, served):
    daemon.reload("max_registrations_per_second = 2")
    clients, running = [connect(SECOND).open(), connect(SECOND).open()], target(*as_user(SECOND))
    files = [(each.adopt(running.pid), each.add_file(served.path))[1] for each in clients]
    began = time.monotonic()
    for _ in range(6):
        for client, file in zip(clients, files, strict=True):
            client.attach(running.pid, file, served.entry)
    assert time.monotonic() - began >= 12 / 2 - 5  # the first five seconds' worth are free


# Python

# It runs each line of its input in a function that has the line's first word for a name.
OBEYING = """
import ctypes, sys, time
def work():
    end = time.thread_time() + 0.05
    while time.thread_time() < end: pass
print("ready 0 0 0", flush=True)
for line in sys.stdin:
    name, statement = line.split(" ", 1)
    exec(f"def {name}(): {statement}{name}()")
    print("ready 0 0 0", flush=True)
"""


def python_target(start, client):
    """Returns an adopted Python, and the request that has its frames walked."""
    running = Target(start, *as_user(FIRST), os.path.realpath(sys.executable), "-c", OBEYING)
    (started,) = of_kind(client.adopt(running.pid), events.ThreadStarted)
    with contextlib.closing(Files()) as files:
        space = moved_code.present_space(running.pid, running.pid, files)
        found = Interpreters(pytest.fail).find(space, procfs.executable(running.pid))
        return running, protocol.PublishPython(started.image, found.packed, 0, 1 << 47)


def described(client):
    records = client.drain().python
    return b"".join(records.descriptions) if records else b""


def test_python_is_read_only_while_the_process_may_be_observed(connect, start):
    client, other = connect().open(), connect(SECOND).open()
    running, publish = python_target(start, client)
    client.ask(publish), other.ask(publish)
    running.do("in_the_open work()")
    assert b"in_the_open" in described(client) and not described(other)
    running.do("hiding ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)")
    running.do("in_hiding work()")
    assert b"in_hiding" not in described(client) and client.losses()["threads_dropped"] == 1


def test_a_wrong_python_layout_does_no_harm(connect, start):
    client, chance = connect().open(), random.Random(5)
    running, right = python_target(start, client)
    for _ in range(10):
        wrong = bytearray(right.interpreter)
        wrong[chance.randrange(INTERPRETER_BYTES)] = chance.choice((8, 0x7F, 0xFF))
        client.ask(protocol.PublishPython(right.image, bytes(wrong), 0, 1 << 47))
        running.do("misread work()")
        assert samples_in(client.drain())
    client.ask(right)
    running.do("read_again work()")
    assert b"read_again" in described(client)
    with refused("cannot use"):
        client.ask(protocol.PublishPython(right.image, right.interpreter + b"\0", 0, 0))
    assert running.end() == 0


# The kernel's addresses


def kernel_text():
    symbols = dict(line.split()[2::-2] for line in Path("/proc/kallsyms").read_text().splitlines())
    return int(symbols["_stext"], 16), int(symbols["_etext"], 16)


def holds_kernel_text(data):
    """At any alignment, in either byte order."""
    low, high = kernel_text()
    for shift in range(8):
        for order in "<>":
            words = np.frombuffer(data, f"{order}u8", (len(data) - shift) // 8, shift)
            if ((words >= low) & (words < high)).any():
                return True
    return False


def test_no_kernel_address_reaches_a_client(daemon, connect, target, served):
    daemon.reload("tracepoints = ['kmem:*']")
    points = ("kmem:kmem_cache_alloc:call_site", "kmem:kmem_cache_alloc:bytes_alloc")
    client = connect().open(
        dataclasses.replace(SAMPLING, features=frozenset({"kernel"}), tracepoints=points)
    )
    running = target()
    client.adopt(running.pid)
    # Markers that ask for words past the saved registers, where the kernel's stack lies.
    sites = np.zeros(64, layouts.SITE)
    sites["flags"], sites["operand"] = layouts.SiteFlag.MARKS, [*range(21, 84), 14]
    client.ask(protocol.AddSites(sites.tobytes()), Array)
    assert not client.attach(running.pid, client.add_file(served.path), *[served.entry] * 64)
    running.do("work")
    batch = client.drain()
    client.ask(protocol.ReadTotals(), tuple[Table, Table])
    assert "vfs_read" in {each.name for chain in batch.kernel_chains.values() for each in chain}
    numbers = {*batch.kernel_chains, *batch.samples["kernel_chain"].tolist()}
    assert max(numbers) == len(batch.kernel_chains) + 1
    values = {
        site: set(batch.markers["value"][batch.markers["site"] == site]) for site in range(64)
    }
    assert values.pop(63) == set(range(1, 101)) and all(each == {0} for each in values.values())
    assert client.losses()["values_withheld"] == (batch.markers["site"] >= 64).sum() > 0
    assert holds_kernel_text(b"odd" + struct.pack(">Q", kernel_text()[0] + 5))
    for late in of_kind(batch, events.StackCopySample):  # the program's own stack may hold anything
        client.heard = [each.replace(late.stack, b"") for each in client.heard]
    with mmap.mmap(client.slots.fileno(), 1 << 16) as slots:
        assert not holds_kernel_text(b"".join([*client.heard, slots[:]]))


def test_kernel_frames_can_be_withheld(daemon, served):
    daemon.reload("kernel_frames = false")
    printed = run(daemon, "-F", 2000, "--", served.path).stderr
    assert str(backends.KERNEL_FRAMES_WITHHELD()) in " ".join(printed.split())
    recording = Recording("out")
    names = recording.profile.nodes.query("module == '[kernel.kallsyms]'")["function"]
    assert set(names) == {"[kernel code]"} and recording.through("[kernel code]").total() > 50


# The policy


def test_only_the_policys_groups_are_served(daemon, connect, served):
    daemon.reload("groups = [60100]")
    connect(FIRST, [*range(61000, 61300), 60100]).greeted()
    with refused("only these groups: 60100"):
        connect().greeted()
    printed = run(daemon, "-o", "plain", "--", served.path).stderr
    assert backend_of("plain") == "perf" and "only these groups" not in printed
    printed = run(daemon, "-o", "probed", "--probe", "main", "--", served.path).stderr
    assert "only these groups" in printed


def test_tracepoints_and_kprobes_need_the_policys_word(daemon, connect, served):
    for asked in (Request(None, tracepoints=("sched:*",)), Request(None, kernel_functions=("v*",))):
        with refused("policy allows no --"):
            connect().open(asked)
    daemon.reload("tracepoints = ['syscalls:sys_enter_o*']\nkprobes = ['vfs_read']")
    with refused("does not allow vfs_write"):
        connect().open(Request(None, kernel_functions=("vfs_write",)))
    for name, complaint in (
        ("syscalls:sys_enter_[ow]*", "does not allow"),
        ("..:..", "is no trace"),
    ):
        with refused(complaint):
            connect().open(Request(None, tracepoints=(name,)))
    run(daemon, *probes("in_kernel"), "--tracepoint", "*:sys_enter_openat", "--", served.path)
    assert Recording("out").calls()["in_kernel", "syscalls:sys_enter_openat"] == 1


def test_bcc_is_never_served(daemon, connect):
    with refused("never serves --bcc"):
        connect().open(Request(None, has_bcc_probe=True))
    assert "never serves --bcc" in run(daemon, "--bcc", "a.c", "--", "true", status=125).stderr


@pytest.mark.parametrize(
    "counter",
    [
        Counter("tracepoint", 2, 1),
        Counter("breakpoint", 5, 0),
        Counter("uprobe", int(Path("/sys/bus/event_source/devices/uprobe/type").read_text()), 0),
        Counter("bpf-output", 1, 10),
        Counter("both hardware threads", 4, 0x20003C),
        PAGE_FAULTS._replace(excluded=2),
        PAGE_FAULTS._replace(by_cpu=((frozenset({0}), 5, 0),)),
    ],
    ids=lambda counter: counter.name,
)
def test_only_plain_counters_are_served(connect, counter):
    for request in (Request(None, counters=(counter,)), Request(1000, counter)):
        with refused("does not serve"):
            connect().open(request)


def test_the_rate_is_limited_on_time_and_on_counters(daemon, connect, start):
    daemon.reload("max_rate = 100")
    with refused("up to 100 samples a second"):
        connect().open(Request(9_000_000))
    connect().open(Request(15_000_000))
    with refused("100 samples a second over all recordings"):
        connect().open(Request(15_000_000))
    with refused("100 samples a second over all recordings"):
        connect().open(Request(1, PAGE_FAULTS, (PAGE_FAULTS,)))
    client = connect(SECOND).open(Request(1, PAGE_FAULTS, (PAGE_FAULTS,)))
    start(*as_user(FIRST), "sh", "-c", "while :; do /bin/true; done")
    wait_until(lambda: client.losses().get("clock_throttled"), "its period is made longer")


def test_no_cpu_outside_the_callers_is_sampled(has_bpf, folder, target):
    """In the daemon's mount namespace the caller's cpuset has CPU 0, and the targets' have all."""
    own, others = target(), target(*as_user(SECOND))
    Path("wide").write_text("/wide\n")
    narrow = f"/sys/fs/cgroup{Path('/proc/self/cpuset').read_text().strip()}"
    script = f"mount -t tmpfs none /sys/fs/cgroup && mkdir -p {narrow}"
    script += f" && echo 0 > {narrow}/cpuset.cpus.effective"
    script += "".join(f" && mount --bind wide /proc/{each.pid}/cpuset" for each in (own, others))
    daemon = Daemon(folder, prefix=["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', ""])

    def ask_for(cpu, pid):
        with contextlib.closing(Client(daemon).greeted()) as client:
            client.about(
                pid or client.pid,
                protocol.Open(protocol.VERSION, [cpu], Request(None)),
                protocol.Opened,
            )

    try:
        ask_for(0, None), ask_for(1, own.pid)
        for cpu, pid in ((1, None), (1, others.pid), (libbpf.possible_cpus(), own.pid)):
            with refused("None of those CPUs"):
                ask_for(cpu, pid)
    finally:
        daemon.stop()


def test_recordings_are_limited_for_each_user(daemon, connect):
    daemon.reload("max_recordings = 1")
    first = connect().open()
    with refused("1 recording at a time"):
        connect().open()
    connect(SECOND).open()
    first.ask(protocol.Close())
    connect().open()


def test_probes_are_limited_for_each_user(daemon, connect, target, served):
    daemon.reload("max_probes = 2")
    running, clients = target(), [connect().open(), connect().open()]
    for each in clients:
        each.adopt(running.pid), each.add_file(served.path)
    clients[0].attach(running.pid, 0, served.entry, served.marker)
    with refused("2 probes over all processes"):
        clients[1].attach(running.pid, 0, served.entry)
    clients[0].ask(protocol.Detach(running.pid, 0))
    assert not clients[1].attach(running.pid, 0, served.entry)


def test_map_memory_is_limited_and_a_kept_map_counts(daemon, connect):
    uid = SECOND + 1
    first = connect(uid).open()
    (listed,) = (
        connect(uid)
        .greeted()
        .ask(protocol.Status(protocol.VERSION), protocol.DaemonStatus)
        .recordings
    )
    worker = descendants(daemon.process.pid)[0]
    infos = (each.read_text() for each in Path(f"/proc/{worker}/fdinfo").iterdir())
    locked = sum(int(re.search(r"memlock:\s*(\d+)", i)[1]) for i in infos if "map_type" in i)
    assert listed.map_bytes >= locked > 50 << 20
    daemon.reload(f"max_map_megabytes = {(listed.map_bytes >> 20) + 1}")
    with refused("MB of BPF maps"):
        connect(uid).open()
    first.ask(protocol.Close())
    daemon.wait_until_idle()
    with refused("MB of BPF maps"):
        connect(uid).open()
    slots = libbpf.map_id(first.slots.fileno())
    first.close()
    wait_until(lambda: not libbpf.map_exists(slots), "the map is gone")
    connect(uid).open()


def test_a_policy_that_others_may_write_is_refused(daemon):
    for owner, mode in ((0, 0o666), (FIRST, 0o644)):
        Path("policy").touch(), os.chown("policy", owner, 0), os.chmod("policy", mode)
        refusal = tausample("daemon", "--socket", "s", "--policy", "policy", status=2).stderr
        assert "Others than root may write" in refusal


# What the privileged side does


def test_root_opens_no_file_of_the_users_and_runs_nothing(has_bpf, folder, served):
    calls = "execve,execveat,open,openat,openat2,read,pread64,mmap,setresuid,socket,fork,clone"
    tracer = ["strace", "-ff", "-y", "-o", "trace", "--seccomp-bpf", "-e", calls, "-s", "0", "-D"]
    daemon = Daemon(folder, prefix=tracer)
    at_start = len(Path(f"trace.{daemon.process.pid}").read_text())
    run(daemon, *probes("tick"), "--", served.path)
    daemon.wait_until_idle(), daemon.stop()
    assert Recording("out").calls() == {("tick",): 100}
    traces = {int(each.suffix[1:]): each.read_text() for each in Path().glob("trace.*")}
    traces[daemon.process.pid] = traces[daemon.process.pid][at_start:]
    assert not re.search(r"execve|AF_INET|O_CREAT|O_WRONLY", "".join(traces.values()))
    (zygote,) = (text for text in traces.values() if f"setresuid({DECODER}," in text)
    decoders = set(map(int, re.findall(r"clone\(.* = (\d+)", zygote)))
    assert set() < {pid for pid, text in traces.items() if str(served.path) in text} <= decoders
    assert not re.search(rf'"[^"]*\bout\b|{folder}/out', "".join(traces.values()))


def test_a_client_can_spoil_only_its_own_map(connect, target, served):
    pairs = [(connect(uid).open(), target(*as_user(uid))) for uid in (FIRST, SECOND)]
    for client, running in pairs:
        client.adopt(running.pid)
    with mmap.mmap(pairs[0][0].slots.fileno(), 1 << 16) as slots:
        slots[:] = random.Random(1).randbytes(len(slots))
    for client, running in pairs:
        running.do("work")
        batch = client.drain()
        client.ask(protocol.ReadTotals(), tuple[Table, Table])
    contexts = {
        *batch.samples["context"],
        *(e.context for e in of_kind(batch, events.StackCopySample)),
    }
    assert samples_in(batch) > 50 and contexts == {0}


def test_a_client_passes_nothing_to_a_socket_that_is_not_roots(daemon, start):
    script = (
        "import socket; s = socket.socket(socket.AF_UNIX); s.bind('fake'); s.listen(); "
        "print('ready', flush=True); print(s.accept()[0].recv(100))"
    )
    fake = start(*as_user(SECOND), "sh", "-c", 'umask 0; exec /usr/bin/python3 -c "$0"', script)
    read_until(fake.stdout, "ready")
    prefix = [*daemon.user(), "TAUSAMPLE_SOCKET=fake"]
    assert "is not root's" in tausample("status", prefix=prefix, status=2).stderr
    assert fake.stdout.read() == "b''\n"


# Bad requests


def test_bad_requests_are_refused_and_disturb_nobody(daemon, connect, target):
    bystander, running = connect(SECOND).open(), target(*as_user(SECOND))
    bystander.adopt(running.pid)
    silent, slow = connect().greeted(), connect().greeted()
    slow.socket.send(struct.pack("I", 100) + b"half")
    opening = protocol.encode(protocol.Open(protocol.VERSION, [0], SAMPLING))
    for data, complaint in (
        (struct.pack("I", 1 << 31), "past the limit of 65,536"),
        (b"GET / HTTP/1.1\r\n\r\n", "past the limit"),
        (b"\1\0\0\0\xc1", "cannot use"),
        (struct.pack("I", 50_000) + b"\x81\xa1x" + b"\x91" * 49_997, "cannot use"),
        (struct.pack("I", len(opening)) + opening, "cannot use"),  # without its pidfd
    ):
        client = connect().greeted()
        client.socket.sendall(data)
        with refused(complaint):
            client.reply()
        assert client.is_hung_up_on()
    with refused(f"version {protocol.VERSION + 1}"):
        connect().greeted().ask(protocol.Status(protocol.VERSION + 1))
    huge = connect().open()
    huge.socket.sendall(struct.pack("I", 41 << 20))
    with refused("past the limit"):
        huge.reply()
    running.do("work")
    assert samples_in(bystander.drain()) > 50
    for client in (silent, slow):
        with refused("too slowly"):
            client.reply()
    assert daemon.log.count(f"pid {slow.pid}: refused") == 1


def test_mangled_requests_never_break_a_worker(daemon, connect, target, served):
    running, chance, client = target(), random.Random(7), None
    site, rule = bytes(layouts.SITE.itemsize), bytes(layouts.RULE.itemsize)
    probe = np.array([(served.entry, 0, 0)], layouts.PROBE).tobytes()
    messages = [
        protocol.LoadTable(bytes(16), rule),
        protocol.Hint((0, 1), 5, True, rule),
        protocol.Publish(1, 1, [(1 << 40, 1 << 41, 0, (0, 1))]),
        protocol.ChangeSite(3, site),
        protocol.Attach(running.pid, running.pid, 0, probe),
        protocol.RemoveSites(running.pid, 0, [0]),
        protocol.Configure(1 << 40, False, False),
    ]
    for _ in range(120):
        if client is None:
            client = connect().open(Request(10**8, with_probes=True))
            client.adopt(running.pid), client.add_file(served.path)
        data = bytearray(protocol.encode(chance.choice(messages)))
        # Mostly where values lie, so that it gets past the parser.
        places = [at for at, byte in enumerate(data) if byte < 0x20]
        data[chance.choice(places)] = chance.choice((1, 0x7F, 0xFF, 0xE0))
        client.channel.send(data)
        try:
            client.reply(typing.Any)
        except RefusedError as refusal:
            if "cannot use" in str(refusal):
                client = client.close()
    assert "ended with status" not in daemon.log and running.end() == 0


def test_a_flood_of_connections_shuts_out_only_its_user(daemon, connect):
    """The last passes a socket whose closing would block for an hour."""
    uid = SECOND + 2
    daemon.reload("max_recordings = 0")
    for _ in range(8):
        connect(uid).greeted()
    with socket.create_server(("127.0.0.1", 0)) as server:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            last, lingering = connect(uid), socket.create_connection(server.getsockname())
            lingering.setblocking(False)
            with pytest.raises(BlockingIOError):
                while True:
                    lingering.send(bytes(1 << 20))
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
            socket.send_fds(last.socket, [b"1"], [lingering.fileno()]), lingering.close()
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        with refused("too many connections"):
            last.reply()
        connect().greeted()


def test_refusals_cannot_flood_the_log(daemon, connect):
    client, before = connect().open(), daemon.log.count("refused")
    for _ in range(300):
        with refused("not a plain file"):
            client.add_file("/dev/null")
    assert daemon.log.count("refused") - before < 300 and "No more like this" in daemon.log


def test_the_documents_claims_name_these_tests():
    named = set(
        re.findall(r"(?m)\| `(\w+)` \|$", (ROOT / "docs/administration/security.md").read_text())
    )
    own = {name.removeprefix("test_") for name in globals() if name.startswith("test_")}
    assert own - named == {"the_documents_claims_name_these_tests"} and named < own
