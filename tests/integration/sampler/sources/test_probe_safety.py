"""Uprobes that would kill the program, or slow other processes."""

import os
import signal
from pathlib import Path

import pytest
from support import LIBRARIES, Profiler, probes, tausample
from support.daemons import FIRST, Client, Daemon, RefusedError, Target, as_user
from support.parallel import launcher

from tausample.bpf.uprobes import system_files
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch

VALGRIND = ("valgrind", "-q", "--tool=none")
REFUSED = "Uprobes are refused under valgrind"
TRAPPED = 128 + signal.SIGTRAP


@pytest.fixture(params=["root", "daemon"])
def privileged(request, bpf):
    """Root, or an ordinary user whom the daemon serves."""
    if request.param == "daemon":
        bpf.prefix = request.getfixturevalue("daemon").user()
    return bpf


@pytest.fixture
def copier(build):
    return build("copies_code.c")


@pytest.mark.parametrize("by_path", [False, True])
def test_a_probe_is_refused_under_valgrind(privileged, copier, by_path):
    """One that is given by its path is in the process before valgrind is."""
    pattern = f"{copier}:work" if by_path else "work"
    recording = privileged.run(*VALGRIND, copier, options=probes(pattern), rate=None)
    assert recording.result.stdout == "13\n" and recording.warning(REFUSED)
    assert not recording.calls() and "matches no function" not in recording.result.stderr


def test_only_the_process_under_valgrind_goes_without(privileged, copier):
    Path("job").write_text(f"{copier}; {' '.join(VALGRIND)} {copier}; {copier}")
    recording = privileged.run("sh", "-e", "job", options=probes(f"{copier}:work"), rate=None)
    assert recording.result.stdout == "13\n" * 3 and recording.warning(REFUSED)
    assert recording.calls() == {("work",): 4}


@pytest.mark.parametrize("preload", ["--preload", "--no-preload"])
def test_the_automatic_probes_are_refused_in_a_rank_under_valgrind(bpf, build, preload):
    linked = (LIBRARIES / "libmpich.a", "-lhwloc", "-lucp", "-lucs", "-lm")
    program = build("pair.c", "-I/usr/include/x86_64-linux-gnu/mpich", *linked)
    command = [*launcher("mpich", 1), program, ":", "-np", 1, *VALGRIND, program]
    recording = bpf.run(*command, options=[preload], rate=None)
    assert REFUSED in recording.warning("MPI calls were not timed in rank 1")
    assert recording.calls(rank=0)["MPI_Sendrecv",] == 3


def test_valgrind_alone_gets_no_warning_on_probes(bpf, copier):
    assert "valgrind, which" not in bpf.run(*VALGRIND, copier, rate=None).result.stderr


@pytest.mark.parametrize(("mode", "status"), [("in_place", TRAPPED), ("in_child", 0)])
def test_the_run_summary_names_the_probe_that_killed(privileged, copier, mode, status):
    recording = privileged.run(copier, mode, options=probes("main", "work"), status=status)
    assert "SIGTRAP (a copy of tausample's uprobe on work)" in recording.result.stderr
    assert "Leave work out of --probe" in recording.warning("The uprobe on work killed")


def test_a_copy_at_another_address_makes_the_probes_suspects(bpf, copier):
    recording = bpf.run(copier, "elsewhere", options=probes("work"), status=TRAPPED)
    assert "a copy of the uprobe on work" in recording.warning("in generated code")


def test_the_programs_own_breakpoint_is_not_blamed_on_a_probe(bpf, copier):
    recording = bpf.run(copier, "own_breakpoint", options=probes("work"), status=TRAPPED)
    assert "SIGTRAP" in recording.result.stderr and "uprobe" not in recording.result.stderr


@pytest.fixture
def daemon_on_own_libc(has_bpf, folder, own_libc):
    daemon = Daemon(folder, prefix=own_libc)
    yield daemon
    daemon.stop()


# About a hundred functions, which the test's program does not need.
MANY = ("libc.so.6:pthread_[acm]*", "libc.so.6:sem_*")


@pytest.mark.parametrize("pattern", ["libc.so.6:*", "c:*", "lib/libc.so.6:*"])
def test_all_of_libc_is_refused_before_the_program_starts(bpf, own_libc, pattern):
    result = tausample("run", *probes(pattern), "--", "echo", "ran", prefix=own_libc, status=125)
    assert "every process on this node" in result.stderr and not result.stdout
    assert "--allow-node-slowdown" in result.stderr


def test_a_pattern_with_no_module_spares_libc_and_times_the_rest(bpf, own_libc, copier):
    recording = bpf.run(copier, options=probes("pthread_*", "work"), prefix=own_libc)
    assert "--allow-node-slowdown" in recording.warning("libc.so.6 is timed")
    assert recording.calls() == {("work",): 2}


def test_a_few_functions_of_libc_need_no_flag_and_many_do(bpf, own_libc, copier):
    few = bpf.run(copier, options=probes("libc.so.6:printf"), prefix=own_libc)
    assert few.calls() == {("printf",): 1}
    options = probes("libc.so.6:printf", *MANY)
    tausample("run", *options, "--", copier, prefix=own_libc, status=125)
    many = bpf.run(copier, options=[*options, "--allow-node-slowdown"], prefix=own_libc)
    assert many.calls()["printf",] == 1
    assert len(many.info["timer_calls"]) > system_files.MOST_FUNCTIONS


def test_the_flag_does_not_lift_the_daemons_limit(daemon_on_own_libc, own_libc, copier):
    daemon, user = daemon_on_own_libc, Profiler("bpf")
    user.prefix = [*own_libc, *daemon.user()]
    options = ("--allow-node-slowdown", *probes("libc.so.6:*"))
    result = tausample("run", *options, "--", copier, prefix=user.prefix, status=125)
    assert "policy allows 512" in result.stderr
    assert user.run(copier, options=probes("libc.so.6:printf")).calls() == {("printf",): 1}


def test_the_daemon_counts_a_files_probes_over_all_requests(daemon_on_own_libc, served, start):
    daemon, path = daemon_on_own_libc, "lib/libc.so.6"
    daemon.reload("max_system_library_probes = 4")
    with open(path, "rb") as file:
        binary = Binary(file.fileno(), path, DebugSearch())
        names = ("abort", "qsort", "getenv", "system", "perror")
        found = {s.name: s.address for name in names for s in binary.symbols.containing(name)}
        offsets = [binary.elf.offset_of(found[name]) for name in names]
    os.link(path, "lib/other_name")
    target, client = Target(start, *as_user(FIRST), served.path), Client(daemon).open()
    try:
        client.adopt(target.pid)
        assert client.attach(target.pid, client.add_file(path), *offsets[:4]) == []
        with pytest.raises(RefusedError, match="policy allows 4 probes"):
            client.attach(target.pid, client.add_file("lib/other_name"), offsets[4])
    finally:
        client.close()
