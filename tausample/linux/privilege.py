"""What this process may do, for choosing advice that can help it."""

import os
from pathlib import Path

CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF = 21, 38, 39


def _status(name: str) -> str:
    """Returns a field of /proc/self/status, or "0"."""
    try:
        lines = Path("/proc/self/status").read_bytes().split(b"\n")
    except OSError:
        return "0"
    fields = (line.decode(errors="replace").partition(":") for line in lines)
    return next((value.strip() for key, _, value in fields if key == name), "0")


def has(capability: int) -> bool:
    return bool(int(_status("CapEff"), 16) >> capability & 1)


def is_root() -> bool:
    """Returns whether sudo would change nothing."""
    return not os.geteuid()


def has_seccomp_filter() -> bool:
    """Returns whether system calls are filtered, as in most containers. sudo does not end that."""
    return _status("Seccomp") != "0"
