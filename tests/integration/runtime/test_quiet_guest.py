"""The runtime keeps out of a program's sandbox, stack, locked memory and settings."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tausample.bpf import layouts
from tausample.bpf.slots import MAX_SLOTS

MPICH = ("-I/usr/include/x86_64-linux-gnu/mpich", "-lmpich")
MOST_STACK_BYTES = 1024


@pytest.fixture(scope="module")
def sandboxed(build, tau_flags):
    return build("sandboxed.c", "-fopenmp", *tau_flags["cflags"])


def test_a_sandboxed_program_forks_and_execs_unharmed(profiler, sandboxed):
    script = f"{sandboxed} && {sandboxed} /bin/echo hi && {sandboxed} {sandboxed}"
    for options in ([], ["--memory", "--io"]):
        recording = profiler.run("sh", "-c", script, options=options)
        assert recording.result.stdout == "status 512\nhi\nstatus 512\n"


@pytest.mark.parametrize("how", ["first", "later", "unseen"])
def test_an_allow_list_does_not_kill_a_program_for_its_timers(profiler, build, how):
    recording = profiler.run(build("allow_list.c", "-fopenmp"), how)
    assert recording.result.stdout == "0 3\n"
    if how == "later":
        assert recording.info["timer_calls"]["OpenMP_Parallel_Region"] == 2
        assert recording.warning("entered a seccomp sandbox")
    else:
        assert any("OpenMP" in each and "timed" in each for each in recording.info["warnings"])


@pytest.mark.parametrize("how", ["first", "unseen"])
def test_an_allow_list_does_not_kill_a_program_for_its_io(perf, build, how):
    recording = perf.run(build("allow_list.c"), how, options=["--io"], rate=None)
    assert recording.result.stdout == "0 1\n" and recording.info["io"]["bytes_written"] == 4


def test_a_limit_on_address_space_is_left_to_the_program(perf, build):
    # It takes all but a twelfth of its limit, after a first region.
    program = build("hoarder.c", "-fopenmp")
    low, high = (perf.run("prlimit", f"--as={limit}", program) for limit in (1 << 30, 2 << 30))
    assert low.result.stdout == high.result.stdout == "got it\n"
    assert low.warning("`ulimit -v` is under 2 GB") and not high.complaints
    assert high.info["timer_calls"]["OpenMP_Parallel_Region"] == 1


def test_a_job_that_is_sandboxed_as_a_whole_is_timed(perf, build, manual):
    prefix = [*perf.prefix, build("forbid.c", "-DONLY_BPF")]
    assert perf.run(manual, "hot", 9, prefix=prefix).info["timer_calls"]["hot"] == 9


def system_calls_after_loading(trace):
    """By process, those after the loader has mapped the last library and set up the thread."""
    lines = Path(trace).read_text().splitlines()
    start = next(at for at, line in enumerate(lines) if " set_tid_address(" in line)
    calls = {}
    for found in filter(None, (re.match(r"(\d+) +(\w+)\(", line) for line in lines[start:])):
        calls.setdefault(found[1], []).append(found[2])
    # The loader protects each library's relocated data.
    return [[call for call in each if call != "mprotect"] for each in calls.values()]


def test_a_process_that_needs_nothing_makes_no_system_call_for_us(profiler):
    def traced(name):
        return ["strace", "-f", "-o", name, "perl", "-e", "fork or exit; wait"]

    subprocess.run([*profiler.prefix, *traced("plain")], check=True, stdin=subprocess.DEVNULL)
    profiler.run(*traced("profiled"))
    assert "libtausample.so" in Path("profiled").read_text()
    plain, profiled = map(system_calls_after_loading, ("plain", "profiled"))
    # The heap grows with the environment.
    plain, profiled = ([[c for c in calls if c != "brk"] for calls in p] for p in (plain, profiled))
    assert len(plain) == 2 and profiled == plain


@pytest.mark.parametrize(
    ("work", "options", "timer"),
    [
        ("timers", [], "inner"),
        ("timers", ["--memory", "--trace"], "inner"),
        ("heap", ["--memory"], None),
        ("heap", ["--memory", "--trace"], None),
        ("io", ["--io"], "saving"),
        ("openmp", [], "OpenMP_Task"),
        ("mpi", [], "MPI_Waitall"),
        ("mpi", ["--trace"], "MPI_Waitall"),
        ("mpi", ["--metrics", "page-faults,cs"], "MPI_Waitall"),
        ("timers", ["--metrics", "page-faults,cs"], "inner"),
    ],
)
def test_the_runtime_takes_at_most_1_kb_of_a_stack(perf, build, tau_flags, work, options, timer):
    # Binding a symbol lazily takes more than we do, and would hide it.
    command = ["env", "LD_BIND_NOW=1"]
    command += [
        build("stack_use.c", "-fopenmp", "-fno-builtin", *tau_flags["cflags"], *MPICH),
        work,
    ]
    plain = int(subprocess.check_output(command))
    recording = perf.run(*command, options=options, rate=None)
    assert timer in recording.info["timer_calls"] if timer else len(recording.profile.heap)
    assert 0 < int(recording.result.stdout) - plain <= MOST_STACK_BYTES


@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize("options", [[], ["--memory"]])
def test_mlockall_pins_the_programs_memory_and_not_our_room(profiler, build, when, options):
    command = [build("locked.c", "-fopenmp"), when]
    *plain, plain_kb = subprocess.check_output([*profiler.prefix, *command], text=True).split()
    recording = profiler.run(*command, options=options, rate=None)
    *profiled, kilobytes = recording.result.stdout.split()
    assert profiled == plain == ["0", "1", "1"]
    # The kernel has BPF's table of threads in memory once, and counts it for all who map it.
    shared_kb = MAX_SLOTS * layouts.SLOT.itemsize // 1024 if profiler.backend == "bpf" else 0
    assert int(kilobytes) < int(plain_kb) + shared_kb + 1536
    assert recording.info["timer_calls"]["OpenMP_Parallel_Region"] == 1


@pytest.mark.parametrize("setting", ["ASAN_OPTIONS=detect_leaks=0", "-u ASAN_OPTIONS"])
def test_a_sanitized_program_runs_whatever_its_options_are(profiler, build, setting):
    program = build("locked.c", "-fopenmp", "-fsanitize=address")
    recording = profiler.run("sh", "-c", f"env {setting} {program} late")
    assert recording.result.stdout.startswith("0 ")
    assert recording.info["timer_calls"]["OpenMP_Parallel_Region"] == 1


def test_thread_sanitizer_runs_and_keeps_its_timers(perf, build, tau_flags):
    program = build("manual.c", "-fsanitize=thread", *tau_flags["cflags"])
    # Its shadow memory does not fit every randomised layout.
    recording = perf.run("setarch", "--addr-no-randomize", program, "hot", 9)
    assert recording.info["timer_calls"]["hot"] == 9


def test_a_sanitizer_that_the_job_preloads_further_in_comes_first(perf, build):
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    script = f"LD_PRELOAD=$LD_PRELOAD:{library} ASAN_OPTIONS=detect_leaks=0 /bin/echo ran"
    assert perf.run("sh", "-c", script).result.stdout == "ran\n"


@pytest.mark.parametrize("variable", ["KOKKOS_PROFILE_LIBRARY", "KOKKOS_TOOLS_LIBS"])
def test_a_kokkos_tool_that_a_script_names_is_the_one_that_runs(profiler, build, variable):
    tool, program = build("kokkos_tools.c", "-DTOOL", "-shared", "-fPIC"), build("kokkos_tools.c")
    script = f"{variable}={tool} {program}; echo then; {program}; KOKKOS_TOOLS_LIBS= {program}"
    recording = profiler.run("sh", "-c", script)
    assert recording.result.stdout.endswith("their tool: solve\nthen\n")
    assert recording.calls() == {("solve",): 2}


def test_the_real_kokkos_takes_a_tool_from_a_script_or_an_option(perf, build):
    program = build("kokkos.cpp", "-I/usr/include/trilinos", "-ltrilinos_kokkoscore")
    tool = build("kokkos_tools.c", "-DTOOL", "-shared", "-fPIC")
    script = f"KOKKOS_PROFILE_LIBRARY={tool} {program} && {program} --kokkos-tools-library={tool}"
    plain = subprocess.check_output(["sh", "-c", script], text=True, env=os.environ)
    recording = perf.run("sh", "-c", script)
    assert recording.result.stdout == plain and plain.count("their tool: solve") == 2
    assert not recording.calls()


def test_python_starts_in_a_sandbox(perf, build):
    recording = perf.run(build("without_faccessat.c"), sys.executable, "-c", "print('alive')")
    assert recording.result.stdout == "alive\n"
