"""A list of ranks or threads, as in `0-3,7`."""

import re
from collections.abc import Collection, Iterable

from tausample.errors import TausampleError

_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


class Ranges:
    """A set of numbers, given as text such as `0-3,7`, as one number, or as several."""

    def __init__(self, given: str | int | Iterable[int]) -> None:
        if not isinstance(given, str):
            numbers = given if isinstance(given, Iterable) else [given]
            self._spans = [range(number, number + 1) for number in numbers]
            return
        matches = [_RANGE.fullmatch("".join(part.split())) for part in given.strip(", ").split(",")]
        self._spans = [range(int(m[1]), int(m[2] or m[1]) + 1) for m in matches if m]
        if len(self._spans) < len(matches) or not all(self._spans):
            raise TausampleError(f"'{given}' is not a list such as 0-3,7.")

    def __contains__(self, number: int) -> bool:
        return any(number in span for span in self._spans)

    def __str__(self) -> str:
        return _written(self._spans)

    def beyond(self, present: Collection[int]) -> str:
        """The parts of the list that hold none of `present`."""
        empty = (span for span in self._spans if not any(number in span for number in present))
        return _written(empty)


def _written(spans: Iterable[range]) -> str:
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def as_ranges(numbers: Iterable[int]) -> str:
    """`0-3,7`, as the kernel writes a list of CPUs."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if not spans or number != spans[-1][1] + 1:
            spans.append([number, number])
        spans[-1][1] = number
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)


def numbers_in(text: str) -> set[int]:
    """The numbers in a list that the kernel or `as_ranges` has written."""
    spans = (part.split("-") for part in text.strip().split(",") if part)
    return {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}
