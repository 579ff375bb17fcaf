"""The rows for CPU time that the perf backend could not sample, and gives to a start routine."""

_PREFIX = "[estimate] "


def row_name(routine: str) -> str:
    return _PREFIX + routine


def routine_of(row: str) -> str:
    return row.removeprefix(_PREFIX)


def is_row(function: str | None) -> bool:
    """Returns whether a sampled row's function is such an estimate, which has no samples."""
    return function is not None and function.startswith(_PREFIX)
