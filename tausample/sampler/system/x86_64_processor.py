"""What Linux says of an x86-64 processor's vector instructions and caches."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from tausample.pieces import Processor
from tausample.sampler.system import procfs
from tausample.text.ranges import numbers_in

_FEATURES = ("avx", "avx2", "fma", "avx512f")


def _first_cpu() -> dict[str, str]:
    """Returns the first entry of /proc/cpuinfo. Reading them all is slow on a large node."""
    fields = {}
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        while line := file.readline().strip():
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    return fields


def _cache_shares() -> Iterator[int]:
    """Yields the bytes of each cache of data, divided by the CPUs that share it."""
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        kind, size, cpus = (
            procfs.read_line(f"{folder}/{name}").decode(errors="replace").strip()
            for name in ("type", "size", "shared_cpu_list")
        )
        if kind != "Instruction" and size.removesuffix("K").isdigit():
            yield 1024 * int(size.removesuffix("K")) // max(len(list(numbers_in(cpus))), 1)


@functools.cache
def describe() -> Processor:
    fields = _first_cpu()
    flags = fields.get("flags", "").split()
    return Processor(
        vendor=fields.get("vendor_id", ""),
        features=tuple(each for each in _FEATURES if each in flags),
        caches=tuple(_cache_shares()),
    )
