"""Recordings of many nodes: streamed, over several processes, and under MPI."""

import contextlib
import dataclasses
import json
import os
import shlex
import shutil
import signal
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import LIBRARIES, MPIRUN, TAUSAMPLE, Recording, tausample
from support.parallel import launcher

import tausample as library
from benchmarks import synthetic
from tausample.analysis import rank_means
from tausample.catalog import version1
from tausample.cli.options import common
from tausample.cli.output.run_summary import after_recording
from tausample.columns import tables
from tausample.exporters import folded
from tausample.exporters.tau import profile_files
from tausample.loaders import sources, workers
from tausample.loaders.recording import node_files, resymbolize, streaming
from tausample.loaders.summary.summary import summarize
from tausample.profile import selection
from tausample.recording import chunks, reader, schema, writer
from tausample.symbolize.names import batch

REPORTS = [
    *(f"--view {view}" for view in ("flat", "tree", "callers", "source", "time", "kernel", "mpi")),
    "--view flat --ranks 1-3 --launchers",
    "--view time --from 0.4 --threads 0",
    "--view mpi --under solve",
    "--view loops",
    "--view flat --loops",
    "--view calls --min-percent 0",
    "--view tree --under main --collapse libmpi --resolution function",
]


@pytest.fixture(scope="module")
def job(hybrid, open_folder):
    """Five ranks on three nodes."""
    synthetic.make(hybrid, open_folder / "job", 5, 2)
    return open_folder / "job"


@pytest.fixture(scope="module")
def with_events(has_bpf, open_folder):
    """Three ranks on as many nodes, with a heap, I/O and a counter."""
    path, ranked = open_folder / "sort", os.environ | {"PMI_RANK": "0", "PMI_SIZE": "1"}
    measured = ("--io", "--memory", "--metrics", "page-faults", "-F", 5000)
    numbers = "\n".join(map(str, range(100_000)))
    tausample("run", "-o", path, *measured, "--", "sort", input=numbers, env=ranked)
    synthetic.make(path, open_folder / "sorts", 3, 1)
    return open_folder / "sorts"


@pytest.fixture
def copy(job, folder):
    return Path(shutil.copytree(job, "copy"))


@contextlib.contextmanager
def loaded_whole():
    def whole(source, pool, chosen, detail, with_loops):
        return contextlib.nullcontext(sources.read_measurements(source, with_loops))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "streamed", whole)
        yield


@contextlib.contextmanager
def in_parallel():
    """As if the recording were large."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(node_files, "_BYTES_FOR_A_PROCESS", 1)
        patch.setattr(streaming, "_MOST_IN_MEMORY", 1)
        patch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
        yield


def printed(*arguments):
    result = tausample(*arguments)
    return result.stdout, result.stderr


def report(source, *more):
    return printed("report", source, "-n", 0, "--min-percent", 0, *more)


def without_names(path):
    kept = [chunk.raw for chunk in chunks.ChunkFile(path) if chunk.kind != chunks.NAMES]
    path.write_bytes(b"".join([chunks.PREAMBLE, *kept]))


def check_against_the_whole(source, *arguments):
    with loaded_whole():
        expected = report(source, *arguments)
    assert "-----" in expected[0] or "Self ms" in expected[0]
    assert "synthetic" in expected[1]
    with in_parallel():
        assert report(source, *arguments) == expected


@pytest.mark.parametrize("arguments", REPORTS)
def test_a_streamed_report_is_that_of_the_whole(job, arguments):
    check_against_the_whole(job, *arguments.split())


def test_a_span_within_one_slice_is_streamed_as_it_is_loaded(job):
    """The span lies in the slice in which the ranks did most, and holds no slice's middle."""
    data = selection.apply(sources.read_measurements(job), selection.Selection())
    start, end = data.slices[np.bincount(data.rows["slice"]).argmax()] / 1e9
    middles = data.slices.mean(axis=1) / 1e9
    edges = np.unique([start, end, *middles[(middles > start) & (middles < end)]])
    first, last = np.linspace(*edges[np.diff(edges).argmax() :][:2], 4)[1:3].tolist()
    assert selection.Selection(start=first, end=last).span(data.slices).is_short
    check_against_the_whole(job, "--view", "tree", "--from", first, "--to", last)


@pytest.mark.parametrize("view", ["flat", "io", "memory"])
def test_streamed_events_and_counters_are_those_of_the_whole(with_events, view):
    check_against_the_whole(with_events, "--view", view)


def test_a_rank_may_lie_in_several_files(copy):
    shutil.copy(copy / "node0000.tsr", copy / "second-step.tsr")
    with loaded_whole():
        expected = report(copy, "--view", "tree")
    assert report(copy, "--view", "tree") == expected and "mean of 5 ranks" in expected[0]


def test_the_summary_adds_up_the_files(job):
    samples = [file.whole("samples")["count"].sum() for file in reader.read(job)]
    with in_parallel():
        summary = summarize(job)
    assert summary == summarize(job)
    assert summary.samples.taken == sum(samples) > max(samples)
    assert summary.counts.timer_calls["solve"] == Recording(job).calls()["solve",]
    assert "5 ranks, 3 hosts, 8 processes" in tausample("info", job).stdout


def test_means_and_extremes_are_those_of_pandas(job):
    table = Recording(job).table
    times = table[(table["kind"] == "timer") & (table["function"] == "solve")]["inclusive"] * 1e9
    with common.streaming_selected(job, {}) as (data, _):
        rows = rank_means.Summary(data).flat()
    (row,) = (r for r in rows if (r.site.kind, r.site.function) == ("timer", "solve"))
    assert len(times) == 5 and times.min() < times.max()
    expected = times.mean(), times.min(), times.max()
    assert (row.inclusive, *row.inclusive_range) == pytest.approx(expected)


@pytest.mark.parametrize("given", [{}, {"start": 0.4, "under": "solve"}])
def test_exports_need_only_totals(job, folder, given):
    whole = selection.apply(sources.read_measurements(job), selection.Selection(**given))
    with in_parallel():
        by_thread, summed = (common.load_totals(job, given, each) for each in ("metadata", "nodes"))
    assert tables.length(summed.rows) < tables.length(by_thread.rows) < tables.length(whole.rows)
    for name, for_tau, for_folded in (("a", whole, whole), ("b", by_thread, summed)):
        profile_files.export(for_tau, Path(name))
        folded.export(for_folded, Path(name, "folded"))
    assert Path("a/folded").stat().st_size
    subprocess.run(["diff", "-rq", "a", "b"], check=True)


def test_a_parallel_load_keeps_every_slice(job):
    expected = sources.read_measurements(job)
    with in_parallel():
        _, found = common.load_selected(job, {})
    assert found.tree.sites == expected.tree.sites
    assert found.threads.data_frame().equals(expected.threads.data_frame())
    assert pd.DataFrame(found.rows).equals(pd.DataFrame(expected.rows))


def test_a_small_recording_starts_no_process(job, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    assert summarize(job).job.ranks == list(range(5))


def test_a_summary_holds_one_file_at_a_time(folder):
    rows = {name: np.ones(100_000, kind) for name, kind in schema.SAMPLES.items()}
    rows["stack"] = np.arange(100_000, dtype=np.uint32) % 100
    timers = schema.table_of(schema.TIMER_TOTALS, [])
    piece = chunks.encode(chunks.SLICE, {"start": 0, "end": 9}, samples=rows, timers=timers)

    def peak(nodes):
        path = Path(f"nodes{nodes}")
        path.mkdir()
        for node in range(nodes):
            (path / f"{node}.tsr").write_bytes(chunks.PREAMBLE + piece)
        tracemalloc.start()
        try:
            assert summarize(path).samples.taken == nodes * 100_000
            with common.streaming_selected(path, {}) as (data, _):
                assert rank_means.Summary(data).flat()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) < 1.5 * peak(2)


def test_a_file_that_grows_is_read_as_it_was_first_seen(copy):
    files = node_files.NodeFiles(copy, workers.WorkerPool())
    first = copy / "node0000.tsr"
    with first.open("ab") as file:
        file.writelines(c.raw for c in chunks.ChunkFile(first) if c.kind == chunks.SLICE)
    counts = [len(file.slices) for file in files.outlines]
    assert list(files.visit(lambda file, _: len(file.slices), counts)) == counts


def test_each_binary_is_resolved_once(with_events, folder, monkeypatch):
    copy = Path(shutil.copytree(with_events, "copy"))
    for path in copy.iterdir():
        without_names(path)
    real = batch.Batch

    def logged(requests):
        with open("resolved", "a") as log:
            log.writelines(f"{each.path}\n" for each in requests)
        return real(requests)

    def resolved():
        paths = Path("resolved").read_text().split()
        Path("resolved").unlink()
        return paths

    monkeypatch.setattr(batch, "Batch", logged)
    with in_parallel():
        before = report(copy, "--view", "flat", "--sort", "inclusive")[0]
        at_load = resolved()
        assert resymbolize.symbolize_again(copy, (), lambda *_: None).improved
    assert any(path.endswith("/sort") for path in at_load)
    assert sorted(at_load) == sorted(resolved()) == sorted(set(at_load))
    after = report(copy, "--view", "flat", "--sort", "inclusive")[0]
    assert after == before and "__libc_start_main" in before


def _die_at_three(number):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def test_errors_in_other_processes_are_plain(copy):
    with in_parallel(), contextlib.closing(workers.Forks()) as forks:
        forks.grow_to(2)
        assert list(forks.map(abs, range(0, -40, -1))) == list(range(40))
        with pytest.raises(library.TausampleError, match="died, perhaps for lack of memory"):
            list(forks.map(_die_at_three, range(9)))
    (copy / "new.tsr").write_bytes(chunks.MAGIC + bytes([9, 0, 0, 0, 246, 255, 255, 255]))
    with in_parallel():
        assert "Upgrade tausample" in tausample("report", copy, status=2).stderr


@pytest.mark.parametrize("span", [3, 10**6, 2**62])
def test_sums_by_keys_are_those_of_pandas(span):
    chance = np.random.default_rng(1)
    keys = {"a": chance.integers(-span, span, 40), "b": chance.integers(0, span, 40, np.uint64)}
    table = {name: chance.choice(values, 5000) for name, values in keys.items()}
    table |= {name: chance.integers(-99, 99, 5000) for name in ("sum", "min", "max")}
    expected = pd.DataFrame(table).groupby(["a", "b"]).agg({n: n for n in ("sum", "min", "max")})
    found = tables.sum_by(table, ["a", "b"], least=["min"], most=["max"])
    assert pd.DataFrame(found).equals(expected.reset_index())


def launched(prefix, *arguments, status=0, **more):
    return tausample(*arguments, prefix=prefix, status=status, timeout=200, **more)


def hiding_mpi4py(text):
    Path("mpi4py.py").write_text(text)
    return os.environ | {"PYTHONPATH": f"{os.getcwd()}:{os.environ.get('PYTHONPATH', '')}"}


def test_mpirun_gives_the_same_report_once(job, folder):
    arguments = (
        "report",
        job,
        "--view",
        "tree",
        "--ranks",
        "1-3",
        "--from",
        0.3,
        "--under",
        "main",
    )
    traced = ("strace", "-qq", "--seccomp-bpf", "-ff", "-e", "openat", "-o", "opened")
    result = launched([*MPIRUN, *traced], *arguments)
    assert (result.stdout, result.stderr) == printed(*arguments)
    assert sum(".tsr" in path.read_text() for path in folder.glob("opened.*")) == 2


@pytest.mark.parametrize("built_for", ["mpich", "openmpi"])
def test_mpich_gives_the_same_export_once(job, folder, built_for):
    """mpi4py's wheel has both, but knows MPICH's library by another name than Debian's."""
    Path("libmpi.so.12").symlink_to(LIBRARIES / "libmpich.so.12")
    environment = os.environ | {"MPI4PY_MPIABI": built_for, "LD_LIBRARY_PATH": str(folder)}
    arguments = ("export", job, "--format", "folded", "-o", "-")
    result = launched(launcher("mpich", 2), *arguments, env=environment)
    assert result.stdout == printed(*arguments)[0] and result.stderr.count("synthetic") == 1
    assert result.stderr.count("does not know this launcher") == (built_for == "openmpi")


def test_an_error_under_mpirun_is_said_once(with_events):
    result = launched(MPIRUN, "report", with_events, "--ranks", 99, status=2)
    assert result.stderr.count("--ranks selects nothing") == 1


def test_without_mpi4py_one_rank_works_and_says_so(with_events, folder):
    result = launched(MPIRUN, "report", with_events, env=hiding_mpi4py("import not_installed"))
    assert result.stdout == printed("report", with_events)[0]
    assert result.stderr.count("one rank of 2 does all the work. Install tausample[mpi]") == 1


@pytest.mark.parametrize("step", [{}, {"SLURM_STEP_NUM_TASKS": "1"}])
def test_a_jobs_shell_or_only_task_does_not_start_mpi(with_events, folder, monkeypatch, step):
    hiding_mpi4py("raise SystemExit(9)")
    monkeypatch.syspath_prepend(folder)
    for name, value in (step | {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}).items():
        monkeypatch.setenv(name, value)
    assert "mean of 3 ranks" in tausample("report", with_events).stdout
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert "srun set up no MPI, so one rank of 4" in tausample("report", with_events).stderr
    monkeypatch.setenv("PMIX_RANK", "0")
    tausample("report", with_events, status=9)


def test_the_script_of_one_task_among_several_does_not_start_mpi(with_events, folder):
    environment = hiding_mpi4py("raise SystemExit(9)")
    environment |= {"SLURM_PROCID": "1", "PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "4"}
    script = shlex.join([*TAUSAMPLE, "report", str(with_events)]) + " && true"
    assert b"mean of 3 ranks" in subprocess.check_output(["sh", "-c", script], env=environment)


def write_node(folder, host, environments, variable=None, command=("app",), **status):
    header = schema.Header(host, 1.0, "0", "bpf", list(command), None, 1000, [], [variable], {})
    out = writer.Writer(folder / f"{host}.tsr", header)
    for number, environment in enumerate(environments, 1):
        rank = int(environment[variable])
        out.define(schema.Process(number, number, None, 0, [], "app", environment, rank, variable))
        out.define(schema.Location(number, number, number, "app", 0, 10))
    empty = (schema.table_of(each, []) for each in (schema.SAMPLES, schema.TIMER_TOTALS))
    out.write_slice(schema.Slice(0, 10**9, *empty))
    out.write_status(dataclasses.replace(schema.Status(ended="the program ended"), **status))
    out.close()


def test_warnings_stay_few_with_300_nodes(folder):
    for node in range(300):
        notes = [f"It left {node + 2} processes running on n{node:03}.", "The same everywhere."]
        notes = [version1.sentence(text, f"n{node:03}") for text in notes]
        write_node(folder, f"n{node:03}", [{"R": str(node)}], "R", notes=notes, ended=None)
        with (folder / f"n{node:03}.tsr").open("ab") as file:
            file.write(b"cut")
    warnings = [note.text for note in summarize(folder).notes]
    assert len(warnings) == 4 and max(map(len, warnings)) < 200
    assert "and 297 more are damaged or cut short: 900 bytes" in warnings[0]
    assert warnings[2].endswith("(On n000; the like on 299 more nodes.)")
    assert tausample("report", folder).stderr.count("\n") == 4


def test_a_lost_node_is_named_everywhere(copy):
    (copy / "node0001.tsr").unlink()
    text = "Ranks 2-3 are missing (2 of 5). Their node's file is probably not here"
    facts = json.loads(tausample("info", copy, "--json").stdout)
    assert (facts["job_size"], facts["missing_ranks"]) == (5, "2-3")
    assert text in tausample("info", copy).stdout and text in tausample("report", copy).stderr
    printed = after_recording(summarize(copy), None)
    assert text in printed and "recorded 3 ranks, 2 hosts," in printed


@pytest.mark.parametrize(
    ("variable", "others", "size", "missing"),
    [
        ("OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE": "6", "SLURM_NTASKS": "9"}, 6, "1-2,4-5"),
        ("PMI_RANK", {"PMI_SIZE": "999999999"}, 999999999, "1-2,4-999999998"),
        ("PMI_RANK", {"PMI_SIZE": "many"}, None, "1-2"),
        ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": "5", "SLURM_NTASKS": "9"}, 5, "1-2,4"),
        ("SLURM_PROCID", {"SLURM_NTASKS": "9"}, 9, "1-2,4-8"),
        ("PMIX_RANK", {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "5"}, 5, "1-2,4"),
        ("MY_RANK", {"SLURM_NTASKS": "9"}, None, "1-2"),
    ],
)
def test_the_size_goes_with_the_rank_variable(folder, variable, others, size, missing):
    write_node(folder, "a", [others | {variable: rank} for rank in "03"], variable)
    job = summarize(folder).job
    assert (job.job_size, job.missing_ranks) == (size, missing)
    assert f"Ranks {missing} are missing" in library.load(folder).warnings[0]


def test_a_batch_script_is_no_rank_of_a_larger_job(folder):
    shell = {"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_JOB_ID": "5"}
    write_node(folder, "a", [shell], "SLURM_PROCID")
    assert not summarize(folder).notes


def test_attaching_to_one_rank_gets_a_calm_note(bpf, start):
    rank = start("cat", env=os.environ | {"PMI_RANK": "2", "PMI_SIZE": "8"})
    recorder = bpf.attach(start, rank.pid, "-o", "one")
    rank.stdin.close()
    text = recorder.communicate()[1]
    assert "note       Only rank 2 of 8 was attached to, so this leaves out ranks 0-1,3-7." in text
    assert "missing" not in text
