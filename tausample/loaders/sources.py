"""Tells a recording from TAU's profiles, and loads either."""

import contextlib
from pathlib import Path

from tausample.crew import Crew
from tausample.loaders import recording, streaming, tau
from tausample.profile.measurements import Measurements
from tausample.profile.selection import Selection


def read_measurements(
    source: Path, with_loops: bool = False, crew: Crew | None = None
) -> Measurements:
    if tau.holds_profiles(source):
        return tau.read_measurements(source)
    return recording.read_measurements(source, with_loops, crew)


def streamed(
    source: Path, crew: Crew, chosen: Selection, detail: streaming.Detail, with_loops: bool = False
) -> contextlib.AbstractContextManager[Measurements]:
    """For code that reaches the rows only through `profile.parts`."""
    if tau.holds_profiles(source):
        return contextlib.nullcontext(tau.read_measurements(source))
    return streaming.opened(source, crew, chosen, detail, with_loops)
