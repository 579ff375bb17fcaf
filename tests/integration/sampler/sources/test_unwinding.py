"""Hard frames, walked by BPF and by deferred unwinding, against the chains in their source."""

import math
import os
import shutil
import subprocess
from collections import Counter

import pytest
from support import (
    LIBRARIES,
    PROGRAMS,
    Recording,
    has_run,
    is_whole,
    name_of,
    read_until,
    tausample,
    undisturbed,
    without_stolen_time,
)

from tausample.recording import reader
from tausample.recording.schema import SampleFlag

START = ("_start", "__libc_start_main", "__libc_start_call_main", "main")
THREAD_START = ("clone3", "start_thread")
BASED_ON_REGISTERS = ("on_rbx", "on_rbp", "on_r12", "on_r13", "on_r14", "on_r15")
SIGNAL = ("[signal frame]", "handler")
CHAINS = {
    "registers": (*START, *BASED_ON_REGISTERS),
    "realigned": (*START, "realigned"),
    "vfork": (*START, "vforker"),
    "cold": (*START, "mostly_warm"),
    "coroutine": ("?",),
    "thread": (*THREAD_START, "thread_body"),
    "thread_execs": (*START, *BASED_ON_REGISTERS),
    "generated": (*START, "generated", "?"),
    "recurse 500": (*START, *("recurse",) * 500),
}
PAST_THE_COPY = "[stack cut: past the copied stack]"


@pytest.fixture
def frames(build):
    return build("frames.c", "-fno-builtin-abs", "-Wl,-z,lazy")


def chains_to(recording, function):
    """The callers of `function`, without inlined levels, for the samples taken in it."""
    counts = Counter()
    samples = recording.samples[recording.samples["function"] == function]
    for node, calls in zip(samples["node"], samples["calls"], strict=True):
        callers = recording.frames(node)[:-1]
        counts[tuple(name_of(frame) for frame in callers if frame.group != "inlined")] += calls
    assert counts.total() >= 20
    return counts


def share_in_bpf(recording):
    samples = recording.info["samples"]
    return 1 - samples["walked_later"] / samples["taken"]


def raw_chains(recording, function):
    """Module and address of each caller, innermost first, by whether BPF finished the walk."""
    (file,) = reader.read(recording.path)
    samples, chains = file.whole("samples"), {True: set(), False: set()}
    for stack, flags in zip(samples["stack"].tolist(), samples["flags"].tolist(), strict=True):
        path = []
        while stack:
            stack, frame = file.stacks[stack]  # noqa: PLW2901
            path.append(frame)
        if path and file.names[path[0]][0].function == function:
            places = (file.frames[frame] for frame in path[1:])
            chain = tuple(
                (file.modules[module].build_id, address if file.modules[module].build_id else 0)
                for module, address, *_ in places
            )
            chains[not flags & SampleFlag.LATE].add(chain)
    return chains


@pytest.mark.parametrize("case", CHAINS)
def test_both_walkers_give_the_expected_chain(bpf, perf, frames, case):
    in_bpf, later = bpf.run(frames, *case.split()), perf.run(frames, *case.split(), rate=1000)
    for recording in (in_bpf, later):
        assert set(chains_to(recording, "spin")) == {(*CHAINS[case], "leaf")}
    assert raw_chains(in_bpf, "spin")[True] == raw_chains(later, "spin")[False]


def test_the_cases_are_compiled_as_they_are_meant(frames):
    assert "mostly_warm.cold" in subprocess.check_output(["nm", frames], text=True)
    assert "DW_OP_deref" in subprocess.check_output(["readelf", "-wf", frames], text=True)


def test_signal_frames(bpf, perf, frames):
    in_bpf, later = bpf.run(frames, "signal"), perf.run(frames, "signal", rate=1000)
    for recording in (in_bpf, later):
        (chain,) = chains_to(recording, "spin")
        assert chain[:6] == (*START, "signalled", "raise") and chain[-3:] == (*SIGNAL, "leaf")
    assert raw_chains(in_bpf, "spin")[True] == raw_chains(later, "spin")[False]


def test_past_the_copy_the_threads_present_stack_completes_the_walk(bpf, perf, frames):
    in_bpf, later = bpf.run(frames, "huge", rate=700), perf.run(frames, "huge", rate=700)
    whole, cut = (*START, "huge", "leaf"), (PAST_THE_COPY, "huge", "leaf")
    assert chains_to(in_bpf, "spin").most_common(1)[0][0] == whole
    # A sample that is read late, or after the thread has ended, stays cut.
    assert {whole} <= set(chains_to(later, "spin")) <= {whole, cut}
    guessed = later.info["samples"]["whole_with_guessed_frames"]
    assert guessed >= chains_to(later, "spin")[whole]


def test_callers_that_take_quick_turns_are_not_confused(perf, build):
    """Such stacks are cut, or else right: a reader on the program's CPU finds it where it was."""
    recording = perf.run(build("two_callers.c"), rate=1000)
    in_a, in_b = recording.through("leaf_a"), recording.through("leaf_b")
    wrong = (in_a & recording.through("top_b")) + (in_b & recording.through("top_a"))
    assert wrong.total() < 0.2 * (in_a + in_b).total()


def test_from_another_stack_the_later_walk_is_cut_and_bpf_goes_on(bpf, perf, frames):
    case = "alternate_stack"
    in_bpf, later = bpf.run(frames, case, rate=700), perf.run(frames, case, rate=700)
    ((whole, _),) = chains_to(in_bpf, "spin").most_common(1)
    assert whole[:5] == (*START, "signalled") and has_run(whole, *SIGNAL, "leaf")
    (cut,) = chains_to(later, "spin")
    assert not is_whole(cut) and has_run(cut, *SIGNAL, "leaf") and "main" not in cut
    (shorter,) = raw_chains(later, "spin")[False]
    assert {chain[: len(shorter)] for chain in raw_chains(in_bpf, "spin")[True]} == {shorter}


def test_recursion_past_the_limit_keeps_the_innermost_frames(profiler, frames):
    recording = profiler.run(frames, "recurse", 600, rate=1000)
    cut = ("[stack cut: deeper than 512 frames]", *("recurse",) * 510, "leaf")
    assert set(chains_to(recording, "spin")) == {cut}
    assert "deeper than 512 frames" in recording.result.stderr


def test_a_broken_walk_is_never_whole(profiler, frames):
    recording = profiler.run(frames, "liar")
    assert set(chains_to(recording, "liar")) == {("[stack cut: address in no mapping]",)}
    assert recording.info["samples"]["whole"] < 0.5 * recording.info["samples"]["taken"]


@pytest.mark.parametrize(
    "function",
    ["bare_with_pointer", "bare_parked", "bare_plain", "bare_only_pointer", "bare_only_scan"],
)
def test_code_without_unwind_data_is_guessed_and_marked(profiler, frames, function):
    recording = profiler.run(frames, function, rate=1000)
    assert set(chains_to(recording, function)) == {(*START, "call_bare")}
    for node in recording.samples["node"][recording.samples["function"] == function]:
        assert [frame.function for frame in recording.frames(node) if frame.guessed] == [
            "call_bare"
        ]
    assert "with guessed frames" in recording.info_text
    callers = tausample("report", recording.path, "--view", "callers").stdout
    assert any("call_bare" in line and "(guessed)" in line for line in callers.splitlines())
    assert profiler.backend == "perf" or share_in_bpf(recording) > 0.5


def assert_whole_under(recording, *run, least=0.995):
    """Nearly all samples are whole, and those that end in the run's last name follow all of it."""
    samples, stacks = recording.info["samples"], recording.through(run[-1])
    assert stacks and all(is_whole(stack) and has_run(stack, *run) for stack in stacks), stacks
    assert samples["whole"] >= least * samples["taken"], samples


def test_a_goroutines_stack_is_whole(profiler, folder):
    variables = {"GOCACHE": str(folder.with_name("go-cache")), "GOPROXY": "off"}
    command = ["go", "build", "-o", "goroutine", PROGRAMS / "goroutine.go"]
    subprocess.run(command, env=os.environ | variables, check=True)
    stacks = profiler.run(folder / "goroutine", rate=1000).through("main.fibonacci")
    whole = sum(count for stack, count in stacks.items() if stack[0].startswith("runtime.goexit"))
    assert whole > 0.5 * stacks.total()


def test_the_vdso(profiler, frames):
    recording = profiler.run(frames, "vdso")
    inside = recording.samples[recording.samples["module"] == "[vdso]"]
    assert inside["calls"].sum() > 50
    for node in inside["node"]:
        names = tuple(map(name_of, recording.frames(node)))
        assert names[:4] == START and "clock_gettime" in names


def test_plt_stubs(profiler, frames):
    assert_whole_under(
        profiler.run(frames, "library", rate=5000), "main", "library_caller", "abs@plt"
    )


def test_lazy_binding(profiler, frames):
    recording = profiler.run("env", "LD_BIND_NOT=1", frames, "library")
    stacks = recording.through("library_caller")
    assert sum(n for stack, n in stacks.items() if "_dl_fixup" in stack) > 100
    assert all(stack[:5] == (*START, "library_caller") for stack in stacks)
    assert_whole_under(recording, "main", "library_caller")


def test_debug_frame(profiler, build):
    recording = profiler.run(build("simple.c", "-fno-asynchronous-unwind-tables"))
    assert set(chains_to(recording, "inner")) == {(*START, "outer")}
    assert not recording.table["guessed"][recording.table["function"] == "main"].any()


def test_openmp_regions(profiler, build):
    chains = chains_to(profiler.run(build("openmp.c", "-fopenmp")), "spin")
    assert set(chains) == {(*START, "region", "region._omp_fn.0")}


def test_libgfortran(profiler, build):
    recording = profiler.run(build("matrices.f90", "-fno-inline", "-finline-matmul-limit=0"))
    assert_whole_under(recording, "main", "MAIN__", "drive", "algebra::square")
    inside = recording.samples[recording.samples["module"].str.contains("libgfortran", na=False)]
    assert inside["calls"].sum() > 0.5 * recording.stacks.total() and not inside["guessed"].any()


def test_libmvec(profiler, build):
    recording = profiler.run(build("numerics.c"), "libmvec")
    assert_whole_under(recording, "main", "vector_math")
    assert recording.samples["module"].str.contains("libm.so", na=False).any()


def test_openblas_kernels(profiler, build):
    settings = ("OPENBLAS_NUM_THREADS=1", "OPENBLAS_CORETYPE=Haswell")
    recording = profiler.run("env", *settings, build("numerics.c"), "blas", rate=None)
    chains = chains_to(recording, "dgemm_kernel_HASWELL")
    whole = (*START, "blas", "dgemm_", "dgemm_nn")
    # The kernel's first copies stop at the pages of the frame that were never touched.
    assert set(chains) <= {whole, (PAST_THE_COPY,)} and chains[whole] >= 0.7 * chains.total()
    assert profiler.backend == "perf" or (set(chains) == {whole} and share_in_bpf(recording) > 0.5)


@pytest.mark.alone  # or other tests could hold the collector up for as long
def test_a_library_as_large_as_llvm_costs_no_sample(profiler, build):
    llvm = max(LIBRARIES.glob("libLLVM-*.so.1"))
    script = f"{build('shares.c')} 0.2 & {build('numerics.c')} {llvm}; wait"
    # The perf backend's rings hold about 0.1 s, which a hypervisor's stall alone can fill.
    most_stolen = 0.2 if profiler.backend == "perf" else math.inf
    recording = without_stolen_time(
        lambda: profiler.run("sh", "-c", script, rate=None), most_stolen
    )
    assert recording.info["samples"]["lost"] == 0
    assert_whole_under(recording, "main", "compiler", "LLVMContextCreate", least=0.99)
    assert_whole_under(recording, "main", "four", least=0.99)


def test_a_reused_address_never_takes_the_old_librarys_name(profiler, build):
    plugins = [
        build("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", f"-DFRAME={frame}")
        for name, frame in (("alpha", 200), ("omega", 1000))
    ]
    recording = profiler.run(build("plugins.c"), *plugins)
    assert len(set(recording.result.stdout.split())) == 1, "the address was not reused"
    for function, caller in (("alpha", "use_first"), ("omega", "use_second")):
        chains = chains_to(recording, function)
        whole = (*START, caller, "use", "plugin_run")
        assert all(chain == whole or not is_whole(chain) for chain in chains), chains
        assert chains[whole] > 0.8 * chains.total()


def test_processes_that_live_20_ms(profiler, build):
    program = build("simple.c", "-DSECONDS=0.02")
    script = f"for i in $(seq 40); do {program}; done; exec {program}"
    recording = undisturbed(lambda: profiler.run("sh", "-c", script))
    assert set(chains_to(recording, "inner")) == {(*START, "outer")}
    assert recording.samples["pid"][recording.samples["function"] == "inner"].nunique() == 41


def test_a_main_thread_that_exits_first(profiler, frames, start):
    launched = profiler.run(frames, "main_exits")
    target = start(*profiler.prefix, shutil.copy(frames, "./frames"), "main_exits")
    read_until(target.stdout, "ready")
    recorder = profiler.attach(start, target.pid, "-o", "attached")
    target.communicate("\n")
    assert recorder.wait() == 0
    for recording in (launched, Recording("attached")):
        assert set(chains_to(recording, "spin")) == {(*THREAD_START, "survivor", "leaf")}


def test_thousands_of_short_threads(profiler, frames):
    recording = profiler.run(frames, "short_threads", rate=5000)
    assert len(recording.profile.threads) == 3001
    assert set(chains_to(recording, "short_body")) == {THREAD_START}
    samples = recording.info["samples"]
    assert samples["whole"] >= 0.99 * samples["taken"]
