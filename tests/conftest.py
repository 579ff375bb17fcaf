"""The fixtures that all tiers share, and the lock for the tests that must run alone."""

import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from support import LIBRARIES, PROGRAMS, ROOT, Profiler, cannot_run_here, tausample

pytest_plugins = [
    "support.daemons",
    "support.golden",
    "support.mpi_installations",
    "support.nodes",
    "support.retry_report",
]
pytest.register_assert_rewrite(
    "support.messages",
    "support.one_figure",
    "support.python_frames",
    "support.python_shares",
    "support.python_start",
)
# The other files take about as long as they have tests.
FEW_BUT_LONG = ("test_packaging.py", "test_compare.py", "test_damaged_binaries.py")

held_locks = []


def is_alone(item):
    return item.get_closest_marker("alone") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures. Those that run alone go together, to be waited for once.

    Workers take the files in this order: the long ones first, so that none is left to end alone.
    """
    counts = Counter(item.path for item in items)

    def turn(item):
        is_quick = item.path.is_relative_to(ROOT / "tests/quick")
        is_long = item.path.name in FEW_BUT_LONG
        return not is_alone(item), is_quick, not is_long, -counts[item.path]

    items.sort(key=turn)
    for item in items:
        group = "alone" if is_alone(item) else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """The workers share a lock. Tests that run alone take all of it, and pass it to each other."""
    if not held_locks:
        held_locks.append(open(__file__))  # noqa: SIM115
        with open(ROOT / "Makefile") as turnstile:
            fcntl.flock(turnstile, fcntl.LOCK_EX)
            fcntl.flock(held_locks[0], fcntl.LOCK_EX if is_alone(item) else fcntl.LOCK_SH)
    try:
        return (yield)
    finally:
        if not (is_alone(item) and nextitem and is_alone(nextitem)):
            held_locks.pop().close()


@pytest.fixture(scope="session")
def open_folder():
    """pytest's own folders are closed to the other users that some tests run as."""
    folder = Path(tempfile.mkdtemp(prefix="tausample-tests-")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def folder(open_folder, monkeypatch):
    """A new working directory that any user may write to."""
    path = Path(tempfile.mkdtemp(dir=open_folder))
    path.chmod(0o777)
    monkeypatch.chdir(path)
    return path


@pytest.fixture(scope="session", autouse=True)
def environment(open_folder):
    # Two mpiruns that share a session folder can fail to make it, as the other removes it.
    (sessions := open_folder / "mpi").mkdir()
    sessions.chmod(0o1777)
    os.environ.update(OMPI_MCA_orte_tmpdir_base=str(sessions))
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(OMPI_MCA_btl="self,vader", OMPI_MCA_oob_tcp_if_include="lo")
    os.environ.update(UCX_TLS="self,sm")
    for name in ("DEBUGINFOD_URLS", "TAUSAMPLE_DEBUG", "SUDO_UID", "COLUMNS", "PROFILEDIR"):
        os.environ.pop(name, None)
    for name in [name for name in os.environ if name.startswith(("TAU_", "KOKKOS_"))]:
        del os.environ[name]


@pytest.fixture(scope="session")
def build(open_folder):
    built = {}

    def build(source, *flags, compiler=None):
        compiler = compiler or {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}[Path(source).suffix]
        key = (source, flags, compiler)
        if key not in built:
            place = open_folder / f"build{len(built)}"
            place.mkdir(exist_ok=True)
            stem = Path(source).stem
            output = place / (f"lib{stem}.so" if "-shared" in flags else stem)
            command = [compiler, "-O2", "-g", "-pthread", PROGRAMS / source, *flags, "-o", output]
            subprocess.run(command, check=True, cwd=place)
            built[key] = output
        return built[key]

    return build


@pytest.fixture(scope="session")
def tau_flags():
    """What `tausample config` prints, by option."""
    options = ("cflags", "libs", "defaults")
    return {name: shlex.split(tausample("config", f"--{name}").stdout) for name in options}


@pytest.fixture(scope="session")
def manual(build, tau_flags):
    """Timed by hand, and not linked with the runtime. See programs/manual.c."""
    return build("manual.c", *tau_flags["cflags"])


@pytest.fixture(scope="session")
def kernel_work(build, tau_flags):
    """See programs/kernel.c."""
    return build("kernel.c", *tau_flags["cflags"])


@pytest.fixture(scope="session")
def has_bpf():
    check = tausample("check", status=None).stdout
    if "yes bpf backend" not in check or "yes timers" not in check:
        cannot_run_here(f"BPF is not available:\n{check}")


@pytest.fixture
def bpf(has_bpf, folder):
    return Profiler("bpf")


@pytest.fixture
def perf(folder):
    """As an ordinary user, who gets the perf backend without asking for it."""
    return Profiler("perf")


@pytest.fixture(params=["bpf", "perf"])
def profiler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def own_libc(folder):
    """A prefix for commands. To those, and to their tausample, the copy is the system's library."""
    (folder / "lib").mkdir()
    shutil.copy(LIBRARIES / "libc.so.6", folder / "lib")
    return ["env", f"LD_LIBRARY_PATH={folder / 'lib'}"]


@pytest.fixture
def start():
    """Starts processes that end with the test."""
    started = []

    def start(*command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(list(map(str, command)), text=True, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def hybrid(has_bpf, build, open_folder):
    """Two ranks with timers, library calls and phases. See programs/phases.c."""
    program = build("phases.c", compiler="mpicc")
    path = open_folder / "hybrid"
    launcher = ("mpirun", "--oversubscribe", "-np", 2)
    probes = ("--probe", "phases:solve", "--probe", "phases:step", "--probe", "MPI_Barrier")
    tausample("run", "-o", path, "-F", 1000, *probes, "--", *launcher, program)
    return path
