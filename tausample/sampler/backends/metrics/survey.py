"""Which counters this machine has, found by opening each on this process."""

import os
from collections.abc import Iterator

from tausample.errors import TausampleError
from tausample.linux import counters
from tausample.linux.perf_events import Flag
from tausample.sampler.backends import metrics
from tausample.sampler.backends.metrics import libpfm, perf_names, presets, unprivileged


def _opens(name: str, has_bpf: bool) -> metrics.Terms | None:
    """Returns a metric's terms if all of them can be opened here.

    Without BPF it tries only user mode, which some PMUs cannot tell apart. With the daemon's BPF,
    that is all that this process may be able to try.
    """
    for flags in (0, Flag.EXCLUDE_KERNEL) if has_bpf else (Flag.EXCLUDE_KERNEL,):
        try:
            terms = metrics.resolve(name)
            for _, counter in terms:
                if not has_bpf and unprivileged.needs_kernel_mode(counter):
                    return None
                os.close(counters.open_on(counter, 0, min(os.sched_getaffinity(0)), flags))
            return terms
        except PermissionError:
            continue
        except (TausampleError, OSError):
            break
    return None


def _perfs_names() -> Iterator[list[str]]:
    """Yields the names of each of perf's events, the usual one first."""
    aliases: dict[tuple[int, int], list[str]] = {}
    for name, code in perf_names.GENERIC.items():
        aliases.setdefault(code, []).append(name)
    yield from aliases.values()
    for event in sorted(perf_names.DEVICES.glob("*/events/*")):
        if "." not in event.name:
            yield [f"{event.parents[1].name}/{event.name}/"]


def available(*, with_native: bool, has_bpf: bool) -> Iterator[tuple[str, str, str]]:
    """Yields the family, name and description of each counter that works for this user."""
    for name, *others in _perfs_names():
        if terms := _opens(name, has_bpf):
            remarks = [f"also {', '.join(others)}"] if others else []
            if not has_bpf and unprivileged.loses_kernel_mode(terms[0][1]):
                remarks.insert(0, "in user mode")
            yield "perf", name, "; ".join(remarks)
    for name, meaning in presets.MEANINGS.items():
        if terms := _opens(name, has_bpf):
            parts = (
                each.name if weight == 1 else f"{weight} x {each.name}" for weight, each in terms
            )
            yield "PAPI", name, f"{meaning}: {' + '.join(parts)}"
    if with_native and _opens("instructions", has_bpf):
        yield from (("native", name, text) for name, text in libpfm.core_events())
