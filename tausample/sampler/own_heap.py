"""Tells glibc which of the collector's freed blocks to keep."""

from tausample.bpf.syscalls import libc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
MANY_SAMPLES = 20_000


def _keep_blocks_up_to(size: int) -> None:
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, size)
        mallopt(_M_TRIM_THRESHOLD, 2 * size)


def keep_small() -> None:
    """Left to itself, the heap keeps all that reading the symbols and unwind tables took."""
    _keep_blocks_up_to(256 << 10)


def keep_for_many_samples() -> None:
    """With new pages for each batch's columns, faults would take a third of the time."""
    _keep_blocks_up_to(32 << 20)
