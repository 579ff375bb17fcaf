"""The interface by which the collector attaches uprobes."""

from typing import NamedTuple, Protocol

from tausample.columns.tables import Array


class HitCosts(NamedTuple):
    """The nanoseconds that one hit of a uprobe takes, by how the kernel runs the instruction."""

    emulated: int
    stepped: int


class Uprobes(Protocol):
    """Attaches and detaches uprobes, always in one process at a time.

    A probe point says what BPF does at an instruction. A probe puts a probe point at an offset in
    a file.
    """

    has_multi: bool  # whether uprobe_multi works; False until some programs are loaded
    # How many probe points the daemon's policy allows in a file that nearly every process maps.
    most_system_sites: int | None

    def load_for_libraries(self) -> None:
        """Makes later probes use the programs that know MPI's and OpenSHMEM's calls.

        Raises OSError if those programs cannot be loaded.
        """

    def add_sites(self, sites: Array) -> Array | None:
        """Stores an array of layouts.SITE. Returns their indices, or None if they do not fit."""

    def change_site(self, index: int, site: Array) -> None:
        """Replaces one stored probe point."""

    def attach(self, pid: int, tid: int, file_fd: int, probes: Array) -> list[int]:
        """Attaches an array of layouts.PROBE to one process. Returns the refused probe points.

        The kernel finds the process's memory through the live thread `tid`. uprobe_multi takes
        only the main thread.
        """

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None:
        """Detaches some of a process's probes in one file, and keeps the others."""

    def detach(self, pid: int, file_fd: int) -> None:
        """Begins to detach all of a process's probes in one file, and does not wait for that."""

    def wait_until_detached(self) -> None:
        """Waits until the kernel has finished what `detach` began."""

    def hit_costs(self) -> HitCosts:
        """Measures what a hit costs. Raises OSError if the kernel refuses uprobes."""
