"""Several MPI worlds in one recording, against the bytes that the ranks say they have sent."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
from support import Recording, TauProfile, read_until, tausample
from support.parallel import launcher
from support.trace_readers import read_perfetto

import tausample as library

QUIET = ("--no-ebs", "--no-blocked")


@pytest.fixture(autouse=True)
def transport_between_worlds(monkeypatch):
    """Open MPI's shared memory does not reach from one world to another."""
    monkeypatch.setenv("OMPI_MCA_btl", "self,tcp")
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")


@pytest.fixture
def program(build):
    return lambda mpi="openmpi": build("worlds.c", compiler=f"mpicc.{mpi}")


def sent(senders=range(100)):
    """Bytes by sender and receiver, from the ledgers."""
    found = Counter()
    for path in Path().glob("ledger.*"):
        for line in path.read_text().splitlines():
            source, target, size = map(int, line.split()[1:])
            if source in senders:
                found[source, target] += size
    assert found
    return found


def matrix(source, *options):
    view = tausample("report", source, "--view", "matrix", "-n", 0, *options).stdout
    cells = re.findall(r"([\d,]+) +\d+ +\S+ (\d+) -> (\d+)", view.partition("Pairs")[2])
    return {(int(start), int(end)): int(size.replace(",", "")) for size, start, end in cells}


def numbers(profile):
    """The rank, world and world rank of each rank."""
    rows = profile.threads[["rank", "world", "world_rank"]].drop_duplicates()
    return list(rows.itertuples(index=False, name=None))


def in_pairs(worlds):
    return [(rank, *divmod(rank, 2)) for rank in range(2 * worlds)]


def check_worlds(recording, worlds):
    assert numbers(recording.profile) == in_pairs(worlds)
    assert matrix(recording.path) == sent()
    assert f"{2 * worlds} ranks in {worlds} worlds" in recording.result.stderr
    assert (recording.info["job_size"], recording.info["missing_ranks"]) == (2 * worlds, "")
    assert not [each for each in recording.complaints if re.search("[Rr]ank|matrix", each)]
    counts = recording.info["event_counts"]
    by_peer = {name: count for name, count in counts.items() if " sent to node " in name}
    assert by_peer == Counter(f"Message size sent to node {end}" for _, end in [*sent()] * 3)
    whole = library.load(recording.path)
    assert set(whole.threads["world"][whole.threads["launcher"]]) == {-1}
    assert numbers(whole.select(world=1)) == in_pairs(2)[2:]
    assert matrix(recording.path, "--world", 1) == sent(senders=(2, 3))


def check_tau_exports(recording):
    tausample("export", recording.path, "--format", "tau", "-o", "all")
    assert numbers(library.load("all")) == numbers(recording.profile)
    assert matrix("all") == sent()
    assert Recording("all").info["worlds"] == recording.info["worlds"]
    # Alone, world 1 has the nodes 0 and 1, and its manager is no node.
    tausample("export", recording.path, "--format", "tau", "--world", 1, "-o", "one")
    node = TauProfile("one/profile.0.0.0")
    assert [node.metadata[name] for name in ("Rank", "MPI World", "MPI World Rank")] == list("210")
    by_peer = {
        name.removeprefix("Message size sent to "): count * mean
        for name, (count, _, _, mean, _) in node.events.items()
        if re.fullmatch(r"Message size sent to \w+ \d+", name)
    }
    assert by_peer == {"node 1": sent()[2, 3], "rank 1": sent()[2, 1]}
    assert matrix("one") == sent(senders=(2, 3))


def check_arrows(recording, has_none=frozenset()):
    tausample("export", recording.path, "--format", "perfetto", "-o", "trace")
    trace, sends, arrows = read_perfetto("trace"), Counter(), Counter()
    for message in trace.messages:
        if message.kind == "send":
            sends[message.owner[0], message.peer] += message.bytes
    assert sends == sent()
    for start, end in trace.arrows:
        assert (start.peer, end.peer, start.bytes) == (end.owner[0], start.owner[0], end.bytes)
        arrows[start.owner[0], end.owner[0]] += start.bytes
    assert arrows == {pair: size for pair, size in sent().items() if pair not in has_none}


def test_spawned_worlds(profiler, program):
    command = [*launcher("openmpi", 2), program(), "spawn"]
    recording = profiler.run(*command, options=(*QUIET, "--trace"), rate=None)
    check_worlds(recording, 3)
    check_tau_exports(recording)
    # A merged communicator has another id in each world, so its messages between them are unpaired.
    check_arrows(recording, has_none={(1, 2), (1, 4)})


def test_uprobes_find_the_same_peers(bpf, start, program, monkeypatch):
    monkeypatch.setenv("WAIT_FOR", "go")
    job = start(*launcher("openmpi", 2), program(), "spawn")
    wait_until_ready(job, 2)
    recorder = bpf.attach(start, job.pid, "-o", "out", "--no-throttle")
    Path("go").touch()
    assert job.wait(120) == 0 and recorder.wait(120) == 0
    assert numbers(Recording("out").profile) == in_pairs(3)
    # The workers' first messages may come before their probes do.
    assert matrix("out", "--world", 0) == sent(senders=(0, 1))
    assert matrix("out").keys() <= sent().keys()


def test_a_world_that_was_not_recorded_gets_no_rank(bpf, start, program, monkeypatch):
    """Only the manager that spawns is attached to, so its workers are unknown."""
    monkeypatch.setenv("WAIT_FOR", "go")
    job = start(*launcher("openmpi", 2), program(), "spawn")
    wait_until_ready(job, 2)
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    (manager,) = (
        pid for pid in children if b"_WORLD_RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
    )
    recorder = bpf.attach(start, manager, "-o", "out", "--no-throttle")
    Path("go").touch()
    assert job.wait(120) == 0 and recorder.wait(120) == 0
    assert matrix("out") == {}
    view = tausample("report", "out", "--view", "matrix").stdout
    assert f"{sent(senders=[1]).total():,}" in view


def test_a_singleton_is_a_world_of_one(perf, program):
    recording = perf.run(program(), "spawn", options=QUIET, rate=None)
    assert numbers(recording.profile) == [(0, 0, 0), (1, 1, 0), (2, 1, 1), (3, 2, 0), (4, 2, 1)]
    assert matrix(recording.path) == sent()


def pair(mpi, program, first):
    return shlex.join(map(str, [*launcher(mpi, 2), program(mpi), "pair", first]))


def test_two_launches_in_one_script(profiler, program):
    libraries = ["openmpi", "openmpi" if profiler.backend == "bpf" else "mpich"]
    script = f"{pair(libraries[0], program, 0)} && {pair(libraries[1], program, 2)}"
    recording = profiler.run("sh", "-c", script, options=(*QUIET, "--trace"), rate=None)
    check_worlds(recording, 2)
    check_arrows(recording)
    refusal = tausample("report", recording.path, "--world", 2, status=2).stderr
    assert "--world selects nothing" in refusal and "0 to 1" in refusal


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.parametrize("options", [(), ("--no-preload",)], ids=["wrapped", "not wrapped"])
def test_a_singleton_between_two_launches_is_a_world(profiler, program, mpi, options):
    alone = shlex.join([str(program(mpi)), "pair", "2"])
    script = f"{pair('mpich', program, 0)} && {alone} && {pair('mpich', program, 3)}"
    recording = profiler.run("sh", "-c", script, options=(*QUIET, *options), rate=None)
    assert numbers(recording.profile) == [(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 2, 0), (4, 2, 1)]
    assert recording.info["job_size"] == 5
    if not options:
        assert recording.info["timer_calls"]["MPI_Init"] == 5
        assert matrix(recording.path) == sent()


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_a_singleton_alone_is_a_job_without_ranks(perf, program, mpi):
    info = perf.run(program(mpi), "pair", options=QUIET, rate=None).info
    assert (info["ranks"], info["launcher_processes"]) == ([], 0)


def wait_until_ready(job, ranks):
    seen = ""
    while seen.count("ready") < ranks:
        seen += read_until(job.stdout, "ready")


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_stacks_keeps_worlds_apart(folder, start, program, monkeypatch, mpi):
    monkeypatch.setenv("WAIT_FOR", "go")
    script = f"{pair(mpi, program, 0)} </dev/null & read next; {pair(mpi, program, 2)}; wait"
    job = start("sh", "-c", script)
    wait_until_ready(job, 2)
    print(file=job.stdin, flush=True)
    wait_until_ready(job, 2)
    try:
        text = tausample("stacks", "--pid", job.pid).stdout
        groups = json.loads(tausample("stacks", "--pid", job.pid, "--json").stdout)["groups"]
        found = {
            (thread["world"], thread["rank"], first_number(thread["pid"]))
            for group in groups
            for thread in group["threads"]
            if thread["rank"] is not None
        }
    finally:
        Path("go").touch()
    assert job.wait(120) == 0
    assert text.startswith("4 ranks in 2 worlds") and " of world 1 " in text
    assert found == {(0, 0, 0), (0, 1, 0), (1, 0, 2), (1, 1, 2)}
    assert all(len({thread["world"] for thread in group["threads"]}) == 1 for group in groups)


def first_number(pid):
    """The program's last argument."""
    return int(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2])
