"""Counters as perf names them: generic ones, raw codes, and those of a PMU in sysfs."""

import re
from pathlib import Path

from tausample.backend.request import Counter
from tausample.errors import TausampleError
from tausample.linux.perf_events import TYPE_CACHE, TYPE_HARDWARE, TYPE_RAW, TYPE_SOFTWARE
from tausample.text.ranges import numbers_in

DEVICES = Path("/sys/bus/event_source/devices")
# In the order of perf_event_open(2). A thread's share of a CPU's clock is its task clock.
_SOFTWARE = (
    "cpu-clock task-clock",
    "",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
)
_HARDWARE = (
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_OPERATIONS = (
    ("loads", "load-misses"),
    ("stores", "store-misses"),
    ("prefetches", "prefetch-misses"),
)
GENERIC = {
    **{n: (TYPE_SOFTWARE, code) for code, names in enumerate(_SOFTWARE) for n in names.split()},
    **{n: (TYPE_HARDWARE, code) for code, names in enumerate(_HARDWARE) for n in names.split()},
    **{
        f"{name}-{suffix}": (TYPE_CACHE, cache | operation << 8 | is_miss << 16)
        for cache, name in enumerate(_CACHES)
        for operation, suffixes in enumerate(_OPERATIONS)
        for is_miss, suffix in enumerate(suffixes)
    },
}
_PMU_SHIFT = 32


def kinds_of_core(devices: Path) -> list[tuple[frozenset[int], int]]:
    """Returns the CPUs and PMU type of each kind of core in a hybrid processor, or nothing."""
    return [
        (frozenset(numbers_in((pmu / "cpus").read_text())), int((pmu / "type").read_text()))
        for pmu in sorted(devices.glob("cpu_*"))
        if (pmu / "cpus").exists()
    ]


def is_for_threads(pmu: Path) -> bool:
    """Returns whether a PMU can follow a thread over all CPUs.

    One with a `cpumask` counts for a whole socket, and one with `cpus` on only some cores.
    """
    return not (pmu / "cpumask").exists() and not (pmu / "cpus").exists()


def types_not_for_threads(devices: Path) -> set[int]:
    paths = devices.glob("*/type")
    return {int(path.read_text()) for path in paths if not is_for_threads(path.parent)}


def _set_bits(configs: dict[str, int], form: str, value: int) -> None:
    """Puts a value into the bits that `form` names, as in `config:0-7,32-35`."""
    field, _, bits = form.strip().partition(":")
    positions = sorted(numbers_in(bits))
    if value >> len(positions):
        raise ValueError
    for index, position in enumerate(positions):
        configs[field] |= (value >> index & 1) << position


def _of_pmu(name: str, pmu: Path, terms: str) -> Counter:
    """Returns the counter for a name like `PMU/TERMS/`."""
    cure = "`tausample events` lists the counters that work here."
    if not (pmu / "type").exists():
        raise TausampleError(f"Cannot use {name}: this machine has no PMU called {pmu.name}.", cure)
    if not is_for_threads(pmu):
        raise TausampleError(f"Cannot use {name}: it does not follow a thread over all CPUs.", cure)
    configs = dict.fromkeys(("config", "config1", "config2"), 0)
    try:
        if (pmu / "events" / terms).is_file():
            terms = (pmu / "events" / terms).read_text().strip()
        for key, _, value in (term.partition("=") for term in terms.split(",")):
            form = f"{key}:0-63" if key in configs else (pmu / "format" / key).read_text()
            _set_bits(configs, form, int(value or "1", 0))
    except (OSError, ValueError, KeyError):
        raise TausampleError(f"Cannot use {name}: {pmu.name} has no such event.", cure) from None
    return Counter(name, int((pmu / "type").read_text()), *configs.values())  # type: ignore[arg-type]


def encode(name: str, devices: Path) -> Counter | None:
    """Returns the counter for one of perf's names; None if the name has none of perf's forms."""
    if name in GENERIC:
        kind, config = GENERIC[name]
        kinds = kinds_of_core(devices) if kind != TYPE_SOFTWARE else []
        by_cpu = tuple((cpus, kind, config | pmu << _PMU_SHIFT) for cpus, pmu in kinds)
        return Counter(name, kind, config, by_cpu=by_cpu)
    if match := re.fullmatch(r"r(?:0x)?([0-9a-fA-F]{1,16})", name):
        return Counter(name, TYPE_RAW, int(match[1], 16))
    if match := re.fullmatch(r"(\w+)/([\w=,.-]+)/", name):
        return _of_pmu(name, devices / match[1], match[2])
    return None
