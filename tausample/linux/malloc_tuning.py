"""Tells glibc which of this process's freed blocks to keep."""

from tausample.linux.syscalls import libc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_blocks_up_to(size: int) -> None:
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, size)
        mallopt(_M_TRIM_THRESHOLD, 2 * size)


def keep_small() -> None:
    """Returns large blocks at once. Otherwise glibc keeps all that reading binaries took."""
    _keep_blocks_up_to(256 << 10)


def give_back() -> None:
    """Returns the free pages in the midst of the heap, which glibc would keep for good."""
    if malloc_trim := getattr(libc, "malloc_trim", None):
        malloc_trim(0)


def keep_large() -> None:
    """Keeps large blocks. Faulting in new pages for each array can take a third of the time."""
    _keep_blocks_up_to(32 << 20)
