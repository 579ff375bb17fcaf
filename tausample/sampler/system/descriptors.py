"""Keeps a reserve of descriptors, so that a program which maps many files cannot use them all."""

import errno
import os
import resource

# For the runtime's connections, /proc, merging, and the children that symbolize.
_RESERVE = 64


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def most_connections() -> int:
    """Returns how many waiting callers to take from a socket's queue at once."""
    return max(limit() // 32, 1)


def raise_limit() -> None:
    """Raises this process's soft limit on descriptors to its hard limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def unused() -> int:
    return limit() - len(os.listdir("/proc/self/fd"))


def are_scarce() -> bool:
    """Returns whether only the reserve is left.

    A new descriptor is the lowest that is free, so none that is kept open lies in the reserve.
    """
    try:
        os.close(lowest := os.open("/", os.O_PATH))
    except OSError:
        return True
    return lowest >= limit() - min(_RESERVE, limit() // 4)


def insist_on_one() -> None:
    """Raises OSError if no descriptor is left beside the reserve."""
    if are_scarce():
        raise OSError(errno.EMFILE, "Too many open files (raise ulimit -n)")
