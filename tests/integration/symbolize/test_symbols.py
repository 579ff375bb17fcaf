"""Names and lines from binaries as compilers, linkers and packagers really make them."""

import functools
import http.server
import lzma
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from support import (
    PROGRAMS,
    Recording,
    cannot_run_here,
    is_whole,
    line_of,
    name_of,
    read_until,
    tausample,
)

from tausample.symbolize.elf import demangle

WITH_LINES = [
    ("main", line_of("simple.c", "/* calls outer")),
    ("outer", line_of("simple.c", "/* calls inner")),
    ("inner", line_of("simple.c", "/* burning")),
]
TOOLCHAINS = {
    "bfd": ("gcc", "-fuse-ld=bfd"),
    "gold": ("gcc", "-fuse-ld=gold"),
    "lld": ("gcc", "-fuse-ld=lld"),
    "mold": ("gcc", "-fuse-ld=mold"),
    "not PIE": ("gcc", "-no-pie", "-fno-pie"),
    "lld, not PIE": ("clang", "-fuse-ld=lld", "-no-pie"),
    "static": ("gcc", "-static"),
    "static PIE": ("gcc", "-static-pie"),
    "musl": ("musl-gcc",),
    "static musl": ("musl-gcc", "-static"),
    "clang": ("clang",),
    "DWARF 4": ("gcc", "-gdwarf-4"),
    "clang, DWARF 4": ("clang", "-gdwarf-4"),
    "zlib": ("gcc", "-gz=zlib"),
    "zstd": ("gcc", "-Wl,--compress-debug-sections=zstd"),
    "split DWARF": ("gcc", "-gsplit-dwarf"),
    "split DWARF 4": ("gcc", "-gsplit-dwarf", "-gdwarf-4"),
    "link-time optimised": ("gcc", "-flto"),
}


def run(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


def hottest(recording):
    by_node = recording.samples.groupby("node")["calls"].sum()
    return recording.frames(by_node.idxmax())


def assert_has_lines(recording):
    frames = hottest(recording)
    assert [(frame.function, frame.line) for frame in frames[-3:]] == WITH_LINES
    assert frames[-1].group == "inlined" and frames[-1].file.endswith("programs/simple.c")
    assert is_whole([name_of(frames[0])])


@pytest.fixture
def program(build, folder):
    return Path(shutil.copy(build("simple.c"), folder / "simple"))


def split_off_debug_file(program, place):
    place = Path(place)
    place.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", program, place)
    run("strip", program)
    return place


def build_id(program):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", program))[1]


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_toolchains(bpf, build, toolchain):
    compiler, *flags = TOOLCHAINS[toolchain]
    recording = bpf.run(build("simple.c", *flags, compiler=compiler))
    assert_has_lines(recording)
    assert not recording.complaints


def test_a_missing_dwo_file_is_named(bpf, folder):
    run("gcc", "-O2", "-g", "-gsplit-dwarf", "-c", PROGRAMS / "simple.c")
    run("gcc", "simple.o")
    os.unlink("simple.dwo")
    recording = bpf.run("./a.out")
    assert "simple.dwo is missing" in recording.result.stderr
    assert hottest(recording)[-1].function == "outer"


def test_musl_threads_have_a_root(bpf, build):
    stacks = bpf.run(build("frames.c", "-DNO_UCONTEXT", compiler="musl-gcc"), "thread").through(
        "spin"
    )
    assert stacks and all(is_whole(stack) and "thread_body" in stack for stack in stacks)


def test_dwz(bpf, program):
    shutil.copy(program, "twin")
    run("dwz", "-m", Path("shared.debug").resolve(), program, "twin")
    assert ".gnu_debugaltlink" in run("readelf", "-SW", program)
    assert_has_lines(bpf.run(program))


@pytest.mark.parametrize("place", ["simple.debug", ".debug/simple.debug"])
@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_debug_link(bpf, build, place, flags):
    program = Path(shutil.copy(build("simple.c", *flags), "simple")).resolve()
    run("objcopy", f"--add-gnu-debuglink={split_off_debug_file(program, place)}", program)
    assert_has_lines(bpf.run(program))
    run("objcopy", "--only-keep-debug", build("simple.c", "-DOUTER=other", *flags), place)
    assert name_of(hottest(bpf.run(program))[-1]) == "?"


def test_debug_file_by_build_id(bpf, build):
    """Debian's libc6-dbg is found that way."""
    frames = hottest(bpf.run(build("simple.c")))
    assert frames[2].function == "__libc_start_call_main" and frames[2].line > 0


def test_gnu_debugdata(bpf, program):
    symbols = split_off_debug_file(program, "mini")
    run("strip", "--strip-debug", symbols)
    Path("mini.xz").write_bytes(lzma.compress(symbols.read_bytes()))
    symbols.unlink()
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", program)
    assert [frame.function for frame in hottest(bpf.run(program))[-2:]] == ["main", "outer"]


def test_debuginfod_is_asked_only_when_named(bpf, program):
    split_off_debug_file(program, f"served/buildid/{build_id(program)}/debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="served")
    cache = {"DEBUGINFOD_CACHE_PATH": os.path.abspath("cache"), "no_proxy": "127.0.0.1"}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert name_of(hottest(bpf.run(program, env=os.environ | cache))[-1]) == "?"
        named = cache | {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}"}
        assert_has_lines(bpf.run(program, env=os.environ | named))
        server.shutdown()


def test_stripped_functions_are_one_row_each_and_never_a_neighbour(bpf, build):
    program = shutil.copy(build("shares.c", "-Wl,--export-dynamic-symbol=one"), "./shares")
    start = {
        name: int(address, 16) for address, name in re.findall(r"(\w+) T (\w+)", run("nm", program))
    }
    run("strip", program)
    recording = bpf.run(program, 0.05)
    rows = re.findall(r"\[SAMPLE\] (.*)", tausample("report", recording.path, "-n", 3).stdout)
    assert rows == [
        *(f"UNRESOLVED shares+{start[name]:#x}" for name in ("four", "two")),
        "one [{shares} {0}]",
    ]
    tausample("export", recording.path, "--format", "tau", "-o", "out")
    assert (
        f'"[SAMPLE] UNRESOLVED {os.path.abspath(program)} ADDR {start["two"]:#x}"'
        in Path("out/profile.0.0.0").read_text()
    )


def test_a_file_without_a_section_table_still_unwinds(bpf, program):
    run("llvm-objcopy", "--strip-sections", program)
    frames = hottest(bpf.run(program))
    assert frames[1].function == "__libc_start_main" and not any(frame.guessed for frame in frames)


def test_symbolize_improves_a_recording_without_risking_it(bpf, build, program):
    identity = build_id(program)
    split_off_debug_file(program, f"good/.build-id/{identity[:2]}/{identity[2:]}.debug")
    Path("other").mkdir()
    shutil.copy(build("simple.c", "-DOUTER=other"), "other/simple")
    path = bpf.run(program).path
    (file,) = path.iterdir()
    before = file.read_bytes()
    program.unlink()

    assert "not on this machine" in tausample("symbolize", path, "--debug-dir", "other").stderr
    assert file.read_bytes() == before
    tausample("symbolize", path, "--debug-dir", "good")
    shutil.rmtree("good")
    assert_has_lines(Recording(path))
    assert file.read_bytes().startswith(before) and list(path.iterdir()) == [file]
    shutil.copy("other/simple", program)
    assert "a mismatch" in tausample("symbolize", path).stderr
    assert_has_lines(Recording(path))


@pytest.mark.parametrize("moment", ["during", "after"])
def test_a_rebuilt_binary_keeps_its_old_names(profiler, build, program, start, moment):
    def rebuild():
        program.unlink()
        shutil.copy(build("simple.c", "-DOUTER=other"), program)

    target = start(*profiler.prefix, program, "wait")
    read_until(target.stdout, "ready")
    if moment == "during":
        rebuild()
    recorder = profiler.attach(start, target.pid, "-o", "out")
    target.communicate("\n")
    assert recorder.wait() == 0
    rebuild()
    assert_has_lines(Recording("out"))


def test_a_library_overwritten_in_place_never_gets_the_new_names(bpf, build):
    old, new = (
        build("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", "-DFRAME=200")
        for name in ("alpha", "omega")
    )
    library = os.path.abspath(shutil.copy(old, "libplugin.so"))
    recording = bpf.run(
        "sh", "-c", f"{build('plugins.c')} {library} {library}; cat {new} > {library}"
    )
    assert not recording.through("omega") and recording.through("use_first").total() > 100
    # Addresses are named after the program has ended, when the old contents are gone.
    assert not recording.through("alpha") and "overwritten" in recording.result.stderr


@pytest.mark.parametrize(
    "entering", [["chroot", "root"], ["unshare", "--pid", "--fork", "--mount", "--root=root"]]
)
def test_a_container_resolves_from_its_own_files(bpf, build, folder, entering):
    """The same path holds another program outside, and the debug file is only inside."""
    if os.geteuid():
        cannot_run_here("needs root")
    inside = Path(f"root{folder}/simple")
    inside.parent.mkdir(parents=True)
    shutil.copy(build("simple.c", "-static"), inside)
    identity = build_id(inside)
    split_off_debug_file(
        inside, f"root/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
    )
    shutil.copy(build("simple.c", "-static", "-DOUTER=other"), folder / "simple")
    assert_has_lines(bpf.run(*entering, folder / "simple"))


def test_the_collector_works_inside_a_pid_namespace(profiler, build):
    if os.geteuid():
        cannot_run_here("needs root")
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", *profiler.prefix]
    probes = ("--probe", "outer") if profiler.backend == "bpf" else ()
    recording = profiler.run(
        "sh", "-c", f"{build('simple.c')}; true", prefix=prefix, options=probes
    )
    assert_has_lines(recording)
    assert recording.profile.threads["pid"].max() < 100
    assert recording.calls().total() == len(probes) // 2


def test_generated_code_is_named_from_the_perf_map(profiler):
    script = """
        function hotLoop(n) { let x = 0; while (n--) x = (x * 31 + n) | 0; return x; }
        function driver() { let y = 0; while (process.cpuUsage().user < 1e6) y += hotLoop(3e6); }
        console.log(process.pid); driver();"""
    node = shutil.copy(shutil.which("node"), "./node")
    recording = profiler.run(
        node, "--perf-basic-prof", "--no-turbo-inlining", "-e", script, rate=500
    )
    os.unlink(f"/tmp/perf-{recording.result.stdout.strip()}.map")
    hot = {stack: count for stack, count in recording.stacks.items() if "hotLoop" in stack[-1]}
    assert sum(hot.values()) > 0.5 * recording.stacks.total()
    whole = [n for stack, n in hot.items() if "__libc_start_main" in stack]
    assert sum(whole) > 0.9 * sum(hot.values())


@pytest.mark.parametrize(
    "symbol, source, readable",
    [
        ("_ZN2ns1fEi.cold", None, "ns::f(int)"),
        ("_Z1fv._omp_fn.0", None, "f()._omp_fn.0"),
        ("solve.constprop.0.isra.0", None, "solve"),
        ("_Zbroken", None, "_Zbroken"),
        ("__mesh_MOD_refine", None, "mesh::refine"),
        ("mesh_mp_refine_", None, "mesh::refine"),
        ("_QMmeshPrefine", None, "mesh::refine"),
        ("refine_", "a.F90", "refine"),
        ("dgemm_", "a.c", "dgemm_"),
    ],
)
def test_readable_names(symbol, source, readable):
    assert demangle.readable(symbol, source) == readable
