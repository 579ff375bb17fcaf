"""--memory and allocation classes, against what the programs are written to do."""

import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import MPIRUN, PROGRAMS, line_of, tausample

MEMORY = ["--memory", "--no-ebs"]
SOURCE = PROGRAMS / "heap.c"


@pytest.fixture(scope="session")
def build_heap(build, tau_flags):
    return lambda *flags, **more: build(
        "heap.c", "-fno-builtin", "-w", *tau_flags["cflags"], *flags, **more
    )


@pytest.fixture(scope="session")
def heap(build_heap):
    return build_heap()


def run(profiler, *command, options=(), **more):
    return profiler.run(*command, options=[*MEMORY, *options], rate=None, **more)


def by_line(recording, kind, source="heap.c"):
    """Calls and bytes, by the comment on their line."""
    table, lines = recording.profile.heap, (PROGRAMS / source).read_text().splitlines()
    table = table[(table["kind"] == kind) & (table["file"] == str(PROGRAMS / source))]
    return {
        mark[1]: (rows["count"].sum(), rows["bytes"].sum())
        for line, rows in table.groupby("line")
        if (mark := re.search(r"(?:/\*|//|!) (.*?)(?: \*/)?$", lines[line - 1]))
    }


def total(recording, kind):
    table = recording.profile.heap
    return table["bytes"][table["kind"] == kind].sum()


def paths(recording, kind="leak"):
    """Bytes by the functions from main inwards, or from where the path is cut."""
    table, found = recording.profile.heap, Counter()
    for row in table[table["kind"] == kind].itertuples():
        names = [function for function, _, _ in row.path]
        found[tuple(names[names.index("main") if "main" in names else 0 :])] += row.bytes
    return found


def view(recording, *options):
    """With single spaces."""
    printed = tausample("report", recording.path, "--view", "memory", *options).stdout
    return [" ".join(line.split()) for line in printed.splitlines()]


def test_every_function_of_the_family_comes_out_to_the_byte(profiler, heap):
    recording = run(profiler, heap, "family")
    lost = {
        "by calloc": (1, 77),
        "by aligned_alloc": (1, 128),
        "by memalign": (1, 33),
        "by valloc": (1, 44),
        "of nothing": (1, 0),
        "by posix_memalign": (1, 55),
        "by strdup": (1, 8),
        "by reallocarray": (1, 66),
        "lose": (2, 3000),
    }
    moved = {"by malloc": (3, 60), "to be moved": (1, 100), "moves": (1, 1 << 20)}
    assert by_line(recording, "allocate") == lost | moved
    freed = {"by free": (3, 60), "moves": (1, 100), "empties": (1, 1 << 20)}
    assert by_line(recording, "free") == freed
    assert by_line(recording, "leak") == lost and total(recording, "leak") == 3411
    assert total(recording, "kept") == 4096  # the buffer of stdout
    assert recording.result.stdout == "done\n" and not recording.complaints

    lines = view(recording)
    first = lines.index(f"2,000 1 lose [{{heap.c}} {{{line_of('heap.c', '/* lose */')}}}]")
    assert lines[first - 3] == "Leaks: 3,411 bytes in 10 blocks"
    assert lines[first + 1 : first + 3] == [
        f"from family [{{heap.c}} {{{line_of('heap.c', 'second loss')}}}]",
        f"from main [{{heap.c}} {{{line_of('heap.c', 'calls family')}}}]",
    ]


def test_the_peak_and_the_heap_at_timers_reach_every_output(profiler, heap):
    recording = run(profiler, heap, "peak")
    held = {"base": (1, 1024), "grows": (1, 3 * 4096), "spikes": (1, 204_800)}
    assert by_line(recording, "peak") == held
    events = recording.tau_profile().events  # count, max, min, mean

    def at(mark):
        return f"<file={SOURCE}, line={line_of('heap.c', mark)}>"

    expected = {
        "Heap Memory Used (KB)": [12, 213, 0],
        f"Heap Allocate {at('spikes')}": [2, 204_800, 102_400],
        f"Heap Allocate {at('spikes')} : grow => spike": [2, 204_800, 102_400],
        f"Heap Free {at('spikes')} : grow => spike": [2, 204_800, 102_400],
        f"MEMORY LEAK! Heap Allocate {at('/* lose */')} : shrink": [1, 512, 512],
        "Heap Memory Used (KB) at Entry": [5, 13, 1],
        "Heap Memory Used (KB) at Entry : grow": [2, 5, 1],
        "Heap Memory Used (KB) at Exit : grow": [2, 13, 5],
        "Increase in Heap Memory (KB) : grow": [2, 8, 4],
        "Decrease in Heap Memory (KB) : shrink": [1, 12.5, 12.5],
    }
    assert {name: events[name][:3] for name in expected} == expected
    # As in TAU, the plain names are totals.
    for name in ("Heap Allocate", "Heap Free", "MEMORY LEAK! Heap Allocate"):
        lines = [row for key, row in events.items() if re.fullmatch(f"{name} <[^>]*>", key)]
        assert events[name][0] == sum(row[0] for row in lines) > 0
    assert events["Heap Allocate"][1] == 204_800
    assert events["MEMORY LEAK! Heap Allocate"][:3] == [1, 512, 512]
    assert 100 < events["Memory Footprint (VmRSS) (KB) : shrink"][1] < 100_000
    table = recording.profile.events
    spikes = table[(table["name"] == f"Heap Allocate {at('spikes')}") & (table["node"] == -1)]
    assert spikes[["count", "mean", "deviation"]].to_numpy().tolist() == [[2, 153_600, 51_200]]
    lines = view(recording)
    assert any(re.fullmatch(r"218,112 \S+ heap \(\d+\), under grow => spike", x) for x in lines)
    assert "319,488 307,200 218,112 3,072 9,216 grow" in lines and "under shrink" in lines


def test_an_excluded_timer_has_no_readings(perf, heap):
    Path("select").write_text("BEGIN_EXCLUDE_LIST\nspike\nEND_EXCLUDE_LIST\n")
    events = run(perf, heap, "peak", options=["--select-file", "select"]).tau_profile().events
    assert events["Heap Memory Used (KB) at Entry : grow"][:3] == [2, 5, 1]


def test_a_probed_function_is_the_context_of_its_allocations(bpf, heap):
    recording = run(bpf, heap, "family", options=["--probe", "heap:lose"])
    assert any(re.fullmatch(r"3,000 0 ([\d,]+ ){3}lose", line) for line in view(recording))
    events = recording.tau_profile().events
    assert events["Increase in Heap Memory (KB)"][:3] == [2, 2000 / 1024, 1000 / 1024]
    at_entry, at_exit = (events[f"Heap Memory Used (KB) at {edge}"] for edge in ("Entry", "Exit"))
    assert at_exit[1] - at_entry[2] == 3000 / 1024


@pytest.mark.parametrize("flags", [("-O2",), ("-O0",), ("-fsanitize=address",)])
def test_new_is_charged_to_the_programs_line(perf, build, flags):
    settings = {"ASAN_OPTIONS": "detect_leaks=0"}
    recording = run(perf, build("heap.cpp", *flags), env=os.environ | settings)
    lost = {"new aligned": (1, 192), "string": (2, 32 + 100)}
    kept = {"new array": (1, 100), "vector": (1, 8000), "map": (100, 100 * 40)}
    assert by_line(recording, "allocate", "heap.cpp") == lost | kept
    assert by_line(recording, "free", "heap.cpp")["delete array"] == (1, 100)
    assert by_line(recording, "leak", "heap.cpp") == lost and total(recording, "leak") == 324
    assert recording.result.stdout == "caught\n" and not recording.complaints


def test_fortran_allocates_on_each_rank(perf, build):
    recording = run(perf, *MPIRUN, build("heap.f90"))
    expected = {"allocates": (6, 2 * 4800), "loses": (2, 2 * 1000)}
    assert by_line(recording, "allocate", "heap.f90") == expected
    assert by_line(recording, "free", "heap.f90") == {"deallocates": (6, 2 * 4800)}
    table = recording.profile.heap.join(recording.profile.threads, on="thread")
    assert dict(table[table["kind"] == "leak"].groupby("rank")["bytes"].sum()) == {0: 1000, 1: 1000}


def test_blocks_are_followed_from_thread_to_thread(perf, heap):
    recording, sizes = run(perf, heap, "threads"), [1 + index % 64 for index in range(200_000)]
    lost = sizes[::1000]
    assert by_line(recording, "allocate")["produced"] == (len(sizes), sum(sizes))
    assert by_line(recording, "free")["consumed"] == (len(sizes) - 200, sum(sizes) - sum(lost))
    assert by_line(recording, "leak") == {"produced": (200, sum(lost))}
    assert total(recording, "leak") == sum(lost)  # the C library keeps what it made for threads
    table = recording.profile.events
    leaks = table[table["name"].str.startswith("MEMORY LEAK!") & (table["node"] == -1)]
    # One row is for the line, and one for the total.
    assert leaks[["min", "max"]].to_numpy().tolist() == [[min(lost), max(lost)]] * 2


def test_each_process_answers_for_its_own_blocks(profiler, heap):
    """The children exit, are killed, and call exec."""
    recording = run(profiler, heap, "fork")
    table = recording.profile.heap.join(recording.profile.threads, on="thread")
    table = table[table["kind"].isin(["leak", "in use"])]
    found = table[["rank", "kind", "bytes"]].to_numpy().tolist()
    assert found == [[0, "leak", 1], [1, "leak", 20], [2, "in use", 21], [3, "leak", 300]]
    assert "Still in use in processes that did not call exit: 21 bytes in 1 block" in view(
        recording
    )


def test_paths_pass_signals_recursion_and_odd_frames(perf, heap):
    recording = run(perf, heap, "frames")
    found = paths(recording)
    assert found.pop(("main", "branch", "branch", "lose")) == 8 << 13
    assert found.pop(("main", "branch", "branch", "branch", "lose")) == 8 << 13
    ours = {"main", "through_rbx", "realigned", "without_rules", "with_wrong_rules", "on_signal"}
    assert {tuple(name for name in path if name in ours) for path in found} == {
        ("main", "through_rbx", "realigned", "on_signal"),
        ("without_rules", "on_signal"),
        ("with_wrong_rules", "on_signal"),
    }
    assert "paths): 2." in recording.warning("cut short")


def test_libraries_that_take_turns_at_one_address_keep_their_names(perf, heap, build):
    plugins = [
        build("heap_plugin.c", "-shared", "-fPIC", f"-DNAME={name}", f"-DSIZE={size}")
        for name, size in (("one", 1000), ("two", 3000))
    ]
    recording = run(perf, heap, "plugins", *plugins)
    assert paths(recording) == {
        ("main", "plugins", "allocate", "one"): 3000,
        ("main", "plugins", "allocate", "two"): 9000,
    }


def test_what_the_c_library_keeps_is_no_leak(perf, heap):
    recording = run(perf, heap, "library", input="a line\n")
    assert by_line(recording, "leak") == {"hands over": (1, 4)} and total(recording, "leak") == 4
    assert by_line(recording, "kept").keys() == {"reads", "locale", "time zone", "environment"}


def test_a_pause_makes_no_false_leak(perf, heap):
    recording = run(perf, heap, "pauses")
    assert total(recording, "leak") == 40_000 and total(recording, "peak") == 43_200
    assert total(recording, "allocate") == 40_010


def test_classes_nest_and_have_live_bytes(perf, heap):
    recording = perf.run(heap, "classes", rate=None, options=["--no-ebs"])
    events = {name: values[:2] for name, values in recording.tau_profile().events.items()}
    assert {name: each for name, each in events.items() if not name.startswith("live")} == {
        "alloc a": [1, 35],
        "alloc b": [1, 25],
        "alloc b <= a": [1, 25],
        "alloc c": [1, 100],
        "alloc c <= a <= b": [1, 100],
        "free a": [1, 30],
        "free b": [1, 20],
        "free b <= a": [1, 20],
        "alloc mesh::Cell": [3, 48],
        "free mesh::Cell": [1, 48],
        "alloc odd\\x1b[2J": [1, 1],
    }
    rows = {"35 1 30 1 5 35 a", "144 3 48 1 96 144 mesh::Cell", "25 1 20 1 - - b <= a"}
    assert rows | {"1 1 0 0 1 1 odd\\x1b[2J"} <= set(view(recording))
    assert recording.warning("never begun")


def test_taus_settings_choose_classes_and_track_the_heap(perf, heap):
    settings = {"TAU_MEM_CLASSES": "a:mesh::Cell", "TAU_MEM_CONTEXT": "1", "TAU_TRACK_HEAP": "1"}
    events = perf.run(heap, "classes", env=os.environ | settings).tau_profile().events
    assert {"alloc b <= a : build", "alloc mesh::Cell : .TAU application"} <= events.keys()
    assert "Heap Memory Used (KB) at Entry : build" in events
    assert not [name for name in events if "odd" in name]


def test_without_the_option_malloc_is_left_alone(perf, heap):
    script = "import ctypes as c; print(c.cast(c.CDLL(None).malloc, c.c_void_p).value % 4096)"
    command = ["sh", "-c", f"{heap} peak >/dev/null; {sys.executable} -c '{script}'"]
    recording = perf.run(*command)
    assert recording.result.stdout == subprocess.check_output(command, text=True)
    assert "run --memory" in recording.warning("Tau_track_memory_here")
    assert view(recording)[-1] == "No allocations were recorded. Use `tausample run --memory`."


def test_mlockall_would_not_fill_the_room_for_blocks(perf):
    """It fills every mapping that can be accessed."""
    maps = run(perf, "cat", "/proc/self/maps").result.stdout
    spans = re.findall(r"(\w+)-(\w+) rw.*tausample-timers", maps)
    assert 0 < sum(int(end, 16) - int(start, 16) for start, end in spans) < 400 << 20


def test_it_refuses_where_it_cannot_preload(folder, heap, start):
    message = tausample("run", "--memory", "--no-preload", heap, "family", status=125)
    assert "Leave out --no-preload" in message.stderr and not message.stdout
    message = tausample("record", "--memory", "--pid", start("cat").pid, status=2)
    assert "tausample run --memory" in message.stderr and not list(folder.iterdir())
    settings = os.environ | {"TAU_TRACK_MEMORY_LEAKS": "1"}
    message = tausample("run", "--no-preload", heap, "lose", env=settings)
    assert "The heap is not tracked" in message.stderr


def test_another_allocator_is_passed_through_or_named(perf, build, build_heap, heap):
    shared = build("bump.c", "-shared", "-fPIC", "-fno-builtin")
    own, static = build_heap(PROGRAMS / "bump.c"), build("zero.c", "-static")
    os.symlink(build_heap(compiler="musl-gcc"), "musl")
    preloading = f"LD_PRELOAD=$LD_PRELOAD:{shared}"
    commands = [f"{preloading} {heap} lose", f"{preloading} {build('heap.cpp', '-O2')}"]
    commands += ["./musl lose", f"{own} lose", str(static), "env -u LD_PRELOAD true"]
    recording = run(perf, "sh", "-c", "; ".join(commands))
    assert by_line(recording, "leak") == {"lose": (2, 600)}
    assert recording.warning("has a malloc of its own") and recording.warning(
        "zero, which is static"
    )
    assert recording.warning("true, which was started without")
    assert recording.warning("libbump.so serves them without malloc")


def test_a_sanitizer_finds_what_it_finds_alone(perf, build_heap, build):
    program = build_heap("-fsanitize=address")
    plugin = build("heap_plugin.c", "-shared", "-fPIC", "-DNAME=one", "-DSIZE=1000")
    command = [program, "plugins", plugin, plugin]
    alone = subprocess.run(command, capture_output=True, text=True)
    recording = run(perf, *command, status=alone.returncode)
    summary = "SUMMARY: AddressSanitizer: 6000 byte(s) leaked in 6 allocation(s)."
    assert summary in alone.stderr and summary in recording.result.stderr
    assert total(recording, "leak") == 6000


def test_the_allocators_own_samples_stay_under_its_caller(profiler, heap):
    recording = profiler.run(heap, "churn", options=["--memory"])
    callees = Counter()
    for node, calls in zip(recording.samples["node"], recording.samples["calls"], strict=True):
        for caller, callee in itertools.pairwise(recording.frames(node)):
            if caller.function == "main":
                callees[
                    callee.function if callee.group == "note" else Path(callee.module).name
                ] += calls
    assert callees["libc.so.6"] and callees["[probe overhead]"]
    assert not recording.samples["module"].str.contains("libtausample").any()


def test_blocks_past_the_table_are_counted(perf, heap):
    recording = run(perf, "prlimit", f"--as={2 << 30}", heap, "hoard", 1_000_000)
    lost = int(re.search(r"full: ([\d,]+)", recording.warning("Heap blocks"))[1].replace(",", ""))
    assert by_line(recording, "allocate") == {"lose": (1_000_000, 1_000_000)}
    assert lost + total(recording, "leak") == 1_000_000


def test_the_summary_lists_no_event_without_values(profiler, build):
    summary = run(profiler, build("simple.c")).result.stderr
    assert "tausample report" in summary and ": 0 values" not in summary
