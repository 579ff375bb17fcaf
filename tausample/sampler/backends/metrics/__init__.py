"""--metrics and --ebs-source: from the names that users know to perf events."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tausample.backend import records
from tausample.backend.request import Counter
from tausample.errors import TausampleError
from tausample.linux import distribution
from tausample.linux.counters import EVENTS_CURE, is_of_kernel
from tausample.linux.perf_events import TYPE_RAW, TYPE_SOFTWARE, Flag
from tausample.sampler.backends.metrics import libpfm, perf_names, presets
from tausample.sampler.backends.metrics.presets import processors

_MODES = {"u": Flag.EXCLUDE_KERNEL.value, "k": Flag.EXCLUDE_USER.value}
_CPU_TIMES = ("CPU_TIME", "P_VIRTUAL_TIME")

Terms = list[tuple[int, Counter]]  # each with its weight


def _single(name: str, devices: Path) -> Counter | None:
    """Returns the counter for perf's or libpfm4's name of one event; None if it is unknown."""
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
    """Returns the terms of a PAPI preset. As in PAPI, they count user mode only."""
    processor = processors.present()
    for form in presets.forms(name, processor):
        found = [(n, _single(each, devices) if isinstance(each, str) else each) for n, each in form]
        terms = [(n, each) for n, each in found if each]
        if len(terms) == len(form):
            return [
                (n, each._replace(name=f"{each.name} (for {name})", excluded=_MODES["u"]))
                for n, each in terms
            ]
    lacks_libpfm = processor not in presets.TABLES and not libpfm.library()
    install = (
        f"Install {distribution.current().package('libpfm')}, which knows the native counters."
    )
    raise TausampleError(
        f"Cannot use {name}: no counter of this processor is known to mean that.",
        install if lacks_libpfm else EVENTS_CURE,
    )


def resolve(name: str, devices: Path = perf_names.DEVICES) -> Terms:
    """Returns the weighted counters whose sum a metric is. Raises TausampleError if none is."""
    if name.upper() in presets.MEANINGS:
        return _preset(name.upper(), devices)
    if name.startswith("PAPI_") and not name.startswith("PAPI_NATIVE"):
        near = difflib.get_close_matches(name, presets.MEANINGS, 1, 0.9)
        cure = f"Did you mean {near[0]}?" if near else EVENTS_CURE
        raise TausampleError(
            f"Cannot use {name}: tausample has no exact form of that preset.", cure
        )
    bare = re.sub(r"^PAPI_NATIVE[_:]", "", name)
    mode = "u" if name.startswith("PAPI_NATIVE") else ""
    if match := re.fullmatch(r"(.*)(?::|(?<=/))([uk])", bare):
        bare, mode = match.groups()
    if (counter := _single("cpu-clock" if bare in _CPU_TIMES else bare, devices)) is None:
        near = difflib.get_close_matches(name, [*perf_names.GENERIC, *presets.MEANINGS], 1, 0.75)
        raise TausampleError(
            f"{name} is no known counter.", f"Did you mean {near[0]}?" if near else EVENTS_CURE
        )
    counter = counter._replace(excluded=_MODES.get(mode, counter.excluded))
    if counter.excluded & Flag.EXCLUDE_KERNEL and is_of_kernel(counter):
        raise TausampleError(
            f"Cannot use {name}: it happens only in the kernel, so user mode would count none.",
            f"Ask for {bare}.",
        )
    return [(1, counter)]


def default_period(source: Counter) -> int:
    """Returns the events between two samples, for some hundreds of samples a second.

    The periods are primes, so that samples do not fall in step with a loop.
    """
    if source.type == TYPE_SOFTWARE:
        return 101
    return 10_000_019 if re.search("cycles|instructions", source.name) else 100_003


@dataclass
class Metrics:
    """The distinct counters to open, and how each metric is summed from them."""

    counters: list[Counter] = field(default_factory=list)
    # For each metric: the weight and the index in `counters` of each term.
    sums: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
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
    """Resolves the names of --metrics and --ebs-source.

    The source is counted too, so that its samples can be set against its total.
    """
    chosen = Metrics()
    for name in dict.fromkeys([*names, *filter(None, [source])]):
        chosen.add(name)
    if len(chosen.counters) > records.MAX_COUNTERS:
        raise TausampleError(
            f"These metrics take {len(chosen.counters)} counters, past the limit of "
            f"{records.MAX_COUNTERS}.",
            "Measure them in two runs.",
        )
    if source and len(chosen.sums[source]) > 1:
        raise TausampleError(f"Cannot sample on {source}: it is a sum of counters.", EVENTS_CURE)
    if source:
        chosen.source = chosen.counters[chosen.sums[source][0][1]]
    return chosen
