"""Calls are timed however they are reached, and every symbol resolves as it does without us."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, line_of, tausample
from support.parallel import events_of, launcher, summed_up

from tausample import runtime

KOKKOS_HOOKS = """
    begin_parallel_for begin_parallel_reduce begin_parallel_scan create_profile_section
    declare_metadata end_parallel_for end_parallel_reduce end_parallel_scan finalize_library
    init_library pop_profile_region profile_event push_profile_region request_tool_settings
    start_profile_section stop_profile_section"""
PERFSTUBS_HOOKS = """
    create_counter dump_data dynamic_phase_start dynamic_phase_stop finalize free_counter_data
    free_metadata free_timer_data get_counter_data get_metadata get_timer_data initialize
    pause_measurement register_thread resume_measurement sample_counter set_metadata set_parameter
    start_string stop_current stop_string timer_create timer_start timer_stop"""
OWN_NAMES = "enter_call enter_redirected leave_call read_clocks settle tau_function"
EXPORTS = {
    "__cyg_profile_func_enter",
    "__cyg_profile_func_exit",
    "__gmon_start__",
    "__asan_default_options",
    "ompt_start_tool",
    *(f"kokkosp_{name}" for name in KOKKOS_HOOKS.split()),
    *(f"ps_tool_{name}" for name in PERFSTUBS_HOOKS.split()),
    *(f"tausample_{name}" for name in OWN_NAMES.split()),
}
SHARED = ("-shared", "-fPIC")
MPICH = ("-I/usr/include/x86_64-linux-gnu/mpich", "-lmpich")
ALL_BARRIERS = 111_111


def exports_of(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    return set(listing.split())


def run_unchanged(profiler, *command, **more):
    """Records a command that must print what it prints alone."""
    plain = subprocess.check_output([*profiler.prefix, *map(str, command)], text=True)
    recording = profiler.run(*command, **{"rate": None, **more})
    assert recording.result.stdout == plain
    return recording


@pytest.mark.parametrize("library", [runtime.LIBRARY, runtime.LIBRARY_TO_LINK])
def test_the_runtime_exports_only_names_that_are_a_tools_to_define(library):
    assert exports_of(library) == EXPORTS


def test_variables_weak_references_and_missing_functions_stay_as_they_are(profiler, build):
    constants = build("namesakes.c", "-DCONSTANTS", *SHARED)
    needs_mpi = build("namesakes.c", "-DNEEDS_MPI", *SHARED)
    # Open MPI 4.1 has no functions for large counts.
    asks = build("namesakes.c", "-DASKS_FOR_LARGE_COUNTS", *SHARED, compiler="mpicc.openmpi")
    recording = run_unchanged(profiler, build("namesakes.c", constants), needs_mpi, asks, needs_mpi)
    assert recording.result.stdout == "15.75\ndoes not load\ngave 0\ndoes not load\n"
    assert recording.calls() == {("MPI_Initialized",): 1}


def test_a_lazy_call_of_a_missing_function_still_fails(perf, build):
    script = "import ctypes, os, sys; ctypes.CDLL('libmpich.so.12'); import _ctypes; "
    script += "ctypes.CDLL(None, handle=_ctypes.dlopen(sys.argv[1], os.RTLD_LAZY)).enter()"
    command = [sys.executable, "-c", script, build("namesakes.c", "-DNEEDS_MPI", *SHARED)]
    plain = subprocess.run(command, capture_output=True, text=True)
    assert plain.returncode == 127 and "undefined symbol: MPI_Init" in plain.stderr
    assert plain.stderr in perf.run(*command, status=127).result.stderr


def check_all_are_counted(recording):
    assert recording.calls() == {
        ("MPI_Init",): 1,
        ("MPI_Barrier",): ALL_BARRIERS,
        ("MPI_Bcast",): 1,
        ("MPI_Finalize",): 1,
    }
    sizes = recording.profile.events.query("node < 0").set_index("name")["max"]
    assert sizes["Message size for broadcast"] == 40
    assert not recording.complaints


@pytest.mark.parametrize(
    ("flags", "opening"),
    [
        ("-Wl,-z,lazy", os.RTLD_LAZY),
        ("-Wl,-z,now", os.RTLD_NOW | os.RTLD_DEEPBIND),
        ("-fno-plt", os.RTLD_LAZY | os.RTLD_DEEPBIND),
        ("-fno-pic -no-pie", os.RTLD_NOW | os.RTLD_GLOBAL),
        ("-fuse-ld=mold", os.RTLD_LAZY),
        ("-fuse-ld=lld", os.RTLD_LAZY),
        ("-fuse-ld=gold", os.RTLD_LAZY),
        ("-pg", os.RTLD_LAZY),
    ],
)
def test_mpi_is_counted_however_it_is_reached(perf, build, flags, opening):
    linker = [flags] if flags.startswith(("-fuse", "-Wl", "-fno-plt")) else []
    plug_in = build("reaching.c", "-DPLUG_IN", *SHARED, *linker, *MPICH)
    program = build("reaching.c", *flags.split(), *MPICH)
    check_all_are_counted(run_unchanged(perf, program, plug_in, opening))


def test_a_plug_in_without_start_files_is_counted(profiler, build):
    plug_in = build("reaching.c", "-DPLUG_IN", *SHARED, "-nostartfiles", *MPICH)
    recording = run_unchanged(profiler, build("reaching.c", *MPICH), plug_in, os.RTLD_LAZY)
    assert recording.result.stdout.startswith("/libmpich.so.12\n1 1 1\n0: shmem_init\n")
    check_all_are_counted(recording)


def test_a_plug_in_with_its_own_init_is_counted_and_dlmopen_is_named(perf, build):
    plug_in = build("registering.c", "-DPLUG_IN", *SHARED, "-Wl,-init,sign_up", *MPICH)
    recording = perf.run(build("registering.c", "-rdynamic", *MPICH), plug_in, "libm.so.6")
    assert recording.calls()["MPI_Barrier",] == 100 and recording.warning("with dlmopen")


def test_a_tool_that_stands_in_for_dlsym_is_not_called_without_end(perf, build):
    tool = build("reaching.c", "-DLOOKUP_TOOL", *SHARED, *MPICH)
    plug_in = build("reaching.c", "-DPLUG_IN", *SHARED, "-nostartfiles", *MPICH)
    command = [build("reaching.c", tool, *MPICH), plug_in, os.RTLD_LAZY]
    check_all_are_counted(run_unchanged(perf, *command))


@pytest.mark.parametrize("is_preloaded", [True, False])
def test_another_pmpi_tool_sees_its_calls_and_each_counts_once(perf, build, is_preloaded):
    tool = build("reaching.c", "-DTOOL", *SHARED, *MPICH)
    plug_in = build("reaching.c", "-DPLUG_IN", *SHARED, *MPICH)
    if is_preloaded:
        front = ["sh", "-c", f'LD_PRELOAD={tool}:$LD_PRELOAD exec "$@"', "-"]
        command = [*front, build("reaching.c", *MPICH)]
    else:
        command = [build("reaching.c", tool, *MPICH)]
    recording = run_unchanged(perf, *command, plug_in, os.RTLD_LAZY)
    # Those by the library's own handle pass the tool by.
    assert f"the tool saw {ALL_BARRIERS - 10_000}\n" in recording.result.stdout
    check_all_are_counted(recording)


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_each_version_of_a_symbol_reaches_its_own_function(perf, build, open_folder, binding):
    (script := open_folder / "versions.map").write_text("OLD {}; NEW {} OLD;")
    library = build("symbol_versions.c", "-DLIBRARY", *SHARED, f"-Wl,--version-script={script}")
    recording = run_unchanged(perf, build("symbol_versions.c", library, f"-Wl,-z,{binding}"))
    assert recording.result.stdout == "2 1 1\n" * 2
    assert recording.calls() == {("MPI_Comm_size",): 6}


def test_threads_open_and_close_libraries_at_once_and_a_child_is_not_stuck(perf, build):
    plug_ins = [build("loading_at_once.c", f"-DPLUG_IN={n}", "-O0", *SHARED) for n in (1, 2, 3)]
    recording = run_unchanged(perf, build("loading_at_once.c"), *plug_ins, timeout=300)
    assert recording.result.stdout == "600 1200 1800 0\n"
    assert recording.calls() == {("MPI_Barrier",): 1800}


def test_mpi_by_ctypes_has_its_calls_and_sizes(profiler):
    script = """if True:
        from ctypes import CDLL, RTLD_GLOBAL, addressof, byref, c_int, c_void_p
        mpi = CDLL("libmpi.so.40", RTLD_GLOBAL)
        handles = (c_int.in_dll(mpi, f"ompi_mpi_{n}") for n in ("int", "op_sum", "comm_world"))
        handles, total = [c_void_p(addressof(each)) for each in handles], c_int()
        mpi.MPI_Init(None, None)
        for _ in range(50):
            mpi.MPI_Allreduce(byref(c_int(1)), byref(total), 1, *handles)
        raise SystemExit(mpi.MPI_Finalize() or total.value != 2)"""
    recording = profiler.run(*launcher("openmpi", 2), sys.executable, "-c", script, rate=None)
    for rank in (0, 1):
        assert recording.calls(rank=rank)["MPI_Allreduce",] == 50
        assert events_of(recording, rank)["Message size for all-reduce"] == summed_up([4] * 50)


def test_blocks_that_pass_the_programs_malloc_by_are_no_leaks(profiler, build):
    source = "heap_by_side_doors.c"
    plug_in = build(source, "-DPLUG_IN", *SHARED)
    recording = profiler.run(build(source), plug_in, options=["--memory", "--no-ebs"], rate=None)
    heap = recording.profile.heap
    heap = heap[heap["file"] == str(PROGRAMS / source)].groupby(["kind", "line"])["bytes"].sum()
    assert heap["allocate", line_of(source, "freed elsewhere")] == 4000
    assert heap["leak"].to_dict() == {line_of(source, "in the plug-in"): 777}


def test_generated_wrappers_define_nothing_and_time_calls_by_handle(perf, build):
    tausample("wrap", PROGRAMS / "shapes.h")
    (wrappers,) = Path("shapes.wrap").glob("*.so")
    assert exports_of(wrappers) == {"tausample_wrappers"}
    script = """if True:
        import ctypes, sys
        print(hasattr(ctypes.CDLL(None), "nothing"))
        for _ in range(3):
            ctypes.CDLL(sys.argv[1]).nothing()"""
    library = build("shapes.c", "-w", "-DLIBRARY", *SHARED)
    options = ["--wrappers", "shapes.wrap"]
    recording = run_unchanged(perf, sys.executable, "-c", script, library, options=options)
    assert recording.result.stdout == "False\n" and recording.calls() == {("nothing",): 3}


@pytest.mark.parametrize("options", [[], ["--no-preload"]])
def test_a_program_that_needs_only_libtausample_finds_taus_functions(perf, build, options):
    """So it is linked if its `--libs` came from when libtausample.so had those functions itself."""
    naming = ["-shared", "-Wl,-soname,libtausample.so", "-o", "libtausample.so"]
    subprocess.run(["gcc", runtime.EMPTY_DEFAULTS, *naming], check=True)
    linking = ["-L.", "-ltausample", f"-Wl,-rpath,{runtime.FOLDER}", "-o", "earlier"]
    subprocess.run(["gfortran", "-g", PROGRAMS / "timed.f90", *linking], check=True)
    os.unlink("libtausample.so")
    present = build("timed.f90", *tausample("config", "--libs").stdout.split())
    expected = perf.run(present).calls()
    assert expected and run_unchanged(perf, "./earlier", options=options).calls() == expected
