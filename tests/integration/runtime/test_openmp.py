"""OpenMP programs with known counts and call paths, under both runtimes; and threads' names."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import (
    LIBRARIES,
    PROGRAMS,
    Recording,
    TauProfile,
    is_whole,
    line_of,
    name_of,
    read_until,
    tausample,
    text_forms,
    undisturbed,
)

LIBOMP, LIBGOMP = LIBRARIES / "libomp.so.5", LIBRARIES / "libgomp.so.1"
REGION, IMPLICIT, SYNC = "OpenMP_Parallel_Region", "OpenMP_Implicit_Task", "OpenMP_Sync_Region_"
IDLE, UNKNOWN = "[OpenMP idle]", "[OpenMP callers unknown]"
OTHER_TOOL = "OMPT tool of its own"
# Of one turn of `constructs`, for its three threads.
WAITS = {
    f"{SYNC}Barrier_Implicit": 6,
    "OpenMP_Mutex_Waiting_Critical": 3,
    "OpenMP_Mutex_Waiting_Lock": 3,
    "OpenMP_Mutex_Waiting_Nest_Lock": 6,
}
CONSTRUCTS = {
    "gcc": WAITS | {f"{SYNC}Barrier": 3},
    "clang": WAITS
    | {f"{SYNC}Barrier_Explicit": 3, "OpenMP_Work_Loop": 3}
    | {"OpenMP_Work_Single_Executor": 1, "OpenMP_Work_Single_Other": 2},
}


@pytest.fixture(autouse=True)
def sleeping_workers(monkeypatch):
    """Spinning ones are slow on a busy machine."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.fixture(params=["gcc", "clang"])
def compiler(request):
    return request.param


@pytest.fixture
def regions_by(build, tau_flags):
    flags = ("-fopenmp", *tau_flags["cflags"], "-latomic")
    return lambda compiler, *more: build("regions.c", *flags, *more, compiler=compiler)


@pytest.fixture
def regions(regions_by, compiler):
    return regions_by(compiler)


def plain_output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def timers(recording):
    return recording.table[recording.table["kind"] == "timer"]


def paths_to(recording, function):
    """Threads, by the written functions between main and this one, of samples and waits."""
    found, table = {}, recording.table
    table = table[(table["function"] == function) & (table["exclusive"] > 0)]
    for node, thread in zip(table["node"], table["thread"], strict=True):
        frames = [e for e in recording.ancestry(node) if e.group in ("user", "note")]
        names = [name_of(frame) for frame in frames if "omp_" not in name_of(frame)]
        if is_whole(names):
            start = names.index("main") if "main" in names else 0
            found.setdefault(tuple(names[start:-1]), set()).add(thread)
    return {path: len(threads) for path, threads in found.items()}


def test_counts_are_exact_and_lie_under_the_openers_timers(profiler, regions, compiler):
    recording = profiler.run(regions, "constructs")
    assert recording.result.stdout == plain_output(regions, "constructs")
    region = ("outer", f"{REGION} constructs")
    task = f"{IMPLICIT} constructs"
    assert recording.calls() == {("outer",): 1, region: 50, (*region, task): 150} | {
        (*region, task, f"{name} constructs"): 50 * count
        for name, count in CONSTRUCTS[compiler].items()
    }
    rows = timers(recording)
    lines = rows.groupby("function")["line"].agg(set)
    assert lines[region[1]] == {line_of("regions.c", "the region of constructs")}
    assert lines["OpenMP_Mutex_Waiting_Lock constructs"] == {line_of("regions.c", "/* the lock")}
    by_thread = rows.pivot_table("inclusive", "number", "function", "sum").loc[1:]
    assert list(by_thread["outer"]) == list(by_thread[task]) and by_thread["outer"].all()
    assert not recording.complaints


def test_workers_lie_under_the_caller_that_opened_their_region(profiler, regions):
    recording = undisturbed(lambda: profiler.run(regions, "callers", "nested"))
    for caller in ("first", "second"):
        assert paths_to(recording, f"for_{caller}") == {("main", caller, "shared"): 3}
        assert set(recording.contexts_of(f"for_{caller}")) == {f"{IMPLICIT} shared"}
    paths = paths_to(recording, "spin")
    # The second inner team may get the first one's threads.
    assert paths.pop(("main", "nested", "solve")) >= 4 and paths == {("main", "solve"): 3}
    inner = (f"{REGION} nested", f"{IMPLICIT} nested", f"{REGION} solve")
    assert (recording.calls()[inner], recording.calls()[(*inner, f"{IMPLICIT} solve")]) == (2, 6)
    assert not recording.through("start_thread").keys() & recording.through("spin").keys()
    assert not recording.complaints


def test_each_region_has_a_row_of_its_own_but_for_taus_tools(perf, build):
    program = build("two_regions.c", "-fopenmp")
    before, after = (perf.run(program, turns) for turns in (1000, 20_000_000))
    calls = {f"{IMPLICIT} smooth": 2 * 3, f"{IMPLICIT} sweep": 2 * 5}

    def tasks(recording):
        rows = timers(recording)
        rows = rows[rows["function"].str.startswith(IMPLICIT)]
        return rows.groupby("function")["calls"].sum().to_dict()

    assert tasks(after) == calls
    flat = tausample("report", after.path, "--view", "flat").stdout
    line = line_of("two_regions.c", "the heavy region")
    assert f"{IMPLICIT} sweep [{{two_regions.c}} {{{line},0}}]" in flat
    assert f"{IMPLICIT} smooth [" in flat
    assert f"{IMPLICIT} sweep" in tausample("compare", before.path, after.path).stdout
    tausample("view", after.path, "-o", "page.html")
    page = text_forms.of_page(Path("page.html"))
    assert all(name in page for name in calls)
    main_thread = after.tau_profile()
    assert [name for name in main_thread.values if name.startswith(IMPLICIT)] == [IMPLICIT]
    assert main_thread.values[IMPLICIT][0] == 3 + 5
    assert tasks(Recording(f"{after.path.name}-tau")) == calls


def test_a_region_that_is_a_tail_call_is_named_after_its_own_function(perf, build):
    program = build("two_regions.c", "-fopenmp", compiler="clang")
    code = plain_output("objdump", "--disassemble=smooth", program)
    assert re.search(r"jmp .*<__kmpc_fork_call", code)
    rows = timers(perf.run(program, 1000))
    rows = rows[~rows["function"].str.startswith(".TAU")]
    assert {name.split()[1] for name in rows["function"]} == {"smooth", "sweep"}
    assert set(rows["line"][rows["function"] == f"{REGION} smooth"]) == {
        line_of("two_regions.c", "a tail call")
    }


def test_a_wait_for_a_lock_names_its_holder(perf, build, compiler):
    recording = perf.run(build("lock_holders.c", "-fopenmp", compiler=compiler))
    view = tausample("report", recording.path, "--view", "openmp").stdout
    for kind, function in (("critical", "in_critical"), ("lock", "in_lock")):
        line = line_of("lock_holders.c", f"the holder of the {kind}")
        place = re.escape(f"hold_{function} [{{lock_holders.c}} {{{line}}}]")
        assert re.search(rf"{kind} in wait_{function} .*\n +\S+ ms behind .* in {place}", view), (
            view
        )


def test_exports_and_views(bpf, regions_by):
    recording = bpf.run(regions_by("gcc"), "callers")
    recording.tau_profile()
    worker = TauProfile(f"{recording.path.name}-tau/profile.0.0.1")
    line = line_of("regions.c", "the shared region")
    region = f"{REGION} shared [{{{PROGRAMS / 'regions.c'}}} {{{line},0}}]"
    assert worker.groups[region] == "TAU_OPENMP"
    assert worker.values[f".TAU application => {region} => {IMPLICIT}"][0] == 6
    assert not any("[CALLSITE]" in name for name in worker.values)
    paths = [name for name in worker.values if "=> [SAMPLE] for_first" in name]
    assert paths and all("[UNWIND] first " in path for path in paths)
    tausample("export", recording.path, "--format", "folded", "-o", "folded")
    stacks = [line for line in Path("folded").read_text().splitlines() if "for_second" in line]
    assert stacks and all(";main;" in line and ";second;shared;" in line for line in stacks)
    view = tausample("report", recording.path, "--view", "callers", "--of", "for_first").stdout
    assert "] first " in view and "start_thread" not in view and "] second " not in view


def test_tasks(profiler, regions):
    recording = profiler.run(regions, "tasks")
    assert recording.result.stdout == "610\n"
    rows = timers(recording)
    tasks = rows[rows["function"].str.startswith("OpenMP_Task")]
    # fibonacci(15) makes 986 calls that recurse.
    assert tasks.groupby("line")["calls"].sum().to_dict() == {
        line_of("regions.c", f"the {name} task"): count
        for name, count in (("long", 12), ("first", 986), ("second", 986))
    }
    assert rows["calls"][rows["function"].str.startswith(f"{SYNC}Taskwait")].sum() == 986
    assert set(tasks["depth"]) == {3}
    assert {name.split()[0] for name in recording.contexts_of("spin")} == {"OpenMP_Task"}
    assert all(path[:2] == ("main", "tasks") for path in paths_to(recording, "spin"))
    assert not recording.complaints


def test_a_workers_last_barrier_ends_with_the_region(profiler, regions, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    monkeypatch.setenv("KMP_USE_YIELD", "0")  # or on busy CPUs the worker would not get to spin
    recording = profiler.run(regions, "uneven", rate=1000)
    times = timers(recording).pivot_table("inclusive", "number", "function", "sum")
    waited = times[f"{SYNC}Barrier_Implicit uneven"][1]
    assert 0.1 < waited <= times[f"{IMPLICIT} uneven"][1] <= times[f"{REGION} uneven"][0]
    worker = recording.samples[recording.samples["number"] == 1]
    contexts = Counter()
    for node, name, calls in zip(worker["node"], worker["function"], worker["calls"], strict=True):
        context = next(e.function for e in recording.ancestry(node) if e.kind == "context")
        contexts[context.split()[0], name == IDLE] += calls
    assert contexts[f"{SYNC}Barrier_Implicit", False] and contexts[".TAU", True]
    assert not any(is_idle for context, is_idle in contexts if context != ".TAU")
    report = tausample("report", recording.path, "--view", "flat").stdout
    assert "[SAMPLE] spin" in report and IDLE not in report
    assert "s of OpenMP workers between regions" in report
    assert not recording.complaints


def test_a_sleep_that_outlasts_the_region_is_idling(profiler, regions_by):
    table = profiler.run(regions_by("gcc"), "uneven").table
    worker = table[table["number"] == 1]
    barrier = worker[worker["function"] == f"{SYNC}Barrier_Implicit uneven"]
    timed, found = (barrier["inclusive"][barrier["kind"] == k].sum() for k in ("timer", "context"))
    # Sleeps of 0.2 s inside the region, and of 0.3 s or more after it.
    assert 0.1 < found < timed + 0.1
    assert worker["exclusive"][worker["function"] == IDLE].sum() > 0.2


def test_rare_constructs_give_the_same_results(bpf, regions, monkeypatch):
    monkeypatch.setenv("OMP_CANCELLATION", "true")
    recording = bpf.run(regions, "fork", "rarities", "openers")
    assert recording.result.stdout == plain_output(regions, "fork", "rarities", "openers")
    calls = recording.calls()
    # The parent and the child of the fork both do all of it.
    assert calls[(f"{REGION} constructs",)] == 2 * 101
    assert calls[f"{REGION} constructs", f"{IMPLICIT} constructs"] == 2 * 303
    assert calls[(f"{REGION} rarities",)] == 2 * 8
    assert not recording.complaints


def test_a_gcc_program_on_libomp_counts_once(bpf, regions_by):
    Path(LIBGOMP.name).symlink_to(LIBOMP)
    for setting in (f"LD_LIBRARY_PATH={Path.cwd()}", f"LD_PRELOAD={LIBOMP}"):
        environment = os.environ | dict([setting.split("=")])
        recording = bpf.run(regions_by("gcc"), "constructs", env=environment)
        counts = recording.info["timer_calls"]
        assert (counts[REGION], counts[IMPLICIT], counts["OpenMP_Work_Loop"]) == (50, 150, 150)
        assert counts["OpenMP_Mutex_Waiting_Critical"] == 150 and not recording.complaints


@pytest.mark.parametrize("flags", [("-Wl,-z,now", "-fno-plt"), ("-no-pie", "-fno-pie", "-pg")])
def test_ways_of_linking(perf, regions_by, flags):
    counts = perf.run(regions_by("gcc", *flags), "constructs").info["timer_calls"]
    assert (counts[REGION], counts[f"{SYNC}Barrier"]) == (50, 150)


def test_fortran(perf, build):
    recording = perf.run(build("regions.f90", "-fopenmp"))
    assert recording.result.stdout == "385\n"
    region = f"{REGION} grid::relax"
    assert recording.calls()[(region,)] == 7
    assert (
        recording.calls()[
            region, f"{IMPLICIT} grid::relax", "OpenMP_Mutex_Waiting_Lock grid::relax"
        ]
        == 70
    )
    rows = timers(recording)
    assert set(rows["line"][rows["function"] == region]) == {line_of("regions.f90", "the region")}


@pytest.fixture
def plugins(build, folder):
    """One with the system's libgomp, and one with a renamed copy, as a wheel has."""
    plugin = build("openmp_plugin.c", "-fopenmp", "-shared", "-fPIC", "-Wl,-z,lazy")
    name, renamed = LIBGOMP.name.encode(), b"libgomp-a.so"
    for source, copy in ((LIBGOMP, renamed.decode()), (plugin, "wheel.so")):
        Path(copy).write_bytes(source.read_bytes().replace(name, renamed))
    return plugin, folder / "wheel.so"


def test_private_plugins_with_their_own_libgomps(perf, build, plugins):
    """They are opened as Python opens its extensions."""
    pairs = [word for plugin in plugins for word in (os.RTLD_NOW, plugin)]
    recording = perf.run("env", "LD_LIBRARY_PATH=.", build("openmp_plugin.c"), *pairs)
    assert recording.result.stdout == "0 12 12\n"
    rows = timers(recording)
    regions = rows[rows["function"] == f"{REGION} team_sum"]
    assert regions.groupby("module")["calls"].sum().to_dict() == dict.fromkeys(map(str, plugins), 2)
    assert not recording.complaints


def test_lazily_bound_plugins(bpf, build, plugins):
    host, flags = build("openmp_plugin.c"), (os.RTLD_LAZY, os.RTLD_LAZY | os.RTLD_GLOBAL)
    pairs = [word for pair in zip(flags, plugins, strict=True) for word in pair]
    recording = bpf.run("env", "LD_LIBRARY_PATH=.", host, *pairs)
    assert recording.result.stdout == "0 12 12\n"
    assert recording.info["timer_calls"][REGION] == 4 and not recording.complaints


def test_a_program_without_openmp_finds_none(bpf, build):
    recording = bpf.run(build("openmp_plugin.c"))
    assert recording.result.stdout == "0\n"
    assert not recording.info["timer_calls"] and not recording.complaints


@pytest.mark.parametrize("place", ["executable", "library", "variable", "declining"])
def test_another_ompt_tool_keeps_working(perf, build, regions_by, monkeypatch, place):
    flag = f"-DTOOL={int(place != 'declining')}"
    tool = build("openmp_plugin.c", flag, "-shared", "-fPIC", compiler="clang")
    if place == "variable":
        monkeypatch.setenv("OMP_TOOL_LIBRARIES", str(tool))
    linked = {"executable": (flag, PROGRAMS / "openmp_plugin.c"), "variable": ()}
    recording = perf.run(regions_by("clang", *linked.get(place, (tool,))), "constructs")
    if place == "declining":
        assert recording.info["timer_calls"][REGION] == 50 and not recording.complaints
    else:
        assert "the tool saw 50" in recording.result.stdout and recording.warning(OTHER_TOOL)


def test_excluded_timers_leave_the_paths(bpf, regions_by):
    Path("select").write_text("BEGIN_EXCLUDE_LIST\nOpenMP_#\nEND_EXCLUDE_LIST\n")
    recording = bpf.run(regions_by("gcc"), "callers", options=("--select-file", "select"))
    assert not recording.calls()
    assert paths_to(recording, "for_first") == {("main", "first", "shared"): 3}


def test_probes_and_counters_of_workers(bpf, regions_by):
    options = ("--probe", "regions:first", "--probe", "for_first", "--metrics", "task-clock")
    recording = bpf.run(regions_by("gcc"), "callers", options=options)
    assert (
        recording.calls(metric="TIME")[
            "first", f"{REGION} shared", f"{IMPLICIT} shared", "for_first"
        ]
        == 9
    )
    rows = timers(recording)
    rows = rows[(rows["metric"] == "task-clock") & (rows["function"] == "first")]
    # Each thread burns 10 ms in each of three calls.
    assert len(rows) == 3 and (rows["inclusive"] >= 0.9 * 30e6).all()


def test_attached(profiler, regions, start):
    def record():
        program = start(*profiler.prefix, regions, "wait", "callers")
        read_until(program.stdout, "ready")
        recorder = profiler.attach(start, program.pid, "-o", program.pid, "-F", 500)
        program.communicate("\n")
        assert recorder.wait() == 0
        return Recording(str(program.pid))

    recording = undisturbed(record)
    assert paths_to(recording, "spin") == {("main", "solve"): 3}
    # Nothing in a worker's stack tells which of the two callers it works for.
    assert paths_to(recording, "for_first") == {
        ("main", "first", "shared"): 1,
        ("main", UNKNOWN, "shared"): 2,
    }


def test_threads_are_named_by_their_start_routines(profiler, build):
    recording = profiler.run(build("threads.cpp", "-fopenmp"))
    names = ["threads", "writer", "chosen", "mesh::refine", "OpenMP worker"]
    assert list(recording.profile.threads["name"]) == names
    metadata = recording.profile.metadata
    assert list(metadata["value"][metadata["name"] == "Thread Name"]) == names
    assert recording.calls()[f"{REGION} main", f"{IMPLICIT} main"] == 2
