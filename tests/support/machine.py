"""What the machine offers: other users, the time that its hypervisor steals, and skips."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

import pytest

from support.commands import TAUSAMPLE

NOBODY = 65534


def cannot_run_here(reason):
    """Skips the test, or fails it under TAUSAMPLE_REQUIRE_BPF, as in CI."""
    if os.environ.get("TAUSAMPLE_REQUIRE_BPF"):
        pytest.fail(reason)
    pytest.skip(reason)  # noqa: TID251


def cache_of(uid):
    """A cache folder, so that a user without a home converts the C library's DWARF only once."""
    return f"/tmp/tausample-tests-cache-{uid}"


@functools.cache
def as_ordinary_user():
    """A prefix that runs a command without root's privileges."""
    if os.geteuid():
        return []
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if subprocess.run([*prefix, *TAUSAMPLE, "--version"], capture_output=True, cwd="/").returncode:
        # The checkout lies in a private folder. This opens it, and gives nothing for profiling.
        prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [*prefix, "env", "HOME=/nonexistent", f"XDG_CACHE_HOME={cache_of(NOBODY)}"]


def stolen_seconds():
    """What the hypervisor has taken from this machine's CPUs."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def disk_wait_seconds():
    """How long this machine's CPUs have been idle while a task of theirs waited for a disk."""
    return int(Path("/proc/stat").read_text().split()[5]) / os.sysconf("SC_CLK_TCK")


def cpu_seconds_of_others():
    """The CPU time so far of each other process, with that of the children that it has reaped.

    This process's children are left out, since a fork server is one, and reaps the test's runs.
    """
    seconds = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            if int(fields[1]) != os.getpid():
                ticks = sum(map(int, fields[11:15]))
                seconds[int(path.parent.name)] = ticks / os.sysconf("SC_CLK_TCK")
    seconds.pop(os.getpid())
    return seconds
