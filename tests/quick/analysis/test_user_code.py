"""Which function of the user's a sample goes to, and how the summary names it."""

import pytest
from support.stack_profiles import LIBC, StackProfile, frame, timer

from tausample.analysis import code_kinds
from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.finding import Finding
from tausample.analysis.overview import overview
from tausample.catalog.groups import Group
from tausample.exporters.summary import words

APP, SYSTEM = "/home/ann/app", "/usr/lib/x86_64-linux-gnu"
SPACK = f"/home/ann/spack/opt/linux/gcc/mumps-5.5-{'a2' * 16}"
CONDA = "/home/ann/miniforge3/envs/md"
MAIN = frame("main", APP, "/src/a.c", 9)
SOLVE = frame("solve", APP, "/src/a.c", 4)
VECTOR = "/usr/bin/../lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/stl_vector.h"
PYTHON = f"{CONDA}/bin/python"
UFUNC = frame(None, f"{CONDA}/lib/site-packages/numpy/_umath.cpython-311-x86_64-linux-gnu.so")
SPINNING = frame(None, f"{SYSTEM}/openmpi/mca_btl_vader.so")


def hottest(*frames, program=APP, timers=()):
    start = frame("_start", program), frame("__libc_start_main", LIBC)
    data = StackProfile(program).thread(1).sampled(1, *start, *frames, timers=timers).measurements()
    (hot,) = overview.of_profile(data).hot_functions
    return words.hot_function(hot)


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        ([frame("dgemm_", "/home/ann/lib/libopenblas.so.0")], ", 100% of it in dgemm_"),
        ([frame("dmumps_", f"{SPACK}/lib/libdmumps.so")], ", 100% of it in dmumps_"),
        ([frame("f", f"{CONDA}/lib/libf.so"), frame("g", LIBC)], ", 100% of it in f"),
        ([frame("__memcpy_avx_unaligned_erms", LIBC)], ", 100% of it in memcpy"),
        ([frame("PMPI_Recv", f"{SYSTEM}/libmpi.so.40"), SPINNING], ", 100% of it in MPI_Recv"),
        ([frame("PMPI_Recv", APP), frame("poll_queue", APP)], ", 100% of it in MPI_Recv"),
        ([frame(None, f"{SYSTEM}/libgomp.so.1")], ", 100% of it in OpenMP's runtime"),
        ([frame("size", APP, VECTOR, 990, Group.INLINED)], ""),
        ([frame("void std::sort<int*>(int*, int*)", APP)], ", 100% of it in std::sort"),
        ([frame(None, APP)], ""),
    ],
)
def test_a_library_counts_for_the_call_that_entered_it(inner, expected):
    assert hottest(MAIN, SOLVE, *inner) == f"solve (a.c:4){expected}"


def test_the_users_own_library_and_callbacks_are_theirs():
    own = frame("kernel", "/home/ann/build/lib/libsolver.so")
    assert hottest(MAIN, own) == "kernel (libsolver.so)"
    assert hottest(MAIN, frame("qsort", LIBC), SOLVE) == "solve (a.c:4)"


@pytest.mark.parametrize(("bin", "lib"), [("/usr/bin", SYSTEM), (f"{CONDA}/bin", f"{CONDA}/lib")])
def test_an_installed_program_behind_a_thin_main_is_the_users(bin, lib):
    program, library = f"{bin}/lmp", f"{lib}/liblammps.so.0"
    stack = [frame(None, program), frame("Input::file()", library), frame("Pair::f(int)", library)]
    found = hottest(*stack, frame("model", f"{lib}/libkim.so"), program=program)
    assert found == "Pair::f (liblammps.so.0), 100% of it in model"


def test_a_stripped_program_has_addresses():
    assert hottest(frame(None, APP)) == "unnamed code at app+0x4d50"
    assert hottest(MAIN, frame(None, APP)) == "unnamed code at app+0x4d50"


def in_python(*names):
    return [frame(name, PYTHON) for name in ("PyImport_Import", "_PyEval_EvalFrameDefault", *names)]


def test_unnamed_code_is_known_by_a_caller_that_tells_something():
    stack = in_python("PyNumber_Multiply", "PyObject_CallFunctionObjArgs")
    found = hottest(*stack, UFUNC, program=PYTHON)
    assert found == "unnamed code under PyNumber_Multiply (numpy._umath+0x4d50)"
    found = hottest(*in_python("PyObject_Vectorcall"), UFUNC, program=PYTHON)
    assert found == "unnamed code at numpy._umath+0x4d50"


def test_a_finding_in_unnamed_code_has_its_callee_and_not_one_of_several_callers(monkeypatch):
    profile, sin = StackProfile(PYTHON).thread(2), frame("__sin_fma", f"{SYSTEM}/libm.so.6")
    for caller in ("PyNumber_Add", "PyNumber_Subtract"):
        profile.sampled(1, *in_python(caller), UFUNC, sin)
    loss = Finding(code="loss", seconds=1, cause=UFUNC, message="", evidence="", advice="")
    monkeypatch.setattr(diagnosis, "diagnose", lambda _: diagnosis.Diagnosis([loss], {}))
    (found,) = overview.of_profile(profile.measurements()).findings
    assert words.subject(found) == "Loss in unnamed code that calls sin (numpy._umath+0x4d50)"


def test_kernel_time_with_no_stack_is_a_row():
    profile = StackProfile().thread(4).sampled(1, MAIN)
    data = profile.sampled(3, frame("[kernel]", None, group=Group.NOTE)).measurements()
    data.rows["calls"][-1] = 0  # the perf backend estimates that time
    kernel, main = overview.of_profile(data).hot_functions
    assert (kernel.share, main.share) == (0.75, 0.25)
    assert words.hot_function(kernel).startswith("[kernel], estimated")


@pytest.mark.parametrize(
    "name",
    [
        "solve._omp_fn.3",
        "solve(double*) [clone ._omp_fn.0]",
        "solve.omp_outlined_debug__",
        ".omp_outlined..12",
        "solve.constprop.0.isra.0",
    ],
)
def test_a_regions_body_and_a_clone_read_as_their_function(name):
    assert hottest(MAIN, SOLVE, frame(name, APP, "/src/a.c", 6)) == "solve (a.c:6)"


def test_spinning_with_no_stack_is_named_by_its_timer_or_as_mpi():
    assert hottest(SPINNING) == "MPI, from an unknown caller"
    assert hottest(SPINNING, timers=[timer("MPI_Wait")]) == "MPI_Wait, from an unknown caller"
    timers = [timer("halo (x)", Group.MANUAL), timer("MPI_Wait")]
    assert hottest(SPINNING, timers=timers) == "halo (x), 100% of it in MPI_Wait"


def test_without_samples_timers_are_ranked():
    step = timer("step", Group.FUNCTION)
    profile = StackProfile().thread(4).timed(1, step).timed(2, step, timer("MPI_Recv"))
    (hot,) = overview.of_profile(profile.measurements()).hot_functions
    assert (hot.seconds, hot.share) == (3, 0.75)
    assert words.hot_function(hot) == "step, 67% of it in MPI_Recv"


def test_a_librarys_own_thread_is_named_with_the_library():
    found = hottest(frame("dgemm_kernel", f"{SYSTEM}/libopenblas.so.0"))
    assert found == "dgemm_kernel (libopenblas.so.0), from an unknown caller"


@pytest.mark.parametrize(
    ("program", "inner", "owner"),
    [
        ("/usr/bin/lmp", frame("Pair::f(int)", f"{SYSTEM}/liblammps.so.0"), "user"),
        (APP, frame("kernel", "/home/ann/build/lib/libsolver.so"), "user"),
        (APP, frame("dgemm_", "/home/ann/lib/libopenblas.so.0"), "library"),
        (APP, frame("f", f"{CONDA}/lib/libf.so"), "library"),
        (APP, frame("size", APP, VECTOR, 990, Group.INLINED), "library"),
    ],
)
def test_colours_follow_the_same_rules(program, inner, owner):
    data = StackProfile(program).thread(1).sampled(1, frame("main", program), inner).measurements()
    assert code_kinds.OWNERS[code_kinds.owners(data)[-1]] == owner
