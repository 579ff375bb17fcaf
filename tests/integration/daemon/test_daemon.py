"""What users and administrators see of the daemon. test_daemon_security.py has its refusals."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    MPIRUN,
    ROOT,
    TAUSAMPLE,
    Recording,
    backend_of,
    probes,
    read_until,
    tausample,
    wait_until,
)
from support.daemons import FIRST, SAMPLING, SECOND, Daemon, RefusedError, Target, descendants

from tausample.backend.interface import FeatureDeltas
from tausample.backend.request import Request
from tausample.bpf import libbpf
from tausample.daemon import DEFAULT_SOCKET, policy, protocol


def run(daemon, served, *options, status=0):
    arguments = ("-o", "out", *options, "--", served.path)
    result = tausample("run", *arguments, prefix=daemon.user(), input="work", status=status)
    return Recording("out", result)


def launch(start, daemon, served, name, uid=FIRST):
    command = [*TAUSAMPLE, "run", "-o", name, *probes("tick"), "--", served.path]
    return Target(start, *daemon.user(uid), *command)


def test_a_user_gets_kernel_frames_and_timers_in_files_of_their_own(daemon, served):
    options = (*probes("tick", "in_kernel"), "--usdt", "served:tick", "--kernel", "--io")
    recording = run(daemon, served, "-F", 2000, *options, "--metrics", "page-faults")
    assert "backend    bpf, through the daemon" in recording.info_text
    assert not recording.complaints
    calls = recording.calls(metric="TIME")
    assert calls["tick",] == 100 and calls["in_kernel", "sys_openat"] == 1
    events = recording.profile.events.query("node < 0").set_index("name")
    assert tuple(events.loc["served:tick", ["count", "mean"]]) == (100, 50.5)
    reads = events.loc["Bytes Read <file=/dev/zero>"]
    assert (reads["count"], reads["mean"]) == (calls["in_kernel", "sys_read"], 1 << 20)
    stacks = recording.through("vfs_read")
    assert stacks.total() > 50 and any("main" in s and "in_kernel" in s for s in stacks)
    assert {each.stat().st_uid for each in (Path("out"), *Path("out").iterdir())} == {FIRST}
    assert re.search(rf"uid {FIRST}, pid \d+: observes process", daemon.log)
    assert re.search(rf"probes \(confirmed.* in {served.path}", daemon.log)


@pytest.mark.parametrize("place", ["in front", "behind"])
def test_a_nodes_ranks_are_one_recording_and_timed_from_their_first_call(daemon, build, place):
    daemon.reload("max_recordings = 1")
    ours = [*TAUSAMPLE, "run", "-o", "out", "--backend", "bpf", *probes("phases:solve"), "--"]
    words = [*ours, *MPIRUN] if place == "in front" else [*MPIRUN, *ours]
    program = build("phases.c", compiler="mpicc")
    subprocess.run([*daemon.user(), *words, program], check=True, stdin=subprocess.DEVNULL)
    recording = Recording("out")
    assert recording.info["ranks"] == [0, 1] and not recording.info["probed_since"]
    assert recording.calls(rank=0)["solve",] == recording.calls(rank=1)["solve",] > 0


def test_record_attaches_through_it(daemon, served, start):
    target = Target(start, *daemon.user(), served.path)
    options = ("-o", "out", "--pid", target.pid, *probes("tick"))
    recorder = start(*daemon.user(), *TAUSAMPLE, "record", *options)
    read_until(recorder.stderr, "Ctrl-C stops")
    target.do("work")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0 and Recording("out").calls() == {("tick",): 100}
    assert not served.is_probed(target, served.entry) and target.end() == 0


def test_several_users_record_at_once_and_each_sees_only_their_own(daemon, served, start):
    runs = {uid: launch(start, daemon, served, f"of{uid}", uid) for uid in (FIRST, SECOND)}
    own = tausample("status", prefix=daemon.user()).stdout
    assert f"of{FIRST}" in own and str(SECOND) not in own
    assert own.endswith("1 recording in progress, of the 8 that you may have.\n")
    everybodys = tausample("status", env=os.environ | {"TAUSAMPLE_SOCKET": str(daemon.socket)})
    assert all(f"/of{uid}" in everybodys.stdout for uid in runs)
    for uid in (FIRST, SECOND, SECOND):
        runs[uid].do("work")
    assert [each.end() for each in runs.values()] == [0, 0]
    assert [Recording(f"of{uid}").calls()["tick",] for uid in runs] == [100, 200]
    assert tausample("status", prefix=daemon.user()).stdout.startswith("0 recordings")


def test_it_is_found_at_its_usual_place(daemon):
    place = Path(DEFAULT_SOCKET)
    mounts = f"mount -t tmpfs none /run && mkdir {place.parent} && ln -s {daemon.socket} {place}"
    prefix = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh", *daemon.user()[:-1]]
    check = tausample("check", prefix=prefix).stdout
    assert "Through the daemon: 8 recordings at a time" in check and "yes timers" in check
    assert "no  tracepoints" in check


def test_without_it_a_user_gets_the_perf_backend_and_the_reason(daemon, served):
    prefix = [*daemon.user(), "TAUSAMPLE_SOCKET=gone"]
    printed = tausample("run", "-o", "out", "--", served.path, prefix=prefix).stderr
    assert backend_of("out") == "perf" and "No daemon answers at gone" in printed
    tausample("run", "--backend", "bpf", "--", served.path, prefix=prefix, status=125)
    assert "No daemon answers" in tausample("status", prefix=prefix, status=2).stderr


def test_when_it_dies_the_program_goes_on_and_the_recording_says_why(
    has_bpf, folder, served, start
):
    daemon = Daemon(folder)
    running = launch(start, daemon, served, "out")
    running.do("work")
    wait_until(lambda: Recording("out").calls() == {("tick",): 100}, "the calls are written")
    workers = descendants(daemon.process.pid)
    daemon.process.kill(), daemon.process.wait()
    assert "The daemon stopped, or was killed." in read_until(running.process.stderr, "next ")
    running.do("work")
    assert running.end() == 0
    recording = Recording("out")
    assert recording.info["ended"] == "the daemon was lost"
    assert recording.calls() == {("tick",): 100} and recording.warning("the program went on")
    for pid in workers:
        wait_until(lambda pid=pid: not os.path.exists(f"/proc/{pid}/fd/2"), "its workers are gone")

    successor = start(*TAUSAMPLE, "daemon", "--socket", daemon.socket, "--policy", daemon.policy)
    read_until(successor.stderr, "is listening")
    refusal = tausample("daemon", "--socket", daemon.socket, status=2).stderr
    assert "A daemon is listening" in refusal
    successor.terminate()
    assert successor.wait() == 0 and not daemon.socket.exists()


@pytest.mark.parametrize("ending", ["its process dies", "its socket closes"])
def test_all_that_a_client_held_is_freed(daemon, connect, target, served, ending):
    client, running = connect().open(), target()
    client.adopt(running.pid)
    client.attach(running.pid, client.add_file(served.path), served.entry)
    slots = libbpf.map_id(client.slots.fileno())
    client.slots.close()
    assert served.is_probed(running, served.entry) and libbpf.map_exists(slots)
    client.channel.close_descriptors()
    client.die() if ending == "its process dies" else client.channel.close()
    daemon.wait_until_idle()
    assert not served.is_probed(running, served.entry)
    wait_until(lambda: not libbpf.map_exists(slots), "its maps are gone")


def test_recordings_leave_no_descriptor_or_claim_behind(daemon, connect):
    daemon.reload("max_recordings = 1")
    before = sorted(os.listdir(f"/proc/{daemon.process.pid}/fd"))
    for _ in range(10):
        client = connect().open()
        client.ask(protocol.Close())
        client.close()
    daemon.wait_until_idle()
    assert sorted(os.listdir(f"/proc/{daemon.process.pid}/fd")) == before


def test_a_new_policy_holds_for_new_recordings_and_a_bad_one_for_none(daemon, connect):
    earlier = connect().open(SAMPLING)
    daemon.reload("max_rate = 100")
    earlier.drain()
    daemon.reload("max_rate = 'high'")
    assert "keeps the policy that it had" in daemon.log.splitlines()[-1]
    assert (
        connect()
        .greeted()
        .ask(protocol.Status(protocol.VERSION), protocol.DaemonStatus)
        .policy.max_rate
        == 100
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("max_recording = 3", "max_recording is no setting (is max_recordings meant?)"),
        ("\n\nmax_rate = ", "at end of document"),
        ("max_rate = -1", "`max_rate`"),
        ("kprobes = 'vfs_*'", "Expected `array`, got `str`"),
        ("groups = ['no such group']", "no group or user 'no such group'"),
        ("decoder_user = 'root'", "without privilege"),
        ("#" * 70_000, "at most 64 KB"),
    ],
    ids=range(7),
)
def test_a_bad_policy_is_refused_with_its_cause(folder, text, complaint):
    Path("policy").write_text(text)
    with pytest.raises(policy.TausampleError, match=re.escape(complaint)):
        policy.read(Path("policy"))


def test_a_policy_may_have_a_byte_order_mark_and_windows_line_ends(folder):
    text = (ROOT / "site/daemon/policy.toml").read_text()
    found = set()
    for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        Path("policy").write_text(text.strip(), encoding, newline=ending)
        found.add(policy.read(Path("policy")))
    assert len(found) == 1 and found.pop().max_rate == 2000


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_policy_in_another_encoding_is_refused_with_the_cure(folder, encoding):
    Path("policy").write_text("max_rate = 100  # f\u00fcr alle\n", encoding)
    with pytest.raises(policy.TausampleError, match=r"policy:1: .* not UTF-8.* Save it as UTF-8"):
        policy.read(Path("policy"))


def test_a_policy_pasted_from_a_web_page_is_read_as_it_looks(folder):
    Path("policy").write_text("max_rate\u00a0= 100\rkprobes = [\u201cvfs_*\u201d]\r", "utf-8")
    assert policy.read(Path("policy")) == policy.Policy(max_rate=100, kprobes=("vfs_*",))


def test_a_feature_is_served_only_if_it_is_listed_and_was_asked_for(connect):
    with pytest.raises(RefusedError, match="does not serve the BPF feature 'gpu'"):
        connect().open(Request(None, features=frozenset({"io", "gpu"})))
    client = connect().open(Request(None, features=frozenset({"io"})))
    first, second = (client.ask(protocol.ReadFeature("io"), FeatureDeltas) for _ in range(2))
    assert b"stdout" in first.names.values() and not second.names
    with pytest.raises(RefusedError, match="cannot use a request"):
        client.ask(protocol.ReadFeature("heap"), FeatureDeltas)


def test_the_help_gives_the_default_policy(folder):
    lines = tausample("daemon", "--help").stdout.splitlines()
    settings = [line for line in lines if re.match(r" +(# )?\w+ = ", line)]
    Path("policy").write_text("\n".join(settings))
    assert policy.read(Path("policy")) == policy.Policy()
    assert len(settings) == len(policy.Policy.__struct_fields__)


def test_it_needs_root(daemon):
    refusal = tausample("daemon", "--socket", "s", prefix=daemon.user(), status=2).stderr
    assert "The daemon needs root." in refusal
