"""The wheel in conda-forge's oldest and newest supported Python. `make test-conda` runs this."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import MPIRUN, PROGRAMS, ROOT, Recording, read_until
from support.conda_forge import create_environment
from support.daemons import Daemon

# The first test also builds the wheel and downloads the environments.
pytestmark = pytest.mark.timeout(900)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
# What each rank of programs/jobs/solver.py calls. An allgather of objects takes two calls.
CALLS = {
    **dict.fromkeys(("Sendrecv", "Irecv", "Send", "Wait", "Allreduce"), 50),
    **dict.fromkeys(("Init_thread", "Bcast", "Gather", "Allgather", "Allgatherv"), 1),
    **dict.fromkeys(("Barrier", "Finalize"), 1),
}
FIND_MISSING_NAMES = """
import pkgutil, sys
for name in sys.argv[1:]:
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        print(name)
"""


def build_wheel(folder):
    """Built from the source archive, so nothing that lies in the checkout can stand in for it."""
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True
    )
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def environments(open_folder):
    """An environment with the wheel for each version. Every user may read them."""
    places = {version: open_folder / f"python{version}" for version in (OLDEST, NEWEST)}

    def install(place):
        # A dependency with no wheel for this Python would need compilers that users do not have.
        pip = (place / "bin/pip", "install", "--quiet", "--only-binary", ":all:")
        # Compiling all of pandas and pyarrow would take longer than the rest of this.
        wanted = ("--no-compile", f"{wheel.result()}[mpi,parquet]")
        subprocess.run([*pip, *wanted], check=True, umask=0o022)

    with ThreadPoolExecutor() as workers:
        wheel, installations = workers.submit(build_wheel, open_folder / "dist"), []
        for version, place in places.items():
            create_environment(place, f"python={version}", "pip")
            installations.append(workers.submit(install, place))
        for installation in installations:
            installation.result()
    return places


@pytest.fixture(params=[OLDEST, NEWEST])
def conda(request, environments):
    """The bin folder of one environment."""
    return environments[request.param] / "bin"


@pytest.fixture
def as_user(profiler):
    """The profiler's prefix, without the capability that would open a private environment."""
    return [word for word in profiler.prefix if "-caps=" not in word]


def run(*command, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | variables
    result = subprocess.run(
        list(map(str, command)),
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert not re.search(r"Traceback|internal error|Warning\b", result.stderr), result.stderr
    return result


def test_an_mpi4py_job_runs_as_ever_and_every_call_counts(conda, profiler, as_user):
    job = [*MPIRUN, conda / "python", shutil.copy(PROGRAMS / "jobs/solver.py", ".")]
    plain = run(*as_user, *job)
    assert plain.stdout == "Open MPI [0, 1]\nheat 20.387764, as on one rank: True\n"
    profiled = run(*as_user, conda / "tausample", "run", "-o", "out", "--", *job)
    assert profiled.stdout == plain.stdout

    info = json.loads(run(*as_user, conda / "tausample", "info", "out", "--json").stdout)
    assert (info["backend"], info["ranks"]) == (profiler.backend, [0, 1])
    recording = Recording("out")
    for rank in (0, 1):
        calls = recording.calls(rank=rank)
        assert {name: calls[f"MPI_{name}",] for name in CALLS} == CALLS
    assert recording.through("<module>")
    report = run(*as_user, conda / "tausample", "report", "out", "--view", "mpi").stdout
    assert "MPI_Allreduce" in report


def test_the_main_commands_work_and_ignore_the_programs_warning_settings(
    conda, profiler, as_user, build
):
    def tausample(*arguments):
        return run(*as_user, conda / "tausample", *arguments, PYTHONWARNINGS="default").stdout

    assert f"yes {profiler.backend} backend" in tausample("check")
    # Probes give the collector threads, and a fork then warns from Python 3.12 on.
    probes = ("--probe", "outer") if profiler.backend == "bpf" else ()
    tausample("run", "-o", "out", "--trace", "--memory", *probes, "--", build("simple.c"))
    tausample("symbolize", "out")
    assert "inner" in tausample("report", "out", "--view", "tree")
    assert "inner" in tausample("compare", "out", "out")
    tausample("view", "out", "-o", "page.html")
    assert "<html" in Path("page.html").read_text()
    for name in ("tau", "folded", "csv", "parquet", "perfetto"):
        tausample("export", "out", "--format", name, "-o", name)
        assert any(path.stat().st_size for path in [*Path(name).glob("*")] or [Path(name)])


def test_a_running_process_is_reached(conda, profiler, as_user, start):
    script = "print('ready', flush=True)\nwhile True: pass"
    spinner = start(*as_user, conda / "python", "-c", script)
    read_until(spinner.stdout, "ready")
    tausample = (*as_user, conda / "tausample")
    assert "<module>" in run(*tausample, "stacks", "--pid", spinner.pid).stdout
    run(*tausample, "record", "--ebs", "--pid", spinner.pid, "--duration", 1, "-o", "out")
    assert Recording("out").through("<module>")


def test_the_daemon_gives_a_user_probes(conda, has_bpf, folder, build):
    daemon = Daemon(folder, command=[conda / "tausample"])
    try:
        options = ("-o", "out", "--probe", "outer")
        run(*daemon.user(), conda / "tausample", "run", *options, build("simple.c"))
    finally:
        daemon.stop()
    assert "bpf, through the daemon" in Recording("out").info_text
    assert Recording("out").calls()["outer",]


def standard_names_in(path):
    """The names, such as os.fork, that a source file takes from the standard library."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names, modules = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            names.add(ast.unparse(node))
    return {name for name in names | modules if name.split(".")[0] in sys.stdlib_module_names}


def test_python_has_every_standard_name_that_the_package_uses(conda):
    """A name that is missing would otherwise show only when its line runs."""
    names = set().union(*map(standard_names_in, (ROOT / "tausample").rglob("*.py")))
    assert {"os.fork", "socket.AF_UNIX", "pathlib.Path"} <= names
    missing = run(conda / "python", "-c", FIND_MISSING_NAMES, *names, "os.no_such_name").stdout
    assert missing.split() == ["os.no_such_name"]
