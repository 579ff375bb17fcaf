"""--trace, against programs' own ledgers and the profile of the same run."""

import itertools
import os
import re
import shutil
import signal
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import RECORDINGS, TAUSAMPLE, Recording, probes, read_until, tausample, wait_until
from support.daemons import SAMPLING, RefusedError, Target
from support.parallel import launcher

from tausample.bpf.layouts import CLASS_SHIFT, KernelClass
from tausample.cli.options.common import load_selected
from tausample.columns.tables import Table
from tausample.daemon import protocol
from tausample.errors import TausampleError
from tausample.loaders.trace import spans
from tausample.loaders.trace.loading import read_timeline
from tausample.profile.timeline import Transfer
from tausample.profile.tree import OPENMP_IDLE, SAMPLE, TIMER, WAITS
from tausample.runtime.reader.trace import Kind

ROUNDS, BLOCK_BYTES = 20, 8 << 20  # as in timeline.c
# The runtime's clock is converted, and is not read in program order.
SLACK = 2000


class Trace:
    """Its tables have the columns thread, rank and number too, and those with nodes a name."""

    def __init__(self, path, start=None, end=None, **selection):
        data, _ = load_selected(Path(path), selection)
        self.timeline = timeline = read_timeline(Path(path), data, start, end)
        self.tree, size = timeline.profile.tree, len(timeline.profile.tree)
        tracks = {thread: timeline.track(thread) for thread in timeline.traced}
        assert len(self.tree) == size
        for track in tracks.values():
            assert_nested(track.spans)
        sites = pd.DataFrame(self.tree.sites)[["kind", "group", "function"]]
        for name in ("spans", "samples", "messages", "gauges"):
            parts = [pd.DataFrame(getattr(t, name)).assign(thread=n) for n, t in tracks.items()]
            assert all(part.iloc[:, 0].is_monotonic_increasing for part in parts)
            table = pd.concat(parts, ignore_index=True)
            table = table.join(data.threads.data_frame()[["rank", "number"]], on="thread")
            setattr(self, name, table.join(sites, on="node") if "node" in table else table)
        self.spans["length"] = self.spans["end"] - self.spans["start"]
        self.calls = self.spans[self.spans["kind"] == TIMER]
        self.waits = self.spans[self.spans["kind"].isin(WAITS)]
        totals = pd.DataFrame(self.tree.totals(data.by_thread())).rename(
            columns={"owner": "thread"}
        )
        self.profile = totals[totals["node"] > 0].join(sites, on="node")

    def of(self, name):
        return self.calls[self.calls["function"] == name]

    def path(self, node):
        return [*self.path(self.tree.parents[node]), self.tree.sites[node].function] if node else []

    def values(self, name):
        (number,) = (n for n, gauge in enumerate(self.timeline.gauges) if gauge.name == name)
        return self.gauges[self.gauges["gauge"] == number]["value"].tolist()

    def assert_equals_profile(self, has_same_calls=True):
        """Interrupts apart, which go on after a thread's end."""
        keys, profile = ["thread", "node"], self.profile
        timers = profile[(profile["kind"] == TIMER) & (profile["calls"] > 0)]
        timers = timers[~timers["function"].str.contains("irq")].set_index(keys)
        traced = self.calls.groupby(keys)["length"].agg(["count", "sum"]).loc[timers.index]
        assert not has_same_calls or (traced["count"] == timers["calls"]).all()
        assert np.allclose(traced["sum"], timers["inclusive"], rtol=1e-3, atol=5 * SLACK)
        sampled = profile[(profile["kind"] == SAMPLE) & (profile["exclusive"] > 0)]
        weights = self.samples.groupby(keys)["weight"].sum()
        assert weights.to_dict() == sampled.set_index(keys)["exclusive"].to_dict()
        waited = profile[profile["kind"].isin(WAITS)]["exclusive"].sum()
        assert self.waits["length"].sum() == pytest.approx(waited, rel=0.01)


def assert_nested(found):
    ends = []
    for start, end in zip(found["start"].tolist(), found["end"].tolist(), strict=True):
        while ends and ends[-1] <= start and ends[-1] < end:
            ends.pop()
        assert start <= end and (not ends or end <= ends[-1])
        ends.append(end)


@pytest.fixture(scope="module")
def program(build, tau_flags):
    return build("timeline.c", *tau_flags["cflags"])


@pytest.fixture(scope="module")
def traced(has_bpf, program, open_folder):
    path = open_folder / "traced"
    options = ("--trace", "--kernel", "--memory", "--gauges", "--no-throttle", *probes("probed"))
    return Recording(path, tausample("run", "-o", path, "-F", 2000, *options, "--", program))


def assert_matches_ledger(trace, output, names):
    """One offset between the clocks has to put every edge between the readings around it."""
    ledger = pd.DataFrame(
        [(name, *map(int, rest)) for name, *rest in map(str.split, output.splitlines())],
        columns=["function", "number", "before", "first", "last", "after"],
    )
    order = ["number", "function"]
    ledger = ledger[ledger["function"].isin(names)].sort_values(order, kind="stable")
    calls = trace.calls[trace.calls["function"].isin(names)].sort_values(order, kind="stable")
    assert calls[order].values.tolist() == ledger[order].values.tolist()
    assert len(calls) == 2 * ROUNDS * len(names)
    edges = calls[["start", "end"]].values
    lowest = (ledger[["before", "last"]].values - edges).max()
    assert lowest <= (ledger[["first", "after"]].values - edges).min() + SLACK


def assert_samples_lie_in_their_timers(trace, name):
    inside = trace.samples[
        np.isin(trace.tree.timers(False), trace.of(name)["node"])[trace.samples["node"]]
    ]
    # A sample can interrupt the probe itself, between its reading of the clock and its closing.
    inside = inside[inside["function"] != "[probe overhead]"]
    pairs = inside.merge(trace.of(name), on="thread")
    is_within = pairs["time"].between(pairs["start"] - SLACK, pairs["end"] + SLACK)
    assert is_within.sum() >= len(inside) > 10


def test_calls_lie_between_the_programs_own_clock_readings(traced):
    assert_matches_ledger(Trace(traced.path), traced.result.stdout, ["probed", "nap"])


def test_calls_samples_and_waits_add_up_to_the_profile(traced):
    trace = Trace(traced.path)
    trace.assert_equals_profile()
    assert_samples_lie_in_their_timers(trace, "probed")
    assert len(trace.of("sys_clock_nanosleep")) == 2 * ROUNDS and len(trace.of("page_fault"))
    paths = [trace.path(node) for node in trace.waits["node"]]
    naps = trace.waits[["sleep" in path and "napping" in path for path in paths]]
    pairs = naps.merge(trace.of("sys_clock_nanosleep"), on="thread", suffixes=("", "_call"))
    is_inside = (pairs["start"] > pairs["start_call"]) & (pairs["end"] < pairs["end_call"])
    assert is_inside.sum() == len(naps) > 0
    assert trace.of("never stopped")["end"].item() > trace.of("work")["end"].max()


def test_counters_have_the_programs_values(traced):
    trace = Trace(traced.path)
    assert trace.values("live Mesh") == [100, 300, 600, 400]
    assert trace.values("residual") == [1, 1 / 2, 1 / 3]
    blocks = [int(value // BLOCK_BYTES) for value in trace.values("Heap Memory Used")]
    assert [count for count, _ in itertools.groupby(blocks)] == [0, 1, 2, 3]
    assert ("Memory Footprint (VmRSS)", "bytes") in trace.timeline.gauges
    assert set(trace.gauges["number"]) == {0}


def test_the_run_summary_counts_the_events(traced):
    facts, trace = traced.info["trace"], Trace(traced.path)
    (file,) = traced.path.glob("*.tst")
    size = file.stat().st_size
    assert (
        f"trace      {facts['events']:,} events in {size:,} bytes, 0 lost" in traced.result.stderr
    )
    count = sum(map(len, (trace.spans, trace.samples, trace.gauges)))
    assert facts["events"] == pytest.approx(count, rel=0.1)


def test_a_span_of_time_clips_it(traced):
    naps = Trace(traced.path).of("nap").query("number == 1")
    start, end = (int(naps[["start", "end"]].iloc[index].mean()) for index in (3, 9))
    part = Trace(traced.path, start / 1e9, end / 1e9)
    assert (part.spans["start"].min(), part.spans["end"].max()) == (start, end)
    assert len(part.of("nap").query("number == 1")) == 7
    assert part.samples["time"].between(start, end).all()


def test_a_cut_file_gives_what_is_left(folder):
    """A stored trace has a known number of commits, which a new one would not."""
    shutil.copytree(RECORDINGS / "version1/mpi", "copy")
    (file,) = Path("copy").glob("*.tst")
    data, whole = file.read_bytes(), Trace("copy")
    starts = set(whole.calls[["thread", "node", "start"]].itertuples(index=False))
    commits = [match.start() for match in re.finditer(b"\x89TSCCMIT", data)]
    counts = []
    for size in (0, 9, *(at + 20 for at in commits)):
        file.write_bytes(data[:size])
        try:
            part = Trace("copy")
        except TausampleError as error:
            assert "nothing of the selected threads" in error.cause
            continue
        assert any("cut or damaged" in each.text for each in part.timeline.profile.warnings)
        assert any("cut short" in each.text for each in part.timeline.profile.warnings)
        assert set(part.calls[["thread", "node", "start"]].itertuples(index=False)) <= starts
        counts.append(len(part.calls))
    assert counts == sorted(counts) and len(set(counts)) > 5


def test_a_damaged_or_missing_file_is_reported(traced, folder):
    shutil.copytree(traced.path, "copy")
    (file,) = Path("copy").glob("*.tst")
    data, whole = file.read_bytes(), Trace("copy")
    at = data.rindex(b"\x89TSCCALL") + 30
    file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    assert 0 < len(Trace("copy").calls) < len(whole.calls)
    file.write_bytes(data[:8] + b"\2\0\0\0\xfd\xff\xff\xff" + data[16:])
    with pytest.raises(TausampleError, match="format version 2"):
        Trace("copy")
    file.unlink()
    with pytest.raises(TausampleError, match="is missing"):
        Trace("copy")
    assert Recording("copy").info["trace"] is None


def test_an_ordinary_user_traces_by_taus_setting_and_through_a_spool(perf, program):
    environment = os.environ | {"TAU_TRACE": "1"}
    recording = perf.run(program, options=["--spool", "spool"], env=environment)
    trace = Trace(recording.path)
    assert_matches_ledger(trace, recording.result.stdout, ["nap"])
    trace.assert_equals_profile()
    assert len(trace.waits) >= 2 * ROUNDS and not list(Path("spool").iterdir())
    untraced = perf.run("true", options=["--no-trace"], env=environment)
    assert untraced.info["trace"] is None
    with pytest.raises(TausampleError, match="has no trace"):
        Trace(untraced.path)


def test_it_works_through_the_daemon(daemon, served):
    options = (*probes("tick"), "--usdt", "served:tick", "--kernel", "--trace")
    tausample("run", "-o", "out", *options, served.path, prefix=daemon.user(), input="work")
    trace = Trace("out")
    trace.assert_equals_profile()
    assert len(trace.of("tick")) == 100 and trace.values("served:tick") == [*range(1, 101)]


def test_a_stalled_collector_loses_whole_calls_and_counts_them(bpf, program, start):
    """The runtime's buffer overflows with timers by hand, and BPF's with system calls."""
    calls = 1_000_000
    options = ("--trace", "--kernel", "--no-throttle", "--no-ebs", "--no-blocked")
    running = start(*TAUSAMPLE, "run", "-o", "out", *options, "--", program, calls)
    read_until(running.stdout, "ready")
    children = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
    (collector,) = (int(p) for p in children if Path(f"/proc/{p}/exe").resolve() != program)
    os.kill(collector, signal.SIGSTOP)
    try:
        print(file=running.stdin, flush=True)
        read_until(running.stdout, "done")
    finally:
        os.kill(collector, signal.SIGCONT)
    printed = running.communicate("\n")[1]
    data, _ = load_selected(Path("out"), {})
    timeline, facts = read_timeline(Path("out"), data, None, None), Recording("out").info
    counts = np.bincount(timeline.track(0).spans["node"], minlength=len(timeline.profile.tree))
    kept = Counter()
    for site, count in zip(timeline.profile.tree.sites, counts, strict=True):
        kept[site.function] += count
    assert facts["timer_calls"]["hot"] == calls > kept["hot"] > 0 and kept["outer"] == 1
    assert facts["kernel_calls"]["sys_getppid"] == calls // 2 > kept["sys_getppid"] > 0
    made = sum(facts["timer_calls"].values()) + sum(facts["kernel_calls"].values())
    assert facts["trace"]["lost"] == pytest.approx(made - kept.total(), abs=5)
    assert f"The trace lacks {facts['trace']['lost']:,} events" in printed


def test_at_max_size_tracing_stops_and_profiling_goes_on(bpf, program):
    options = ("--trace", "--max-size", "32K", "--no-throttle")
    recording = bpf.run(program, 200_000, options=options, rate=None)
    facts, trace = recording.info["trace"], Trace(recording.path)
    assert 16 << 10 < next(recording.path.glob("*.tst")).stat().st_size <= 32 << 10
    assert f"stopped at {facts['stopped']:.2f} s (--max-size)" in recording.result.stderr
    assert trace.of("outer")["end"].item() == round(facts["stopped"] * 1e9)
    assert 1000 < len(trace.of("hot")) < 200_000 and trace.of("afterwards").empty
    assert recording.calls()["outer", "hot"] == 200_000 and recording.calls()["afterwards",] == 1
    export = ("export", recording.path, "--format", "chrome", "-o", "cut.json")
    stop = f"Tracing stopped at {facts['stopped']:.2f} s (--max-size)"
    assert stop in tausample(*export).stderr
    assert stop in tausample(*export, "--from", facts["stopped"] + 1e-6, status=2).stderr


def test_calls_that_outlast_a_pause_begin_where_it_ends(bpf, program):
    options = ("--trace", "--start-paused", *probes("resuming"), "--no-throttle")
    recording = bpf.run(program, 0, options=options, rate=None)
    trace = Trace(recording.path)
    assert trace.calls["function"].isin(["outer", "resuming", "afterwards"]).sum() == 3
    assert trace.of("warm").empty
    for name in ("outer", "resuming"):
        assert trace.of(name)["length"].item() > 0.9 * recording.times()[name] * 1e9 > 0


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--trace", "--max-size", "big"], "such as 500M"),
        (["--trace", "--max-size", "1K"], "16K at least"),
        (["--max-size", "1G"], "add --trace"),
        (["--trace-ranks", "3-1"], "not a list"),
    ],
)
def test_bad_options_are_refused(folder, arguments, text):
    assert text in tausample("run", *arguments, "true", status=125).stderr


def channels(messages, kind):
    """Sizes and times, by sender, receiver, tag and communicator."""
    found = defaultdict(list)
    for each in messages[messages["kind"] == kind].itertuples():
        ends = (each.rank, each.peer) if kind == Transfer.SEND else (each.peer, each.rank)
        found[*ends, each.tag, each.communicator].append((each.bytes, each.time))
    return found


def assert_arrows_match(messages):
    sends, receives = (channels(messages, kind) for kind in (Transfer.SEND, Transfer.RECEIVE))
    assert sends.keys() == receives.keys()
    for channel, sent in sends.items():
        for (size, left), (arrived_size, arrived) in zip(sent, receives[channel], strict=True):
            assert size == arrived_size and left < arrived


@pytest.mark.parametrize(
    ("library", "options"), [("openmpi", []), ("mpich", []), ("openmpi", ["--no-preload"])]
)
def test_each_send_has_its_receive(bpf, build, library, options):
    tagged = build("tagged.c", compiler=f"mpicc.{library}")
    options = ("--trace", "--no-throttle", *options)
    recording = bpf.run(*launcher(library, 2), tagged, options=options, rate=None)
    trace = Trace(recording.path)
    assert_arrows_match(trace.messages)
    numbers = set()
    for rank, own in trace.messages.groupby("rank"):
        ledger = [line.split() for line in Path(f"sent.{rank}").read_text().splitlines()]
        sent = own[own["kind"] == Transfer.SEND]
        assert sent[["tag", "bytes"]].values.tolist() == [[int(t), int(n)] for _, t, n in ledger]
        numbers |= set(zip((name for name, *_ in ledger), sent["communicator"], strict=True))
        one_sided = own[own["kind"] >= Transfer.PUT][["kind", "bytes"]].values.tolist()
        assert one_sided == [[Transfer.PUT, 11], [Transfer.GET, 22]]
        assert set(own["peer"]) == {1 - rank}
    assert len(numbers) == len({number for _, number in numbers if number >= 0}) == 3
    pairs = trace.messages.merge(trace.calls, on="thread")
    is_inside = (pairs["start"] < pairs["time"]) & (pairs["time"] < pairs["end"])
    assert is_inside.sum() == len(trace.messages)
    # From the end of a barrier that a message of each rank has crossed.
    later = Trace(recording.path, trace.of("MPI_Barrier")["end"].min() / 1e9).messages
    assert_arrows_match(later)
    assert (later["tag"] == 7).sum() == 4


def test_only_the_ranks_asked_for_are_traced_with_their_puts_and_gets(bpf, build):
    symmetric = build("symmetric.c", compiler="oshcc")
    recording = bpf.run(*launcher("shmem", 3), symmetric, options=["--trace-ranks", "1"], rate=None)
    trace = Trace(recording.path, launchers=True)
    assert set(trace.spans["rank"]) == {1} and recording.calls(rank=0)
    ledger = [line.split("\t") for line in Path("ledger.1").read_text().splitlines()]
    for kind, name in ((Transfer.PUT, "sent to node"), (Transfer.GET, "from node")):
        noted = [(int(re.search(r"\d+", n)[0]), int(v)) for _, n, v in ledger if name in n]
        own = trace.messages[trace.messages["kind"] == kind]
        assert list(zip(own["peer"], own["bytes"], strict=True)) == noted != []
    assert max(trace.values("Symmetric Heap Used")) == 6080
    assert "events of rank 1 in" in recording.result.stderr


def test_openmp_workers_and_instrumented_functions(bpf, build, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    teams = build("teams.c", "-fopenmp", "-finstrument-functions")
    trace = Trace(bpf.run(teams, options=["--trace"]).path)
    trace.assert_equals_profile()
    regions = trace.calls[trace.calls["function"].str.startswith("OpenMP_Parallel_Region")]
    tasks = trace.calls[trace.calls["function"].str.startswith("OpenMP_Implicit_Task ")]
    assert (len(regions), len(tasks), len(trace.of("spin"))) == (5, 15, 15)
    pairs = tasks.merge(regions, "cross", suffixes=("", "_region"))
    is_inside = (pairs["start"] >= pairs["start_region"]) & (pairs["end"] <= pairs["end_region"])
    assert is_inside.sum() == len(tasks)
    idle = trace.waits[trace.waits["function"] == OPENMP_IDLE]
    assert set(idle["number"]) == {1, 2}


def test_a_workers_system_call_ends_with_its_barrier(bpf, build, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    recording = bpf.run(build("teams.c", "-fopenmp"), options=["--trace", "--kernel"])
    calls, table = Trace(recording.path).calls, recording.table
    barriers = calls[calls["function"].str.contains("Barrier") & (calls["number"] == 1)]
    own = table[(table["kind"] == "timer") & (table["number"] == 1)]
    is_inside = own["parent"].isin(own["node"][own["function"].str.contains("Barrier")])
    slept = own["inclusive"][is_inside & (own["function"] == "sys_futex")].sum()
    # The five naps between regions, which it sleeps through, take 25 ms or more.
    assert len(barriers) == 5 and slept < barriers["length"].sum() / 1e9 + 0.01


def test_pythons_timers_end_at_an_exec_and_at_a_kill(bpf):
    script = """if 1:
        import os, sys, tausample
        with tausample.timer(sys.argv[1]):
            if sys.argv[1] == "first":
                os.execv(sys.executable, [*sys.orig_argv[:3], "second"])
            os.kill(os.getpid(), 9)"""
    options = ["--trace", "--no-ebs"]
    recording = bpf.run(
        sys.executable, "-c", script, "first", options=options, rate=None, status=None
    )
    trace = Trace(recording.path)
    trace.assert_equals_profile()
    assert trace.of("first")["end"].item() < trace.of("second")["start"].item()


def test_attaching_shows_a_wait_that_is_still_open(bpf, served, start):
    target = Target(start, served.path)
    recorder = bpf.attach(start, target.pid, "-o", "out", "--trace", *probes("tick"))
    target.do("work")
    wait_until(lambda: Recording("out").calls() == {("tick",): 100}, "the calls are written")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    trace = Trace("out")
    assert len(trace.of("tick")) == 100
    assert trace.waits["start"].min() < trace.calls["start"].min()
    assert trace.waits["end"].max() == pytest.approx(
        Recording("out").info["duration"] * 1e9, abs=1e8
    )
    assert trace.waits["end"].max() > trace.calls["end"].max()


def test_the_daemon_traces_only_if_asked_and_sends_no_tracepoint_values(daemon, connect, target):
    with pytest.raises(RefusedError, match="without that"):
        connect().open().ask(protocol.StopTracing())
    daemon.reload("tracepoints = ['kmem:*']")
    points = ("kmem:kmem_cache_alloc:call_site",)
    client = connect().open(
        replace(SAMPLING, features=frozenset({"kernel"}), tracepoints=points, traces=True)
    )
    running = target()
    client.adopt(running.pid)
    client.ask(protocol.SetTraced((1 << 32) - 1, False))
    running.do("work")
    traced = client.drain().traced
    assert set(traced["kind"]) <= {Kind.ENTER, Kind.LEAVE, Kind.WAIT}
    edges = traced[traced["kind"] != Kind.WAIT]
    timers, _ = client.ask(protocol.ReadTotals(), tuple[Table, Table])
    hit = timers["context"][timers["timer"] >> CLASS_SHIFT == KernelClass.TRACEPOINT]
    assert (
        np.isin(edges["subject"], hit).any() and np.isin(edges["subject"], timers["context"]).all()
    )
    assert not edges["value"].any() and not edges["detail"].any()
    client.ask(protocol.StopTracing())
    client.drain()
    running.do("work")
    assert not len(client.drain().traced)


def test_spans_that_cross_are_cut_short():
    random = np.random.default_rng(1)
    starts = random.integers(0, 300, 200)
    given = {"start": starts, "end": starts + random.integers(0, 40, 200), "node": np.arange(200)}
    found = spans.nested(given, np.zeros(200, int))
    assert_nested(found)
    assert (found["start"] == given["start"][found["node"]]).all()
    assert (found["end"] <= given["end"][found["node"]]).all()
    again = spans.nested(found, np.zeros(200, int))
    assert (again["end"] == found["end"]).all()
