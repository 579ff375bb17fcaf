"""Reads how long a cgroup's CPU quota has held its threads back, in either version of cgroups."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tausample.sampler.system import cgroups, procfs


class Quota(NamedTuple):
    """A cgroup's limit, and its effect so far."""

    cpus: float
    throttled: int  # nanoseconds, summed over the CPUs


def of_cgroup(directory: Path) -> Quota | None:
    """Returns a cgroup's own quota; None if it has none."""
    limit = procfs.read(f"{directory}/cpu.max").split() or [
        procfs.read(f"{directory}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    ]
    if len(limit) != 2 or not all(each.isdigit() and int(each) for each in limit):
        return None
    words = procfs.read(f"{directory}/cpu.stat").split()
    counts = dict(zip(words[::2], words[1::2], strict=False))
    throttled = int(counts.get(b"throttled_time", 0)) + 1000 * int(counts.get(b"throttled_usec", 0))
    return Quota(int(limit[0]) / int(limit[1]), throttled)


def directories_of(pid: int) -> Iterator[Path]:
    """Yields the cgroups whose quota would bind a process: its own, and all above that."""
    for path, controller in cgroups.of_process(pid):
        if controller in ("", "cpu", "cpuacct"):
            for each in (Path(path), *Path(path).parents):
                if directory := cgroups.directory_of(str(each), "cpu" if controller else ""):
                    yield directory
