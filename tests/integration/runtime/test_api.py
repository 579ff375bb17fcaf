"""The ways that a program reaches the runtime: TAU's API, PerfStubs, Kokkos and Python."""

import math
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import PROGRAMS, tausample

import tausample as library
from tausample import runtime


def events_of(recording):
    """By name and the timers above it, if any: count, min, max, mean and deviation."""
    return {
        (row.name, *(each.function for each in recording.ancestry(row.node))): (
            *(row.count, row.min, row.max, row.mean),
            pytest.approx(row.deviation),
        )
        for row in recording.profile.events.itertuples()
    }


def metadata_of(recording):
    return dict(recording.profile.metadata[["name", "value"]].values)


def test_timers_phases_events_and_metadata_in_c(profiler, manual):
    recording = profiler.run(manual, "everything")
    steps = [("static phase", f"step[{step}]") for step in range(3)]
    solves = [(*step, "solve (int, double)") for step in steps]
    assert recording.calls() == dict.fromkeys(
        [("static phase",), *steps, *solves, ("void f(int) C",)], 1
    )
    root = ".TAU application"
    assert events_of(recording) == {
        ("size",): (3, 1e9, 1e9 + 2, 1e9 + 1, math.sqrt(2 / 3)),
        ("residual",): (4, -6, 4, 0, math.sqrt(14)),
        ("residual", root): (1, -6, -6, -6, 0),
        **{("residual", root, *solves[i]): (1, 2 * i, 2 * i, 2 * i, 0) for i in range(3)},
    }
    assert metadata_of(recording)["grid"] == '64 <by> 64 & "more"'
    assert sorted(recording.profile.select(under="step[1]").events["mean"]) == [2, 2, 1e9 + 1]

    report = tausample("report", recording.path, "--view", "flat").stdout
    assert re.search(r"3 +1000000000 +1000000002 +1000000001 +0.816497 size\n", report)
    assert "residual : static phase => step[2] => solve (int, double)\n" in report
    exported = recording.tau_profile()
    assert exported.events["residual"] == [4, 4, -6, 0, 56]
    assert exported.events[f"residual : {' => '.join(solves[2])}"] == [1, 4, 4, 4, 16]
    assert exported.events["residual : .TAU application"][0] == 1
    assert exported.groups["static phase"] == "TAU_DEFAULT|TAU_PHASE"
    assert exported.groups["solve (int, double)"] == "TAU_USER1"
    assert "void f(int) C [{src/f.c} {12,0}]" in exported.values
    assert exported.metadata["grid"] == '64 <by> 64 & "more"'


def test_groups_can_be_switched_off(bpf, manual):
    recording = bpf.run(manual, "groups")
    assert recording.calls() == {("io",): 3, ("io", "hot"): 1, ("hot",): 1}
    assert not recording.complaints


def test_odd_names_handles_and_values_do_no_harm(profiler, manual):
    recording = profiler.run(manual, "odd")
    assert sorted(map(len, recording.info["timer_calls"]))[-1] == 4096
    assert recording.warning("Tau_track_memory") and recording.warning("NaN")
    report = tausample("report", recording.path, "--view", "flat").stdout
    assert "\x1b" not in report + recording.result.stderr and '\\x1b[2J"quoted"\\x0a' in report
    assert len(recording.tau_profile().events) == 2


@pytest.mark.parametrize(
    "compiler, standard", [("g++", "c++98"), ("g++", "c++20"), ("clang++", "c++17")]
)
def test_cpp_scopes_end_with_their_block(perf, build, tau_flags, compiler, standard):
    flags = (f"-std={standard}", "-Wall", "-Wextra", "-Werror", *tau_flags["cflags"])
    assert perf.run(build("scoped.cpp", *flags, compiler=compiler)).calls() == {
        **{("main",): 1, ("main", "turn"): 2, ("main", "turn", "solve (int)"): 2}
    }


def test_fortran(profiler, build, tau_flags):
    program = build("timed.f90", *tau_flags["libs"])
    subprocess.run([program], check=True)
    recording = profiler.run(program)
    paths = [(f"step[{step}]", "SOLVE", "padded name") for step in (5, 6)]
    assert recording.calls() == {path[:depth]: 1 for path in paths for depth in (1, 2, 3)}
    assert events_of(recording) == {("size",): (2, 5, 6, 5.5, 0.5)}
    assert metadata_of(recording)["solver"] == "cg"


def test_perfstubs(profiler, build):
    # Without its built-in functions, the compiler leaves printf as it is.
    flags = ["-fno-builtin"] if profiler.backend == "perf" else []
    recording = profiler.run(build("stubs.c", *flags))
    assert recording.result.stdout == "the program's own line\n"
    assert recording.calls() == {("main", "step[7]", "write")[:depth]: 1 for depth in (1, 2, 3)}
    assert events_of(recording) == {("bytes",): (1, 512, 512, 512, 0)}
    assert metadata_of(recording)["engine"] == "BP5"
    assert "main [{stubs.c} {8,0}]" in recording.tau_profile().values


def test_kokkos(profiler, build):
    program = build("kokkos.cpp", "-I/usr/include/trilinos", "-ltrilinos_kokkoscore")
    recording = profiler.run(program)
    assert recording.result.stdout == "4950\n" and recording.result.stderr.startswith("tausample")
    calls = recording.calls()
    assert calls[("solve",)] == 1
    assert calls[("solve", "Kokkos::parallel_for fill")] == 3
    assert calls[("solve", "Kokkos::parallel_reduce norm")] == 3


SCRIPT = textwrap.dedent("""
    import asyncio, os, threading, tausample

    @tausample.timer
    def plain(number):
        "Its text."
        tausample.event("number", number, context=True)
        return 2 * number

    @tausample.timer("produce")
    def produce():
        yield (yield 1)

    @tausample.timer()
    async def task():
        await asyncio.sleep(0)
        return 5

    async def both():
        return await asyncio.gather(task(), task())

    with tausample.timer("outer"):
        thread = threading.Thread(target=plain, args=[10])
        thread.start(), thread.join()
        steps = produce()
        print(plain(1), plain.__doc__, next(steps), steps.send(3), asyncio.run(both()))
    try:
        with tausample.timer("fails"):
            raise KeyError
    except KeyError:
        tausample.pause()
        plain(2)
        tausample.resume()
""")


def test_python(profiler):
    Path("script.py").write_text(SCRIPT)
    alone = subprocess.check_output([sys.executable, "script.py"], text=True)
    recording = profiler.run(sys.executable, "script.py")
    assert recording.result.stdout == alone == "2 Its text. 1 3 [5, 5]\n"
    assert +recording.calls(number=0) == {
        **{("outer",): 1, ("outer", "plain"): 1, ("fails",): 1},
        **{("outer", "produce"): 2, ("outer", "task"): 4},
    }
    assert recording.calls(number=1) == {("plain",): 1}
    totals = recording.profile.events.query("node == -1")
    assert sorted(totals["mean"]) == [1, 10]
    assert not [each for each in recording.info["warnings"] if "timer" in each.lower()]


def test_python_timers_need_a_name_and_no_heavy_import():
    with pytest.raises(TypeError, match="needs a name"), library.timer():
        pass
    check = "import sys, tausample; tausample.event('x', 1); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("kind", [("-pie", "-fPIE"), ("-no-pie", "-fno-pic")])
def test_the_header_works_with_or_without_the_library(bpf, build, tau_flags, linker, kind):
    flags = (f"-fuse-ld={linker}", "-O0", *kind, *tau_flags["cflags"])
    for libs in ([], tau_flags["libs"]):
        program = build("client.c", "-DHEADER", PROGRAMS / "library.c", *flags, *libs)
        assert subprocess.check_output([program]) == b"called\n"
        if libs or linker != "mold":  # which settles an executable's weak references as null
            assert bpf.run(program, rate=None).info["timer_calls"] == {"library": 1}


def test_a_library_links_without_us(bpf, build, tau_flags):
    for way in (("-DHEADER", *tau_flags["cflags"]), tau_flags["defaults"]):
        program = build("client.c", build("library.c", "-shared", "-fPIC", "-Wl,-z,defs", *way))
        assert subprocess.check_output([program]) == b"called\n"
        assert bpf.run(program).calls() == {("library",): 1}


def test_a_static_program_links_with_the_header_alone(build, tau_flags):
    subprocess.run([build("manual.c", "-static", *tau_flags["cflags"]), "everything"], check=True)


def test_a_linked_program_needs_no_preloading(profiler, build, tau_flags):
    program = build("manual.c", *tau_flags["cflags"], *tau_flags["libs"])
    assert profiler.run(program, "hot", 3, options=["--no-preload"]).calls()[("outer", "hot")] == 3


def test_musl(bpf, build, tau_flags):
    program = build("manual.c", *tau_flags["cflags"], compiler="musl-gcc")
    assert bpf.run(program, "fork").info["timer_calls"] == {"parent": 1, "hot": 61}


def test_a_program_keeps_its_own_functions_of_our_names(bpf, build):
    rival = build("library.c", "-shared", "-fPIC", "-DRIVAL")
    recording = bpf.run(build("client.c", "-DRIVAL", "-finstrument-functions", rival))
    assert recording.result.stdout == "its own hook\na tau lepton\n" and not recording.calls()
    assert "tau_start_" in recording.warning("own libraries define")


def test_each_plug_in_keeps_its_own_definitions(bpf, build):
    plug_ins = [build("library.c", "-shared", "-fPIC", "-DRIVAL", f'-DLEPTON="{x}"') for x in "AB"]
    script = """if True:
        import _ctypes, ctypes, sys
        first, second = map(ctypes.CDLL, sys.argv[1:])
        first.decay(), second.decay(), _ctypes.dlclose(first._handle), second.decay()"""
    assert bpf.run(sys.executable, "-c", script, *plug_ins).result.stdout == "A\nB\nB\n"


def test_every_function_in_the_header_is_exported():
    header = (runtime.INCLUDE_DIRECTORY / "TAU.h").read_text()
    declared = set(re.findall(r"^TAUSAMPLE_\w+\((?:[^,(]+, )?(Tau_\w+)", header, re.MULTILINE))
    for options in (("-D", runtime.TAU_LIBRARY), (runtime.EMPTY_DEFAULTS,)):
        symbols = subprocess.check_output(["nm", "--defined-only", "-j", *options], text=True)
        assert len(declared) > 40 and declared <= set(symbols.split())
