"""What the BPF backend takes on a large node, and what it does when that runs out."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording, read_until
from support.parallel import launcher
from support.sessions import tuned

from tausample.backend import records
from tausample.backend.request import Request
from tausample.bpf import libbpf, sizes
from tausample.bpf.backend import BpfBackend
from tausample.linux import counters, cpusets

NODE, MEGABYTE = 384, 1 << 20
# The period is long only to spare this machine, whose CPUs each stand for many.
DEFAULT = Request(10**9, may_probe_libraries=True, measures_waits=True)
EVERYTHING = Request(
    10**9,
    counters=(counters.CLOCK,) * records.MAX_COUNTERS,
    features=frozenset({"kernel", "io"}),
    with_probes=True,
    probes_libraries=True,
    measures_waits=True,
    traces=True,
)


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def perf_ring_bytes():
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if line.endswith("[perf_event]"))
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.parametrize(
    ("asked", "fixed_descriptors", "for_each_cpu", "megabytes"),
    [(DEFAULT, 100, 2, 550), (EVERYTHING, 150, 4 + records.MAX_COUNTERS, 800)],
    ids=["default", "everything"],
)
def test_384_cpus_stay_within_the_manuals_bounds(
    has_bpf, many_descriptors, monkeypatch, asked, fixed_descriptors, for_each_cpu, megabytes
):
    monkeypatch.setattr(libbpf, "possible_cpus", lambda: NODE)
    cpus = (cpusets.usable_cpus(os.getpid()) * NODE)[:NODE]
    before, mapped_before = len(os.listdir("/proc/self/fd")), perf_ring_bytes()
    with contextlib.closing(BpfBackend(cpus, asked)) as backend:
        opened = len(os.listdir("/proc/self/fd")) - before
        assert for_each_cpu * NODE < opened <= for_each_cpu * NODE + fixed_descriptors
        in_rings = perf_ring_bytes() - mapped_before
        assert NODE * (64 << 10) < in_rings <= 50 * MEGABYTE
        assert backend._programs.most_bytes() + in_rings <= megabytes * MEGABYTE
    assert perf_ring_bytes() == mapped_before


def test_the_ring_holds_two_slices_of_a_full_nodes_samples_before_the_rate_is_lowered(has_bpf):
    ring = sizes.of_maps(NODE, Request(10**9 // 293), has_owner=False)["ts_samples"]
    framed = records.sample_with(0).itemsize + 8
    assert 4 * NODE * 293 * framed < ring / 2 and ring <= 64 * MEGABYTE


@pytest.mark.alone  # others' mappings could fill rings that are so small
def test_the_rings_of_mappings_shrink_to_fit_the_locked_memory(has_bpf):
    script = (
        "import os, subprocess; from tausample.backend.request import Request\n"
        "from tausample.bpf.backend import BpfBackend\n"
        "backend = BpfBackend([min(os.sched_getaffinity(0))] * 256, Request(None))\n"
        "shell = subprocess.Popen(['sh', '-c', 'read line; exec /bin/true'], stdin=-1)\n"
        "backend.adopt(shell.pid); shell.communicate()\n"
        "print(backend._mapping_rings[0]._size, *map(repr, backend.drain().events))"
    )
    limited = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", f"--memlock={6 * MEGABYTE}"]
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    said = subprocess.check_output([*limited, *pinned, sys.executable, "-c", script], text=True)
    # Beyond the limit, each user may lock 516 KB for each CPU.
    assert 256 * int(said.split()[0]) <= 6 * MEGABYTE + os.cpu_count() * (516 << 10)
    assert "bin/true" in said


def test_running_out_of_descriptors_leaves_every_rank_its_samples(bpf, build):
    program = build("ranks.c", compiler="mpicc.openmpi")
    # That is enough to start, and not for all the files that Open MPI maps.
    limit = 170 + 2 * len(cpusets.usable_cpus(os.getpid()))
    run = ["prlimit", f"--nofile={limit}", *TAUSAMPLE, "run", "-F", 2000, "-o", "out"]
    job = [*launcher("openmpi", 6), *run, "--", program]
    result = subprocess.run(list(map(str, job)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    recording = Recording("out")
    assert recording.info["backend"] == "bpf" and "ulimit -n" in result.stderr
    assert set(recording.samples.query("function == 'solve'")["rank"]) == set(range(6))
    assert all(recording.calls(rank=rank)["MPI_Barrier",] == 1 for rank in range(6))


def record_while_stopped(start, program, command):
    """Attaches to a program, and lets it run to its end while the collector is stopped."""
    target = start("sh", "-c", f"echo ready; read line; exec {program}")
    read_until(target.stdout, "ready")
    options = ("-o", "out", "--pid", target.pid, "-F", 10000, "--no-blocked")
    recorder = start(*command, "record", "--ebs", *options)
    read_until(recorder.stderr, "Ctrl-C stops")
    recorder.send_signal(signal.SIGSTOP)
    os.waitpid(recorder.pid, os.WUNTRACED)
    said, _ = target.communicate("\n")
    recorder.send_signal(signal.SIGCONT)
    assert recorder.wait() == 0
    return Recording("out"), said


@pytest.mark.alone
def test_a_collector_that_is_behind_gets_fewer_samples_with_more_weight(bpf, build, start):
    # With no table in BPF, every sample needs a stack copy. The ring holds a third of them.
    recording, said = record_while_stopped(start, f"{build('shares.c')} 0.12", TAUSAMPLE)
    samples, counters = recording.info["samples"], recording.info["counters"]
    assert counters["samples_skipped"] > samples["taken"] and not samples["lost"]
    assert samples["taken"] + counters["samples_skipped"] == counters["samples_seen"]
    assert recording.warning("the rate was lowered") and samples["whole"] > 0.95 * samples["taken"]
    times = recording.samples.groupby("function")["exclusive"].sum()
    total = recording.samples["exclusive"].sum()
    assert total == pytest.approx(counters["samples_seen"] / 10000, rel=0.03)
    assert total == pytest.approx(float(said), rel=0.2)
    for function, share in (("one", 1), ("two", 2), ("four", 4)):
        assert times[function] / total == pytest.approx(share / 7, abs=0.06)


def test_what_does_not_fit_even_at_the_lowest_rate_is_counted_as_lost(bpf, build, start):
    small = tuned(("bpf.sizes", "_LARGEST_RING", 4096))
    recording, _ = record_while_stopped(start, f"{build('shares.c')} 0.12", small)
    samples, counters = recording.info["samples"], recording.info["counters"]
    accounted_for = samples["taken"] + samples["lost"] + counters["samples_skipped"]
    assert samples["lost"] and accounted_for == counters["samples_seen"]
    assert recording.warning("Samples lost to full buffers")
