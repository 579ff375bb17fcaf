"""The declaration of a planted problem, and how its program is built and started."""

import contextlib
import importlib
import os
import pkgutil
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.planted import cases

PROGRAMS = Path(__file__).resolve().parents[2] / "tests/programs/planted"
TWO_RANKS = ("mpirun.openmpi", "--oversubscribe", "-np", "2")


def usable_cpus(count: int) -> str:
    """The first CPUs that this process may use, as a list for `taskset -c`."""
    return ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))


@dataclass(frozen=True, kw_only=True)
class Setup:
    """One way to build and start a program."""

    source: str  # in PROGRAMS
    compiler: str = "gcc"
    flags: tuple[str, ...] = ("-O2", "-g")  # all of them; they follow the source
    launcher: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # A program that runs beside this one, outside the recording. It prints a line when it has
    # begun, and ends when its standard input does.
    noise: "Setup | None" = None

    def with_flags(self, *flags: str) -> "Setup":
        """The same with more flags for the compiler."""
        return replace(self, flags=(*self.flags, *flags))

    def build(self, folder: Path) -> list[str]:
        """Compiles the program into `folder` unless it is there, and returns its command.

        A Python script is only copied. Its interpreter is the end of `launcher`.
        """
        if self.source.endswith(".py"):
            folder.mkdir(parents=True, exist_ok=True)
            script = shutil.copy(PROGRAMS / self.source, folder)
            return [*self.launcher, str(script), *self.arguments]
        program = folder / Path(self.source).stem
        if not program.exists():
            folder.mkdir(parents=True, exist_ok=True)
            compile_it = [self.compiler, str(PROGRAMS / self.source), *self.flags]
            subprocess.run([*compile_it, "-o", str(program)], check=True, cwd=folder)
        return [*self.launcher, str(program), *self.arguments]

    @property
    def prefix(self) -> list[str]:
        """Sets the environment. It goes in front of the profiler, or else of the command."""
        return ["env", *(f"{name}={value}" for name, value in self.environment.items())]

    @contextlib.contextmanager
    def noise_running(self, folder: Path, as_user: Sequence[str] = ()) -> Iterator[None]:
        """Runs the noise maker meanwhile, if there is one. `as_user` is a prefix for it."""
        if self.noise is None:
            yield
            return
        command = [*as_user, *self.noise.prefix, *self.noise.build(folder)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as noise:
            assert noise.stdout
            if not noise.stdout.readline():
                raise RuntimeError(f"The noise maker did not start: {' '.join(command)}")
            yield


@dataclass(frozen=True, kw_only=True)
class Planted:
    """A program with one problem, its cure, and the finding that it must get."""

    code: str
    problem: Setup
    cured: Setup  # most often `problem.with_flags("-DCURED")`
    function: str | None  # the cause; None where the finding names no code
    # Text on the lines of the source that the finding may name. None leaves the line unchecked.
    line_mark: str | None = None
    ranks: tuple[int, ...] | None = None  # None leaves them unchecked
    options: tuple[str, ...] = ()  # of `tausample run`
    # The live test's: "perf" as an ordinary user, and "bpf" as root. The benchmark takes both.
    backends: tuple[str, ...] = ("perf",)
    # Further assertions of the live test. It is given the summary's JSON, and what the program
    # printed, which may be its own ledger.
    check: Callable[[dict[str, Any], str], None] | None = None

    def marked_lines(self) -> list[int]:
        """The numbers of the lines that hold `line_mark`."""
        lines = (PROGRAMS / self.problem.source).read_text().splitlines()
        mark = self.line_mark
        return [number for number, line in enumerate(lines, 1) if mark and mark in line]


def all_cases() -> dict[str, Planted]:
    """The declarations, by name."""
    names = sorted(module.name for module in pkgutil.iter_modules(cases.__path__))
    return {name: importlib.import_module(f"{cases.__name__}.{name}").CASE for name in names}
