"""How runs were made, and where they differ in that."""

import datetime
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample.analysis import functions
from tausample.analysis.rank_means import Summary
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, UNWIND
from tausample.text.printable import listed

# A profile knows only the libraries that its samples met, so one that is rare may just be missed.
_SIGNIFICANT_SHARE = 0.01
_SIGNIFICANT_SAMPLES = 10
_FROM_METADATA = {
    "processor": "CPU Type",
    "cores of a processor": "CPU Cores",
    "memory": "Memory Size",
    "kernel": "OS Release",
    "command": "Command Line",
    "backend": "tausample Backend",
    "tausample": "tausample Version",
    "TAU": "TAU Version",
}
_SETTINGS = re.compile(r"OMP_\w+|TAU_(SAMPLING|EBS_PERIOD|EBS_SOURCE|THROTTLE)")


class Library(NamedTuple):
    """A binary that a run's samples met, and when its file was written.

    It is significant if it has so many samples that another run would hardly miss it by chance.
    """

    path: str
    written: float | None
    is_significant: bool

    def text(self, with_date: bool) -> str:
        if not (with_date and self.written):
            return self.path
        moment = datetime.datetime.fromtimestamp(self.written, datetime.UTC)
        return f"{self.path} of {moment:%Y-%m-%d %H:%M:%S}"


class SetUp(NamedTuple):
    """How one run was made: its machine, settings and binaries."""

    facts: dict[str, str]
    libraries: dict[str, Library]  # the program too, by a name with no version


def _libraries(data: Measurements) -> dict[str, Library]:
    tree, own = data.tree, data.by_thread()
    totals = tree.totals(own | {"owner": own["owner"] * 0})
    counts = np.bincount(totals["node"], totals["calls"], len(tree))
    is_first = tree.outermost(
        [s.module if s.kind in (SAMPLE, UNWIND) else None for s in tree.sites]
    )
    samples: Counter[str] = Counter()
    for node in totals["node"].tolist():
        site = tree.sites[node]
        if site.module and not site.module.startswith("["):
            is_counted = is_first[node] and site.kind in (SAMPLE, UNWIND)
            samples[site.module] += counts[node] if is_counted else 0
    least = max(_SIGNIFICANT_SHARE * counts[tree.is_kind(SAMPLE)].sum(), _SIGNIFICANT_SAMPLES)
    return {
        functions.library_name(path): Library(path, data.built.get(path), count >= least)
        for path, count in reversed(samples.most_common())
    }


def setup_of(summary: Summary, threads: int) -> SetUp:
    """Returns a run's set-up. `threads` is the number of busy threads in a typical rank."""
    data = summary.data
    facts = {"ranks": f"{summary.rank_count:,}", "busy threads in a rank": f"{threads:,}"}
    facts["hosts"] = f"{len(data.threads.distinct('host')):,}"
    values: dict[str, list[str]] = {}
    for name, value in sorted(set(zip(data.metadata["name"], data.metadata["value"], strict=True))):
        values.setdefault(name, []).append(value)
    wanted = _FROM_METADATA | {name: name for name in values if _SETTINGS.fullmatch(name)}
    facts |= {label: listed(values[key], 3) for label, key in wanted.items() if key in values}
    if "memory" in facts:  # the kernel keeps a little more or less for itself at each boot
        sizes = (int(text.split()[0]) for text in values["Memory Size"] if _is_in_kilobytes(text))
        facts["memory"] = listed([f"{size} GB" for size in sorted({s >> 20 for s in sizes})], 3)
    counters = (f"{m.name} in user mode" if m.is_user_mode_only else m.name for m in data.metrics)
    facts["counters"] = ", ".join(counters) or "none"
    throttled = {functions.lasting_name(site) for site in data.tree.sites if site.throttled}
    facts["throttled"] = listed(sorted(throttled), 3) or "none"
    return SetUp(facts, _libraries(data))


def _is_in_kilobytes(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,15} kB", text))


def differences(setups: Sequence[SetUp]) -> Iterator[tuple[str, list[str]]]:
    """Yields each aspect that is not the same in all set-ups, with its value in each."""
    for label in dict.fromkeys(label for setup in setups for label in setup.facts):
        if len(set(values := [setup.facts.get(label, "not recorded") for setup in setups])) > 1:
            yield label, values
    not_in_all = set()
    for name in sorted({name for setup in setups for name in setup.libraries}):
        found = [setup.libraries.get(name) for setup in setups]
        present = [each for each in found if each]
        is_rebuilt = len({each.written for each in present} - {None}) > 1
        if is_rebuilt or len({each.path for each in present}) > 1:
            yield name, [each.text(is_rebuilt) if each else "not seen" for each in found]
        elif None in found and any(each.is_significant for each in present):
            not_in_all.add(name)
    if not_in_all:
        own = (sorted(not_in_all & setup.libraries.keys()) for setup in setups)
        yield "binaries not seen in every run", [listed(names) or "none" for names in own]
