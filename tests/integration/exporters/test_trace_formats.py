"""Exports of real traces, read by others' software, against the profile and programs' ledgers."""

import importlib
import itertools
import json
import os
import re
import resource
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import Recording, name_of, probes, tausample
from support.parallel import launcher
from support.trace_readers import READERS, Otf2, field

from tausample import compare
from tausample.cli.options.common import load_selected
from tausample.loaders.trace.loading import read_timeline
from tausample.profile.timeline import Gauge, Track, Transfer

each_format = pytest.mark.parametrize("form", READERS)
SLACK = 10_000  # nanoseconds: the runtime's clock is converted
ODD_NAME = 'a "b" \\n %s é\t\x1b[1m</script>'


def record(place, *arguments):
    place.mkdir()
    options = ("-o", place / "out", "--trace", "--no-throttle", "-F", 2000)
    return Recording(place / "out", tausample("run", *options, *arguments, cwd=place))


@pytest.fixture(scope="module")
def mpi(has_bpf, build, open_folder):
    tagged = build("tagged.c", compiler="mpicc.openmpi")
    return record(open_folder / "formats-mpi", "--", *launcher("openmpi", 2), tagged)


@pytest.fixture(scope="module")
def shmem(has_bpf, build, open_folder):
    symmetric = build("symmetric.c", compiler="oshcc")
    return record(open_folder / "formats-shmem", "--", *launcher("shmem", 3), symmetric)


@pytest.fixture(scope="module")
def threads(has_bpf, build, tau_flags, open_folder):
    program = build("timeline.c", *tau_flags["cflags"])
    options = ("--kernel", "--memory", *probes("probed"))
    return record(open_folder / "formats-threads", *options, "--", program)


@pytest.fixture(scope="module")
def odd(has_bpf, open_folder):
    script = f"""if 1:
        import tausample
        with tausample.timer({ODD_NAME!r}):
            tausample.event({ODD_NAME!r}, 2.5)"""
    return record(open_folder / "formats-odd", "--no-ebs", "--", sys.executable, "-c", script)


def export(recording, form, *options, output="exported", **how):
    return tausample("export", recording.path, "--format", form, "-o", output, *options, **how)


def exported(recording, form, *options):
    said = export(recording, form, *options).stderr
    read = READERS[form]("exported")
    read.said = said
    return read


def timer_name(row):
    forms = {"mpi": "{}()", "shmem": "{}()", "kernel": "[KERNEL] {}"}
    return forms.get(row.group, "{}").format(row.function)


def without_addresses(stack):
    return tuple("?" if name.startswith("UNRESOLVED") else name for name in stack)


@each_format
@pytest.mark.parametrize("program", ["mpi", "shmem", "threads"])
def test_timers_samples_and_waits_add_up_to_the_profile(request, folder, program, form):
    recording = request.getfixturevalue(program)
    read, table = exported(recording, form), recording.table
    calls, times, wanted_calls, wanted_times, wanted_stacks = (Counter() for _ in range(5))
    for span in read.spans:
        calls[span.owner, span.name] += 1
        times[span.owner, span.name] += span.end - span.start
    for row in table[(table["kind"] == "timer") & (table["node"] > 0)].itertuples():
        wanted_calls[(row.rank, row.number), timer_name(row)] += row.calls
        wanted_times[(row.rank, row.number), timer_name(row)] += row.inclusive * 1e9
    # A thread takes interrupts for a little after its end.
    keys = {key for key in calls | wanted_calls if not re.search("irq|BLOCKED|PREEMPTED", key[1])}
    assert len(keys) > 10 and {k: calls[k] for k in keys} == {k: wanted_calls[k] for k in keys}
    for key in keys:
        assert times[key] == pytest.approx(wanted_times[key], rel=1e-3, abs=SLACK), key
    for row in recording.samples.itertuples():
        stack = tuple(map(name_of, recording.frames(row.node)))
        wanted_stacks[(row.rank, row.number), stack] += row.calls
    stacks = Counter((owner, without_addresses(stack)) for owner, _, stack in read.samples)
    assert stacks == +wanted_stacks and stacks.total() > 50
    waited = sum(time for (_, name), time in times.items() if re.match(r"\[(BLOCKED|PRE)", name))
    waits = table[table["kind"].isin(["blocked", "preempted"])]
    assert waited == pytest.approx(waits["exclusive"].sum() * 1e9, rel=0.01)
    assert read.owners == sorted(read.owners) and "No arrow" not in read.said


def test_samples_while_the_kernel_frees_a_process_are_in_the_timeline(has_bpf, folder):
    script = "import os; block = bytes([1]) * (256 << 20); os._exit(0)"
    recording = record(folder / "large", "--", sys.executable, "-c", script)
    samples = exported(recording, "chrome").samples
    assert any("exit_mmap" in stack for _, _, stack in samples)
    assert len(samples) == recording.samples["calls"].sum()


def test_an_interrupt_lies_in_the_system_call_that_it_is_counted_under(has_bpf, folder):
    script = "import os\nfor _ in range(50_000): os.getppid()"
    recording = record(folder / "calls", "--kernel", "--", sys.executable, "-ISc", script)
    spans = exported(recording, "perfetto").spans
    calls = np.array([(s.start, s.end) for s in spans if s.name == "[KERNEL] sys_getppid"])
    ticks = np.array([s.start for s in spans if s.name == "[KERNEL] irq_local_timer"])
    starts, ends = np.sort(calls, axis=0).T
    inside = (starts.searchsorted(ticks) - ends.searchsorted(ticks)).sum()
    # A tick can also interrupt the soft interrupt that an earlier one left.
    paths = recording.calls().items()
    counted = sum(n for path, n in paths if "sys_getppid" in path and path[-1] == "irq_local_timer")
    assert len(calls) == 50_000 and inside == counted > 0


@each_format
def test_each_arrow_joins_the_ends_of_one_message(mpi, folder, form):
    read = exported(mpi, form)
    noted = [
        (rank, 1 - rank, *map(int, line.split()[1:]))
        for rank in (0, 1)
        for line in (mpi.path.parent / f"sent.{rank}").read_text().splitlines()
    ]
    assert sorted((s.owner[0], s.peer, s.tag, s.bytes) for s, _ in read.arrows) == sorted(noted)
    assert sorted((r.peer, r.owner[0], r.tag, r.bytes) for _, r in read.arrows) == sorted(noted)
    assert all(sent.bytes == received.bytes for sent, received in read.arrows)
    one_sided = sorted((m.kind, m.peer, m.bytes) for m in read.messages if m.tag < 0)
    assert one_sided == [("get", 0, 22), ("get", 1, 22), ("put", 0, 11), ("put", 1, 11)]
    events = mpi.profile.events.query("name == 'Message size sent to all nodes' and node < 0")
    sizes = [m.bytes for m in read.messages if m.kind in ("send", "put")]
    assert len(sizes) == events["count"].sum()
    assert sum(sizes) == round((events["count"] * events["mean"]).sum())
    assert [name[:14] for name in read.processes] == ["rank 0: tagged", "rank 1: tagged"]


@each_format
def test_puts_and_gets_are_those_that_the_program_noted(shmem, folder, form):
    read = exported(shmem, form)
    for rank, (kind, words) in itertools.product(range(3), [("put", "sent to"), ("get", "from")]):
        ledger = (shmem.path.parent / f"ledger.{rank}").read_text()
        noted = re.findall(rf"{words} node (\d+)\t(\d+)", ledger)
        own = [m for m in read.messages if (m.owner[0], m.kind) == (rank, kind)]
        assert [(str(m.peer), str(m.bytes)) for m in own] == noted != []
        assert max(read.gauges[rank, "Symmetric Heap Used"]) == 6080


@each_format
def test_counters_have_the_programs_values_and_waits_their_stacks(threads, folder, form):
    read = exported(threads, form)
    assert read.gauges[0, "live Mesh"] == [100, 300, 600, 400]
    assert read.gauges[0, "residual"] == pytest.approx([1, 1 / 2, 1 / 3], rel=1e-5)
    assert max(read.gauges[0, "Heap Memory Used"]) // (8 << 20) == 3
    naps = [span for span in read.spans if span.name == "[BLOCKED] sleep"]
    assert {span.owner for span in naps if "napping" in span.stack} == {(0, 0), (0, 1)}


def test_waiting_for_the_collector_does_not_pass_for_the_programs(threads, folder):
    name, held = "[BLOCKED] [probe overhead]", threads.info["held_seconds"]
    spans = [span for span in exported(threads, "chrome").spans if span.name == name]
    assert sum(span.end - span.start for span in spans) / 1e9 == pytest.approx(held, abs=1e-3)
    rows = compare(threads.path, threads.path).rows
    assert rows["baseline"][rows["name"] == name].sum() == pytest.approx(held)


def test_otf2_has_roles_paradigms_windows_and_hosts(mpi, shmem, threads, folder):
    read = exported(mpi, "otf2")
    regions = read.regions()
    assert regions["MPI_Send()"] == regions["MPI_Waitall()"] == ("MPI", "POINT2POINT")
    assert (regions["MPI_Barrier()"][1], regions["MPI_Put()"][1]) == ("BARRIER", "RMA")
    assert regions["main"] == ("SAMPLING", "FUNCTION")
    assert read.name("SYSTEM_TREE_NODE", 1) == os.uname().nodename
    assert len(read.defined["COMM"]) == 3 + 1  # and the window's
    read = exported(shmem, "otf2")
    assert read.regions()["shmem_barrier_all()"] == ("OpenSHMEM", "BARRIER")
    assert [read.name("RMA_WIN", n) for n in read.defined["RMA_WIN"]] == ["symmetric heap"]
    assert all("OpenSHMEM" in text for text in read.defined["GROUP"].values())
    read = exported(threads, "otf2")
    assert read.regions()["nap"] == ("USER", "CODE")
    assert field(read.defined["INTERRUPT_GENERATOR"][0], "Period") == pytest.approx(5e5, rel=0.2)


@each_format
def test_a_message_with_one_end_is_kept_and_gets_no_arrow(mpi, folder, form):
    read = exported(mpi, form, "--ranks", 1, "--threads", 0)
    sent = len((mpi.path.parent / "sent.1").read_text().splitlines())
    assert {span.owner for span in read.spans} == {(1, 0)} and not read.arrows
    assert Counter((m.kind, m.peer) for m in read.messages if m.tag > 0) == {
        ("send", 0): sent,
        ("receive", 0): sent,
    }
    assert f"No arrow for {2 * sent} sends or receives" in read.said


@each_format
def test_a_span_of_time_is_cut_exactly(threads, folder, form):
    naps = [s for s in exported(threads, form).spans if (s.name, s.owner) == ("nap", (0, 1))]
    start, end = ((naps[index].start + naps[index].end) // 2 for index in (3, 9))
    read = exported(threads, form, "--from", start / 1e9, "--to", end / 1e9, "--threads", 1)
    wanted = [naps[3]._replace(start=start), *naps[4:9], naps[9]._replace(end=end)]
    assert [span for span in read.spans if span.name == "nap"] == wanted
    assert read.samples and all(start <= time <= end for _, time, _ in read.samples)


@each_format
def test_names_stay_text(odd, folder, form):
    read, shown = exported(odd, form), 'a "b" \\n %s é\\x09\\x1b[1m</script>'
    assert shown in [span.name for span in read.spans] and read.gauges[0, shown] == [2.5]


def table(names, *rows):
    columns = np.array(rows, np.int64).reshape(-1, len(names.split())).T
    return dict(zip(names.split(), columns, strict=True))


def with_tracks(mpi, form, tracks):
    """For what no program can be made to do. `tracks` gives spans and messages from two nodes."""
    data, _ = load_selected(mpi.path, {})
    timeline = read_timeline(mpi.path, data, None, None)
    functions = [site.function for site in timeline.profile.tree.sites]
    nodes = functions.index("MPI_Send"), functions.index("MPI_Recv")
    mains = data.threads.where(data.threads["number"] == 0)
    mains["pid"][:], mains["tid"][:], mains["host"][:] = 7, 7, ["a", "b"]
    made = {
        thread: Track(
            table("start end node", *spans),
            table("time node weight"),
            table("time kind peer bytes tag communicator", *messages),
            {"time": np.arange(2), "gauge": np.zeros(2, int), "value": np.array([np.inf, 1])},
        )
        for thread, (spans, messages) in zip(mains.ids.tolist(), tracks(*nodes), strict=True)
    }
    profile = replace(timeline.profile, threads=mains)
    timeline = replace(timeline, profile=profile, traced=list(made), track=made.get)
    module = importlib.import_module(
        "tausample.exporters.timeline." + form.replace("otf2", "otf2.writer")
    )
    said = module.export(replace(timeline, gauges=[Gauge("level", "")]), Path("exported"))
    return READERS[form]("exported"), " ".join(map(str, said))


def test_perfetto_gets_no_deeper_slices_than_it_can_import(mpi, folder):
    def tracks(node, _):
        nested = [(depth, 5000 - depth, node) for depth in range(600)]
        return [([*nested, (6000, 6001, node)], [(1000, Transfer.SEND, 1, 8, 1, 1)] * 70), ([], [])]

    read, said = with_tracks(mpi, "perfetto", tracks)
    kept = sorted((span.start, span.end) for span in read.spans)
    assert kept == [*((depth, 5000 - depth) for depth in range(446)), (6000, 6001)]
    assert "Left out 154 calls or waits nested more than 446 deep" in said
    assert len(with_tracks(mpi, "chrome", tracks)[0].spans) == 601


@pytest.mark.parametrize("form", ["perfetto", "chrome"])
def test_the_messages_of_one_call_do_not_pile_up(mpi, folder, form):
    def tracks(*_):
        sent = [(1000, Transfer.SEND, 1, size, 1, 1) for size in range(2000)]
        received = [(1001, Transfer.RECEIVE, 0, size, 1, 1) for size in range(2000)]
        return [([], sent), ([], received)]

    read, _ = with_tracks(mpi, form, tracks)
    assert sorted((sent.bytes, got.bytes) for sent, got in read.arrows) == [
        (n, n) for n in range(2000)
    ]
    at_once = Counter((message.owner, message.time) for message in read.messages)
    assert max(at_once.values()) == 32 and all(abs(time - 1000) < 70 for _, time in at_once)


@each_format
def test_spans_that_share_an_edge_or_are_empty_on_hosts_that_share_a_pid(mpi, folder, form):
    edges = [(0, 9), (0, 9), (0, 0), (0, 4), (4, 9), (9, 12), (12, 12), (12, 12), (20, 1 << 50)]

    def tracks(*nodes):
        return [([(*each, nodes[n % 2]) for n, each in enumerate(edges)], []), ([], [])]

    read, said = with_tracks(mpi, form, tracks)
    wanted = zip(edges, itertools.cycle(["MPI_Send()", "MPI_Recv()"]))
    assert sorted(((s.start, s.end), s.name) for s in read.spans) == sorted(wanted)
    assert read.processes == ["rank 0: tagged (pid 7 on a)", "rank 1: tagged (pid 7 on b)"]
    assert read.gauges[1, "level"] == ([1] if form == "chrome" else [np.inf, 1])
    assert ("Left out 2 counter values" in said) == (form == "chrome")


@each_format
def test_no_arrow_is_guessed(mpi, folder, form):
    """Sizes name the messages. A receive from anyone takes the 2, and the 5 comes too early."""
    sends = [(10, 1, 0), (20, 2, 0), (30, 3, 0), (40, 4, 1), (90, 5, 2), (95, 6, 1)]
    receives = [(15, 0, 1, 0), (35, -1, 2, 0), (36, 0, 3, 0), (45, 0, 4, 1), (80, 0, 5, 2)]
    tracks = [
        ([], [(time, Transfer.SEND, 1, size, tag, 9) for time, size, tag in sends]),
        ([], [(time, Transfer.RECEIVE, *rest, 9) for time, *rest in receives]),
    ]
    read, said = with_tracks(mpi, form, lambda *_: tracks)
    pairs = sorted((sent.bytes, received.bytes) for sent, received in read.arrows)
    assert pairs == [(1, 1), (4, 4)] + ([(5, 5)] if form == "otf2" else [])
    assert "No arrow for 5 sends or receives" in said
    assert ("Left out 1 message" if form == "otf2" else "1 message that would point back") in said


@each_format
def test_a_full_disk_leaves_what_was_there(threads, folder, monkeypatch, form):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    export(threads, form, "--threads", 1)
    before = contents()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or the limit would cut Python's files
    for output in ("exported", "new"):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            failed = export(threads, form, output=output, status=2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert f"Cannot write {output}: File too large." in failed.stderr
        assert "OTF2" not in failed.stderr and contents() == before


def test_a_folder_keeps_other_files_and_other_tools_traces(mpi, odd, folder):
    Path("notes").touch()
    for recording in (mpi, odd):
        export(recording, "otf2", output=".")
    assert len(Otf2(".").processes) == 1 and len(os.listdir("traces")) == 2 * len(Otf2(".").owners)
    assert sorted(os.listdir()) == ["notes", "traces", "traces.def", "traces.otf2"]
    script = "import otf2\nwith otf2.writer.open('theirs'): pass"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "did not write it" in export(odd, "otf2", output="theirs", status=2).stderr
    assert "Not a directory" in export(odd, "otf2", output="notes", status=2).stderr
    export(odd, "otf2", output=os.fsdecode(b"\xff"))
    assert len(Otf2(os.fsdecode(b"\xff")).processes) == 1


def test_standard_output_and_refusals(odd, bpf):
    assert json.loads(export(odd, "chrome", output="-").stdout)["traceEvents"]
    assert "give -o a folder" in export(odd, "otf2", output="-", status=2).stderr
    assert "--from and --to" in export(odd, "chrome", "--under", "a*", status=2).stderr
    assert "Record with --trace" in export(bpf.run("true"), "perfetto", status=2).stderr
    trace = next(odd.path.glob("*.tst"))
    assert "never overwritten" in export(odd, "chrome", output=trace, status=2).stderr
    assert not Path("exported").exists()


@pytest.mark.parametrize(("form", "module"), [("otf2", "_otf2"), ("perfetto", "perfetto")])
def test_a_missing_package_is_named(odd, folder, monkeypatch, form, module):
    for name in [name for name in sys.modules if form in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {form}" in export(odd, form, status=2).stderr
