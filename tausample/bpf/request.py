"""What a backend is asked to measure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Counter(NamedTuple):
    """A perf event. On a hybrid processor each kind of core can have its own type and config."""

    name: str
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    excluded: int = 0  # the attribute flags that leave out user or kernel mode
    by_cpu: tuple[tuple[frozenset[int], int, int], ...] = ()


@dataclass(frozen=True)
class Request:
    period: int | None  # nanoseconds, or events of `source`; None for no sampling
    source: Counter | None = None
    counters: tuple[Counter, ...] = ()
    with_probes: bool = False
    probes_libraries: bool = False  # MPI and OpenSHMEM; it goes with `with_probes`
    measures_waits: bool = False
    tracks_heap: bool = False
    times_kernel: bool = False
    tracks_io: bool = False
    tracepoints: tuple[str, ...] = ()  # GROUP:NAME[:FIELD], with wildcards
    kernel_functions: tuple[str, ...] = ()  # with wildcards
    has_site_probe: bool = False
    holds_root: bool = False  # the root process is not the program until its exec
    traces: bool = False

    @property
    def probe_programs(self) -> tuple[str, str]:
        """For uprobe_multi, and for single uprobes."""
        kind = "calls" if self.probes_libraries else "probe"
        return f"ts_{kind}_multi", f"ts_{kind}_single"

    @property
    def has_timers(self) -> bool:
        return self.with_probes or self.times_kernel or bool(self.tracepoints)


@dataclass(frozen=True)
class Owner:
    """Whom the daemon records for, and what the site lets them have."""

    pid: int
    uid: int
    gid: int
    capabilities: int
    sees_kernel_frames: bool
    tracepoints: tuple[str, ...]  # with wildcards
    kernel_functions: tuple[str, ...]
    reserve_memory: Callable[[int], None]  # raises TausampleError if there is not that much
