"""Real programs of many kinds, each with what it must do. test_transparency.py runs them.

A job is a function that takes the `build` fixture. Its own sources are in programs/jobs.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from support import LIBRARIES, PROGRAMS, ROOT
from support.parallel import launcher

SUM = "sum 5000050000\n"
SOLVED = r" \[0, 1\]\nheat 20\.\d+, as on one rank: True\n"
# For launchers. They check a program with access(2), to which a private checkout is closed.
OUR_PYTHON = ("env", sys.executable)
JOBS = {}


@dataclass
class Job:
    """A command, and what it must print and leave in its recording."""

    command: Sequence[object]
    prints: str  # a regular expression for all of standard output
    runs: str  # the start of the name of an executable that the recording must hold
    complains: str = ""  # a regular expression for all of standard error
    status: int = 0
    input: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    timer: str | None = None  # a call that both ranks must have a timer for
    # Removes what differs between any two runs, such as times and addresses, from both streams.
    steady: Callable[[str], str] = str
    has_steady_files: bool = True


def job(function):
    JOBS[function.__name__] = function
    return function


def source(name):
    """A copy in the test's folder, because the checkout may be closed to the ordinary user."""
    return Path(shutil.copy(PROGRAMS / "jobs" / name, ".")).resolve()


def shell(script, *arguments):
    return ["bash", "-c", script, "bash", *arguments]


def lines_with(pattern):
    return lambda text: "".join(line for line in text.splitlines(True) if re.search(pattern, line))


def without(pattern):
    return lambda text: re.sub(pattern, "", text)


# Python. The tests' own has mpi4py and NumPy from their wheels; Debian's has its own builds.


@job
def mpi4py_wheel_on_open_mpi(build):
    command = [*launcher("openmpi", 2), *OUR_PYTHON, source("solver.py")]
    return Job(command, "Open MPI" + SOLVED, runs="python", timer="MPI_Allreduce")


@job
def mpi4py_wheel_on_mpich(build):
    # The wheel knows MPICH's library by another name than Debian's.
    Path("libmpi.so.12").symlink_to(LIBRARIES / "libmpich.so.12")
    variables = {"MPI4PY_MPIABI": "mpich", "LD_LIBRARY_PATH": os.getcwd()}
    command = [*launcher("mpich", 2), *OUR_PYTHON, source("solver.py")]
    return Job(command, "MPICH" + SOLVED, "python", variables=variables, timer="MPI_Allreduce")


@job
def debians_mpi4py(build):
    command = [*launcher("openmpi", 2), "/usr/bin/python3", source("solver.py")]
    return Job(command, "Open MPI" + SOLVED, runs="python", timer="MPI_Allreduce")


@job
def h5py(build):
    return Job(["/usr/bin/python3", source("archive.py")], "4049955000 kelvin\n", runs="python")


@job
def numpy_in_a_forked_pool(build):
    return Job([sys.executable, source("pool.py"), "fork"], r"\[45, 4950, 44850\]\n", "python")


@job
def numpy_in_a_spawned_pool(build):
    return Job([sys.executable, source("pool.py"), "spawn"], r"\[45, 4950, 44850\]\n", "python")


# Compiled programs with MPI and OpenMP.


def primes(ranks):
    return f"2262 primes, {ranks} ranks, 3 threads, 10 tasks\n"


@job
def openmp_with_libgomp(build):
    return Job([build("jobs/primes.c", "-fopenmp")], primes(1), runs="primes")


@job
def openmp_with_libomp(build):
    return Job([build("jobs/primes.c", "-fopenmp", compiler="clang")], primes(1), runs="primes")


@job
def hybrid_c_on_mpich(build):
    program = build("jobs/primes.c", "-fopenmp", "-DWITH_MPI", compiler="mpicc.mpich")
    return Job([*launcher("mpich", 2), program], primes(2), "primes", timer="MPI_Allreduce")


@job
def fortran(build):
    program = build("jobs/circle.F90", "-fopenmp", compiler="gfortran")
    return Job([program], r"pi 3\.14159265\n", runs="circle")


@job
def hybrid_fortran_on_open_mpi(build):
    program = build("jobs/circle.F90", "-fopenmp", "-DWITH_MPI", compiler="mpif90.openmpi")
    command = [*launcher("openmpi", 2), program]
    return Job(command, r"pi 3\.14159265\n", runs="circle", timer="MPI_Allreduce")


@job
def lammps(build):
    options = ("-in", ROOT / "examples/melt.in", "-log", "none", "-var", "cells", 6)
    command = [*launcher("openmpi", 2), "lmp", *options, "-var", "steps", 200]
    thermodynamics = lines_with(r"^ +\d+( +-?[\d.]+){5} *$")
    prints = r" +0 +2\.5 .*\n +100 +1\.\d+ .*\n +200 +1\.\d+ .*\n"
    return Job(command, prints, runs="lmp", timer="MPI_Allreduce", steady=thermodynamics)


# Builds.


@job
def cmake_looking_for_mpi(build):
    return Job(
        [
            "cmake",
            "-S",
            source("CMakeLists.txt").parent,
            "-B",
            ".",
            "-DMPI_C_COMPILER=mpicc.openmpi",
        ],
        r"(?s).*\n-- MPI 3\.1: in libc '', MPI_Send '1', MPI_Send_c '', when run ''\n.*",
        runs="cmake",
        steady=without(r" \([\d.]+s\)"),
        has_steady_files=False,
    )


@job
def parallel_make(build):
    return Job(["make", "-s", "-j4", "-f", source("parts.mk")], "sum 21", runs="cc1")


@job
def clang_and_lld(build):
    script = 'clang -O2 -flto -fuse-ld=lld -pthread "$1" -o sums && ./sums'
    return Job(shell(script, source("sums.c")), SUM, runs="lld")


# Other ways to link, and other languages' runtimes.


@job
def static_binary(build):
    return Job([build("jobs/sums.c", "-static")], SUM, runs="sums")


@job
def musl_binary(build):
    return Job([build("jobs/sums.c", compiler="musl-gcc")], SUM, runs="sums")


@job
def cpp_that_aborts(build):
    complains = "terminate called .*domain_error'\n  what\\(\\):  odd 5\n"
    return Job([build("jobs/futures.cpp")], "4\nodd 3\n16\n", "futures", complains, status=134)


def go_program(with_libc):
    program = Path("workers").resolve()
    # The cache lies beside the tests' folders, so that only the first build compiles anything.
    variables = {"GOCACHE": str(program.parent.with_name("go-cache")), "GOPROXY": "off"}
    flags = ["-ldflags=-linkmode=external"] if with_libc else []
    command = ["go", "build", *flags, "-o", program, source("workers.go")]
    subprocess.run(command, env=os.environ | variables, check=True)
    return Job([program], "1000000 true child\n", runs="workers")


@job
def go(build):
    return go_program(with_libc=False)


@job
def go_linked_with_libc(build):
    return go_program(with_libc=True)


@job
def perl(build):
    script = r"""
        use List::Util 'sum';
        $SIG{ALRM} = sub { print "alarm\n" };
        kill ALRM => $$;
        my $child = open(my $pipe, '-|') or do { print sum(<STDIN>); exit 3 };
        print scalar(<$pipe>), "\n";
        close $pipe;
        exit $? >> 8;
    """
    command = ["perl", "-e", "$| = 1;", "-e", script]
    return Job(command, "alarm\n42\n", runs="perl", input="40\n2\n", status=3)


@job
def node(build):
    script = """
        const { Worker } = require("worker_threads");
        const work = `let sum = 0; for (let i = 0; i < 1e7; i++) sum += i % 7;
                      require("worker_threads").parentPort.postMessage(sum)`;
        new Worker(work, { eval: true }).on("message", (sum) =>
            console.log(`${sum} ${require("child_process").execSync("printf child")}`));
    """
    return Job(["node", "-e", script], "29999994 child\n", runs="node")


# Sanitizers, and tools that watch a program as we do.

# Of a report, only the summary has no addresses. The last two are a sanitizer's failures to start.
SANITIZERS_SUMMARY = lines_with("^sum |^SUMMARY|ASan runtime|FATAL")


@job
def asan(build):
    return Job([build("jobs/sums.c", "-fsanitize=address")], SUM, runs="sums")


@job
def asan_with_options_from_a_script(build):
    program = build("jobs/sums.c", "-fsanitize=address")
    return Job(shell('ASAN_OPTIONS=detect_leaks=0 "$1"', program), SUM, runs="sums")


@job
def clangs_asan_finding_an_overflow(build):
    program = build("jobs/sums.c", "-fsanitize=address", compiler="clang")
    complains = r"SUMMARY: AddressSanitizer: heap-buffer-overflow .*sums\.c.* in main\n"
    return Job([program, "overflow"], SUM, "sums", complains, status=1, steady=SANITIZERS_SUMMARY)


@job
def tsan(build):
    return Job([build("jobs/sums.c", "-fsanitize=thread")], SUM, runs="sums")


@job
def tsan_finding_a_race(build):
    def steady(text):
        """Which thread is caught, and how often, is chance."""
        summaries = re.sub(r"(data race) .*", r"\1", SANITIZERS_SUMMARY(text))
        return "".join(dict.fromkeys(summaries.splitlines(keepends=True)))

    command = [build("jobs/sums.c", "-fsanitize=thread"), "race"]
    return Job(command, SUM, "sums", "SUMMARY: ThreadSanitizer: data race\n", 66, steady=steady)


@job
def valgrind(build):
    command = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=9", build("jobs/sums.c")]
    return Job(command, SUM, runs="memcheck")


@job
def gdb(build):
    steps = ("set print thread-events off", "break show", "run", "print sum", "continue")
    options = [word for step in steps for word in ("-ex", step)]
    return Job(
        ["gdb", "-nx", "-batch", *options, build("jobs/sums.c")],
        rf"(?s).*show \(sum=5000050000\).*\$1 = 5000050000\n{SUM}.*exited normally\]\n",
        runs="sums",
        steady=without(r"process \d+"),
    )


@job
def strace(build):
    command = ["strace", "-qq", "-e", "trace=write", build("jobs/sums.c")]
    return Job(command, SUM, "sums", complains=r'write\(1, "sum 5000050000\\n", 15\) += 15\n')


# What job scripts are made of.


@job
def git(build):
    script = """
        set -e
        git() { command git -c user.name=test -c user.email=test@example.org "$@"; }
        git init -q -b main first && seq 1000 >first/numbers
        git -C first add . && git -C first commit -qm Count
        git clone -q --no-local first second && git -C second fsck
        git -C second log --format='%s %H' && wc -l <second/numbers
    """
    date = "2020-01-01T00:00:00Z"
    variables = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    prints = r"Count \w{40}\n1000\n"
    return Job(shell(script), prints, "git", variables=variables, has_steady_files=False)


@job
def tar_and_xz(build):
    script = """
        set -e -o pipefail
        mkdir in out && seq 100000 | split -l 30000 - in/part
        tar --mtime=@0 --sort=name -c in | xz -1 -T2 >in.tar.xz
        tar -C out -xf in.tar.xz && diff -r in out/in && ls out/in
    """
    return Job(shell(script), "partaa\npartab\npartac\npartad\n", runs="xz")


@job
def pipes_and_job_control(build):
    script = """
        yes | head -1; echo "${PIPESTATUS[@]}"
        sort -n | awk '{ sum += $1 } END { print sum, $1 }' | sed 's/ / up to /'
        diff <(seq 3) <(seq 3) && seq 4 | xargs -P 2 -n 1 touch
        trap 'echo trapped' USR1; kill -USR1 $$
        (exit 5) & wait $!; echo "waited $?"
        echo failing >&2; exit 7
    """
    prints = "y\n141 0\n60 up to 30\ntrapped\nwaited 5\n"
    return Job(shell(script), prints, "xargs", "failing\n", status=7, input="30\n10\n20\n")


@job
def a_shell_that_shows_what_it_inherits(build):
    script = (
        "ls /proc/self/fd; umask; ulimit -a; nice; grep -E '^(Sig[BI]|Cpus_)' /proc/self/status"
    )
    return Job(["sh", "-c", script], r"(?s)0\n1\n2\n3\n0.*nofiles.*SigBlk.*Cpus_allowed.*", "grep")
