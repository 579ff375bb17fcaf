"""A profile in the layout of TAU's pprof."""

from collections.abc import Iterator

from tausample.profile.measurements import Measurements


def lines(data: Measurements, sort: str | None) -> Iterator[str]:
    raise NotImplementedError
