"""MPI libraries and Pythons that Debian lacks, from conda-forge and PyPI, for system/conda.

They are installed at their first use. TAUSAMPLE_TEST_INSTALLATIONS names a folder that keeps them
between runs.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from support.conda_forge import create_environment

_FOLDER_VARIABLE = "TAUSAMPLE_TEST_INSTALLATIONS"


def _from_pypi(place, *packages):
    options = ("--quiet", "--no-deps", "--ignore-installed", "--no-warn-script-location")
    command = [sys.executable, "-m", "pip", "install", *options, "--prefix", place, *packages]
    subprocess.run(command, check=True, umask=0o022)  # for any user to read


# A build whose name starts with "h" is a real one. The others stand for the system's own library.
_RECIPES = {
    "openmpi-5.0.11": (create_environment, "openmpi=5.0.11=h*"),
    "mpich-4.3.2": (create_environment, "mpich=4.3.2=h*"),
    "mpich-5.0.2": (create_environment, "mpich=5.0.2=h*"),
    "mvapich-4.1": (create_environment, "mvapich=4.1=h*"),
    "impi-2021.19.3": (_from_pypi, "impi-rt==2021.19.3", "impi-devel==2021.19.0"),
    "glibc-2.28": (create_environment, "sysroot_linux-64=2.28"),
}
OPEN_MPI_5, MPICH_4_3, MPICH_5, MVAPICH_4, INTEL_MPI, OLD_GLIBC = _RECIPES

# Bare interpreters, such as python-3.14t. The system has the few libraries that the tests need.
for _name in ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"):
    _build = f"cp{_name.replace('.', '')}" if _name.startswith(("3.13", "3.14")) else "cpython"
    _package = f"python={_name.removesuffix('t')}=*_{_build}"
    _RECIPES[f"python-{_name}"] = (create_environment, "--no-deps", "--no-pyc", _package)


class Mpi(NamedTuple):
    """One installed MPI library."""

    name: str
    prefix: Path

    def flags(self, library="mpi"):
        """For the `build` fixture. The libraries' own wrappers want conda's compilers."""
        lib = self.prefix / "lib"
        paths = f"-I{self.prefix / 'include'}", f"-L{lib}", f"-Wl,-rpath,{lib}"
        return *paths, "-Wl,--allow-shlib-undefined", f"-l{library}"

    @property
    def variables(self):
        """The settings that keep a job within this machine, and let ranks share a core."""
        if self.name == OPEN_MPI_5:
            settings = {"pml": "ob1", "btl": "self,sm", "mpi_yield_when_idle": "1"}
            return {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        if self.name == INTEL_MPI:
            return {"I_MPI_FABRICS": "shm", "I_MPI_HYDRA_IFACE": "lo", "I_MPI_THREAD_YIELD": "2"}
        return {"HYDRA_IFACE": "lo", "UCX_TLS": "self,posix", "FI_PROVIDER": "shm"}

    @property
    def activated(self):
        """A prefix for commands, with the library's programs on the PATH, as a module would set."""
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return ["env", f"PATH={self.prefix / 'bin'}:{os.environ['PATH']}", *settings]

    @property
    def mpirun(self):
        """The launcher for one host, to follow `activated`."""
        sharing = ["--oversubscribe", "--bind-to", "none"] if self.name == OPEN_MPI_5 else []
        return [self.prefix / "bin/mpirun", *sharing]


def pytest_configure(config):
    """Chooses the folder before xdist's workers start, so that they share it."""
    if not os.environ.get(_FOLDER_VARIABLE):
        folder = tempfile.TemporaryDirectory(prefix="tausample-installations-")
        config.add_cleanup(folder.cleanup)
        os.environ[_FOLDER_VARIABLE] = folder.name


@pytest.fixture(scope="session")
def install():
    """A function that installs one of the recipes, and returns its folder."""
    folder = Path(os.environ[_FOLDER_VARIABLE])
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)

    def install(name):
        place, (source, *packages) = folder / name, _RECIPES[name]
        with open(folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (place / "installed").exists():
                shutil.rmtree(place, ignore_errors=True)
                source(place, *packages)
                (place / "installed").touch()
        return place

    return install


@pytest.fixture(scope="session")
def mpi_library(install):
    """A function that gives the Mpi of a name, such as MPICH_5."""
    return lambda name: Mpi(name, install(name))
