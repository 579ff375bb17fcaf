"""Which counters this machine has, found by opening each on this process."""

import os
from collections.abc import Iterator

from tausample.bpf import counters
from tausample.bpf.perf_events import Flag
from tausample.errors import TausampleError
from tausample.sampler import metrics
from tausample.sampler.metrics import libpfm, perf_names
from tausample.sampler.metrics.presets import PRESETS


def _opens(name: str) -> metrics.Terms | None:
    """Without privilege only user mode may be counted, which some PMUs cannot tell apart."""
    for flags in (0, Flag.EXCLUDE_KERNEL):
        try:
            terms = metrics.resolve(name)
            for _, counter in terms:
                os.close(counters.open_on(counter, 0, min(os.sched_getaffinity(0)), flags))
            return terms
        except PermissionError:
            continue
        except (TausampleError, OSError):
            break
    return None


def available(with_native: bool) -> Iterator[tuple[str, str, str]]:
    """The family, name and description of each."""
    aliases: dict[tuple[int, int], list[str]] = {}
    for name, code in perf_names.GENERIC.items():
        aliases.setdefault(code, []).append(name)
    for name, *others in aliases.values():
        if _opens(name):
            yield "perf", name, "also " + ", ".join(others) if others else ""
    for event in sorted(perf_names.DEVICES.glob("*/events/*")):
        if "." not in event.name and _opens(name := f"{event.parents[1].name}/{event.name}/"):
            yield "perf", name, ""
    for name, (meaning, *_) in PRESETS.items():
        if terms := _opens(name):
            parts = (f"{weight} x " * (weight != 1) + each.name for weight, each in terms)
            yield "PAPI", name, f"{meaning}: {' + '.join(parts)}"
    if with_native and _opens("instructions"):
        yield from (("native", name, text) for name, text in libpfm.core_events())
