"""A recording whose folder the program deletes is written again, whole."""

import os
import shlex
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from support import MPIRUN, TAUSAMPLE, Recording, backend_of, read_until, tausample, wait_until
from support.nodes import PLACES, RUN, finished, hosts_of_ranks

from tausample.recording import reader, schema, writer


@pytest.fixture(scope="module")
def halves(build):
    """Two programs, of which one spends its time in `before` and the other in `after`."""
    return [build("simple.c", f"-DOUTER={name}") for name in ("before", "after")]


def assert_is_whole(path, files=1):
    recording = Recording(path)
    assert recording.info["ended"] == "the program ended"
    assert all(recording.through(name).total() > 20 for name in ("before", "after"))
    assert not any(file.damaged_bytes for file in reader.read(path))
    modes = sorted(stat.S_IMODE(each.stat().st_mode) for each in (path, *path.iterdir()))
    assert modes == [0o600] * files + [0o700]


def run(profiler, halves, deletion, *options, output="out", **more):
    script = f"set -e; {halves[0]}; {deletion}; {halves[1]}"
    arguments = ("-F", 1000, "-o", output, *options, "--", "sh", "-c", script)
    return tausample("run", *arguments, prefix=profiler.prefix, **more)


def test_git_clean_loses_nothing(profiler, halves, folder):
    subprocess.run([*profiler.prefix, "git", "init", "-q", "tree"], check=True)
    result = run(profiler, halves, "git clean -fdxq; test ! -e out", cwd="tree")
    assert "out was deleted during the run, and has been written again" in result.stderr
    assert backend_of(folder / "tree/out") == profiler.backend
    assert_is_whole(folder / "tree/out")


@pytest.mark.parametrize(
    "deletion",
    [
        "rm made/out/*",
        "rm -r made; mkdir made",
        "rm -r made",
        "cp -r made copy; rm -r made; mv copy made",
    ],
    ids=["its files", "its parent, made anew", "its parent", "replaced by a copy"],
)
def test_however_it_is_deleted_it_comes_back_with_its_trace(profiler, halves, folder, deletion):
    subprocess.run([*profiler.prefix, "mkdir", "made"], check=True)
    run(profiler, halves, deletion, "--trace", output="made/out")
    assert_is_whole(folder / "made/out", files=2)
    (trace,) = Path("made/out").glob("*.tst")
    assert trace.stat().st_size == Recording("made/out").info["trace"]["bytes"]
    timeline = tausample("export", "made/out", "--format", "chrome", "-o", "-").stdout
    assert "before" in timeline and "after" in timeline


def test_the_working_directory_is_deleted_as_the_last_step(profiler, halves, folder):
    subprocess.run([*profiler.prefix, "mkdir", "work"], check=True)
    script = f"{halves[0]}; {halves[1]}; exec rm -r {folder}/work"
    result = tausample("run", "-o", "out", "sh", "-c", script, prefix=profiler.prefix, cwd="work")
    assert "tausample: recorded" in result.stderr
    assert_is_whole(folder / "work/out")


@pytest.mark.parametrize("deleted", ["out", "spool", "out spool"])
def test_a_spooled_recording_comes_back(profiler, halves, folder, deleted):
    run(profiler, halves, f"rm -r {deleted}", "--trace", "--spool", "spool")
    assert_is_whole(folder / "out", files=2)
    assert not os.listdir("spool")


def test_it_is_back_before_the_end_and_so_outlives_a_killed_collector(profiler, halves, start):
    script = f"{halves[0]}; rm -r out; echo deleted $$; read line"
    ours = start(*profiler.prefix, *TAUSAMPLE, "run", "-F", 1000, "-o", "out", "sh", "-c", script)
    program = read_until(ours.stdout, "deleted").split()[1]
    read_until(ours.stderr, "written again")
    children = Path(f"/proc/{ours.pid}/task/{ours.pid}/children").read_text().split()
    (collector,) = set(children) - {program}
    os.kill(int(collector), signal.SIGKILL)
    assert "the recording holds what it had written" in ours.communicate("\n")[1]
    assert Recording("out").through("before").total() > 20


def test_it_is_not_mixed_into_another_recording_that_has_taken_its_name(profiler, halves, start):
    script = f"{halves[0]}; rm -r out; mv other out; echo deleted; read line; {halves[1]}"
    tausample("run", "-o", "other", "true", prefix=profiler.prefix)
    others = os.listdir("other")
    ours = start(*profiler.prefix, *TAUSAMPLE, "run", "-F", 1000, "-o", "out", "sh", "-c", script)
    read_until(ours.stdout, "deleted")
    errors = ours.communicate("\n")[1]
    assert "The recording is in out-2." in errors and "report out-2" in errors
    assert os.listdir("out") == others
    assert_is_whole(Path("out-2"))


def test_with_no_way_to_its_place_it_goes_to_a_temporary_folder(profiler, halves, folder):
    subprocess.run([*profiler.prefix, "mkdir", "made", "temporary"], check=True)
    variables = os.environ | {"TMPDIR": str(folder / "temporary")}
    result = run(profiler, halves, "rm -r made; touch made", output="made/out", env=variables)
    (path,) = (folder / "temporary").glob("*.tausample")
    assert f"The recording is in {path}." in result.stderr
    assert_is_whole(path)


def test_an_attached_recording_comes_back(profiler, halves, start):
    script = f"echo ready; read line; {halves[0]}; rm -r out; {halves[1]}"
    program = start(*profiler.prefix, "sh", "-c", script)
    read_until(program.stdout, "ready")
    recorder = profiler.attach(start, program.pid, "-o", "out", "-F", 1000)
    program.communicate("\n")
    assert recorder.wait() == 0
    assert all(Recording("out").through(name).total() > 20 for name in ("before", "after"))


def test_behind_a_launcher_a_rank_deletes_it(profiler, halves, folder):
    script = f"{halves[0]}; [ $OMPI_COMM_WORLD_RANK = 0 ] && rm -r out; {halves[1]}"
    result = finished(*profiler.prefix, *MPIRUN, *TAUSAMPLE, "run", "-o", "out", "sh", "-c", script)
    assert result.stderr.count("tausample: recorded 2 ranks") == 1
    assert len(os.listdir("out")) == 1
    assert all(Recording("out").through(name).total() > 20 for name in ("before", "after"))


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_other_nodes_outlast_deletions_before_and_after(hosts, programs, folder, start, library):
    waiting = f"until [ -e {folder}/out/.job/launcher ]; do sleep 0.01; done"
    rsh = hosts.script("slow-rsh", f'{waiting}; exec {hosts.rsh} "$@"')
    job = shlex.join(map(str, [*hosts.mpirun(library, rsh), "-np", 4, programs[library]]))
    script = f"rm -r out; {job}; echo ran; read line; rm -r out"
    ours = start(*hosts.on("alpha"), *RUN, "-o", "out", "sh", "-c", script)
    read_until(ours.stdout, "ran\n")
    (betas,) = (folder / "out").glob("beta-*.tsr")
    children = Path(f"/proc/{ours.pid}/task/{ours.pid}/children").read_text().split()
    links = lambda: (fd for pid in children for fd in Path(f"/proc/{pid}/fd").iterdir())  # noqa: E731
    wait_until(lambda: str(betas) in map(os.path.realpath, links()), "beta's file is held")
    assert "recorded 4 ranks" in ours.communicate("\n")[1]
    assert hosts_of_ranks("out") == PLACES and len(os.listdir("out")) == 2


def test_a_file_that_is_deleted_through_many_merges_keeps_every_slice(folder):
    header = schema.Header("host", 0, "0", "perf", ["a.out"], None, 1000, [], [], {})
    file, count = writer.Writer(folder / "host.tsr", header), 6 * writer.KEPT_SLICES
    for number in range(count):
        if number == 10:
            file.path.unlink()
        if number == count // 2:
            assert not file.is_in_place
            file.write_again(file.path)
        samples = schema.table_of(schema.SAMPLES, [(1, 0, 0, 0, 0, 1, 1000)])
        timers = schema.table_of(schema.TIMER_TOTALS, [])
        file.write_slice(schema.Slice(number * 10**9, (number + 1) * 10**9, samples, timers))
    file.close()
    (written,) = reader.read(folder)
    assert written.whole("samples")["count"].sum() == count > len(written.slices)
