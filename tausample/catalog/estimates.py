"""The rows for CPU time that the perf backend could not sample: the kernel's and short threads'."""

# The name of kernel time without frames. Under the perf backend it is estimated, and not sampled.
UNSAMPLED_KERNEL = "[kernel]"
# How the names begin for the part of it that is charged to page faults, in each function.
PAGE_FAULTS = "[page faults]"
_PREFIX = "[estimate] "
# How the row of a process's first thread begins. The name of its program follows.
MAIN_THREAD = f"{_PREFIX}main thread of "


def row_name(routine: str) -> str:
    return _PREFIX + routine


def routine_of(row: str) -> str:
    return row.removeprefix(_PREFIX)


def is_row(function: str | None) -> bool:
    """Returns whether a sampled row's function is such an estimate, which has no samples."""
    return function is not None and function.startswith(_PREFIX)
