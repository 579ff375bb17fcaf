"""Finds the CPUs that a process may ever run on."""

import os
from pathlib import Path

from tausample.text.ranges import numbers_in


def _text(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes()).strip()
    except OSError:
        return ""


def usable_cpus(pid: int) -> list[int]:
    """Returns the online CPUs of a process's cpuset.

    Its affinity is no bound, because a launcher sets that of its ranks as it likes.
    """
    online = numbers_in(_text("/sys/devices/system/cpu/online")) or set(range(os.cpu_count() or 1))
    cpuset = _text(f"/proc/{pid}/cpuset")
    allowed = numbers_in(
        _text(f"/sys/fs/cgroup{cpuset}/cpuset.cpus.effective")
        or _text(f"/sys/fs/cgroup/cpuset{cpuset}/cpuset.effective_cpus")
    )
    return sorted(online & allowed if cpuset and online & allowed else online)
