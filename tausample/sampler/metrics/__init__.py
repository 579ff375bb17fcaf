"""--metrics and --ebs-source: from the names that users know to perf events."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tausample.bpf import layouts
from tausample.bpf.counters import EVENTS_CURE
from tausample.bpf.perf_events import TYPE_RAW, TYPE_SOFTWARE, Flag
from tausample.bpf.request import Counter
from tausample.errors import TausampleError
from tausample.sampler.metrics import libpfm, perf_names
from tausample.sampler.metrics.presets import PRESETS

_MODES = {"u": Flag.EXCLUDE_KERNEL.value, "k": Flag.EXCLUDE_USER.value}
_CPU_TIMES = ("CPU_TIME", "P_VIRTUAL_TIME")

Terms = list[tuple[int, Counter]]  # each with its weight


def _single(name: str, devices: Path) -> Counter | None:
    of_perf = perf_names.encode(name, devices)
    counter = of_perf or libpfm.encode(name)
    # One code means different things on the two kinds of core.
    if counter and counter.type == TYPE_RAW and perf_names.kinds_of_core(devices):
        raise TausampleError(
            f"Cannot use {name}: on a hybrid processor only perf's generic events mean the same "
            "on every core.",
            EVENTS_CURE,
        )
    if counter and not of_perf and counter.type in perf_names.types_not_for_threads(devices):
        raise TausampleError(
            f"Cannot use {name}: it does not follow a thread over all CPUs.", EVENTS_CURE
        )
    return counter


def _preset(name: str, devices: Path) -> Terms:
    """PAPI counts user mode only."""
    for form in PRESETS[name][1:]:
        parts = [term.rpartition("*") for term in form.split(" + ")]
        terms = [(int(n or 1), each) for n, _, event in parts if (each := _single(event, devices))]
        if len(terms) == len(parts):
            return [
                (n, each._replace(name=f"{each.name} (for {name})", excluded=_MODES["u"]))
                for n, each in terms
            ]
    raise TausampleError(
        f"Cannot use {name}: no counter of this processor is known to mean exactly that.",
        EVENTS_CURE if libpfm.library() else "Install libpfm4, which knows the native counters.",
    )


def resolve(name: str, devices: Path = perf_names.DEVICES) -> Terms:
    if name.upper() in PRESETS:
        return _preset(name.upper(), devices)
    if name.startswith("PAPI_") and not name.startswith("PAPI_NATIVE"):
        near = difflib.get_close_matches(name, PRESETS, 1, 0.9)
        cure = f"Did you mean {near[0]}?" if near else EVENTS_CURE
        raise TausampleError(
            f"Cannot use {name}: tausample has no exact form of that preset.", cure
        )
    bare, mode = re.sub(r"^PAPI_NATIVE[_:]", "", name), "u" * name.startswith("PAPI_NATIVE")
    if match := re.fullmatch(r"(.*)(?::|(?<=/))([uk])", bare):
        bare, mode = match.groups()
    if (counter := _single("cpu-clock" if bare in _CPU_TIMES else bare, devices)) is None:
        near = difflib.get_close_matches(name, [*perf_names.GENERIC, *PRESETS], 1, 0.75)
        raise TausampleError(
            f"{name} is no known counter.", f"Did you mean {near[0]}?" if near else EVENTS_CURE
        )
    return [(1, counter._replace(excluded=_MODES.get(mode, counter.excluded)))]


def default_period(source: Counter) -> int:
    """Primes, so that samples do not fall in step with a loop. They give some hundreds a second."""
    if source.type == TYPE_SOFTWARE:
        return 101
    return 10_000_019 if re.search("cycles|instructions", source.name) else 100_003


@dataclass
class Metrics:
    counters: list[Counter] = field(default_factory=list)
    sums: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # weight and counter
    source: Counter | None = None

    def add(self, name: str) -> None:
        self.sums[name] = []
        for weight, counter in resolve(name):
            events = [each._replace(name=counter.name) for each in self.counters]
            if counter not in events:
                events.append(counter)
                self.counters.append(counter)
            self.sums[name].append((weight, events.index(counter)))


def choose(names: Sequence[str], source: str | None) -> Metrics:
    """The source is counted too, so that its samples can be set against its total."""
    chosen = Metrics()
    for name in dict.fromkeys([*names, *filter(None, [source])]):
        chosen.add(name)
    if len(chosen.counters) > layouts.MAX_COUNTERS:
        raise TausampleError(
            f"These metrics take {len(chosen.counters)} counters, past the limit of "
            f"{layouts.MAX_COUNTERS}.",
            "Measure them in two runs.",
        )
    if source and len(chosen.sums[source]) > 1:
        raise TausampleError(f"Cannot sample on {source}: it is a sum of counters.", EVENTS_CURE)
    if source:
        chosen.source = chosen.counters[chosen.sums[source][0][1]]
    return chosen
