"""What a backend is asked to measure."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

# The BPF programs for uprobe_multi and for single uprobes. The second pair also reads the
# arguments of MPI's and OpenSHMEM's calls.
_PLAIN_PROGRAMS = "ts_probe_multi", "ts_probe_single"
LIBRARY_PROGRAMS = "ts_calls_multi", "ts_calls_single"


class Counter(NamedTuple):
    """A perf event to count or to sample on, in the terms of perf_event_open(2)."""

    name: str
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    excluded: int = 0  # the attribute flags that leave out user or kernel mode
    # On a hybrid processor: the CPUs, the type and the config for each kind of core.
    by_cpu: tuple[tuple[frozenset[int], int, int], ...] = ()


@dataclass(frozen=True)
class Request:
    """Everything that is fixed when a backend opens. The daemon gets it from its client."""

    period: int | None  # in nanoseconds, or in events of `source`; None for no sampling
    source: Counter | None = None  # the counter to sample on, in place of the clock
    counters: tuple[Counter, ...] = ()
    _: KW_ONLY
    # The names of optional BPF features, from bpf/feature_list.py. The perf backend ignores them.
    features: frozenset[str] = frozenset()
    with_probes: bool = False  # load the programs for uprobes
    probes_libraries: bool = False  # with `with_probes`: those that know MPI and OpenSHMEM
    may_probe_libraries: bool = False  # allow `Uprobes.load_for_libraries` to load those later
    measures_waits: bool = False
    tracepoints: tuple[str, ...] = ()  # GROUP:NAME[:FIELD], with wildcards
    kernel_functions: tuple[str, ...] = ()  # with wildcards
    has_bcc_probe: bool = False  # a program of --bcc will send markers too
    holds_root: bool = False  # the first process is not the program until its exec
    expected_roots: int = 1  # how many processes are expected to be adopted one by one
    traces: bool = False  # send the single events of --trace
    expects_python: bool = False  # load all programs for Python frames at once, and not on need

    @property
    def probe_programs(self) -> tuple[str, str]:
        """The names of the BPF programs for uprobe_multi and for single uprobes."""
        return LIBRARY_PROGRAMS if self.probes_libraries else _PLAIN_PROGRAMS

    @property
    def may_probe(self) -> bool:
        """Whether uprobes can be attached, at once or after loading their programs."""
        return self.with_probes or self.may_probe_libraries


@dataclass(frozen=True, kw_only=True)
class Owner:
    """The user for whom the daemon records, and what the daemon's policy lets that user have."""

    pid: int  # of the user's collector
    uid: int
    gid: int
    capabilities: int
    sees_kernel_frames: bool
    tracepoints: tuple[str, ...]  # the allowed ones, with wildcards
    kernel_functions: tuple[str, ...]  # the allowed ones, with wildcards
    # Charges bytes of BPF maps to the user's quota. Raises TausampleError if they exceed it.
    reserve_memory: Callable[[int], None]
