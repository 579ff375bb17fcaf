"""What a program can make us hold open must never take the descriptors that we need to go on."""

import errno
import os
import resource

# For the runtime's calls, /proc, merging, and the children that find names.
_RESERVE = 64


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def unused() -> int:
    return limit() - len(os.listdir("/proc/self/fd"))


def are_scarce() -> bool:
    """A new descriptor is the lowest that is free, so none that we keep lies in the reserve."""
    try:
        os.close(lowest := os.open("/", os.O_PATH))
    except OSError:
        return True
    return lowest >= limit() - min(_RESERVE, limit() // 4)


def insist_on_one() -> None:
    if are_scarce():
        raise OSError(errno.EMFILE, "Too many open files (raise ulimit -n)")
