"""Tells a recording from TAU's profiles, and loads either."""

from pathlib import Path

from tausample.loaders import recording, tau
from tausample.profile.measurements import Measurements


def read_measurements(source: Path, with_loops: bool = False) -> Measurements:
    if tau.holds_profiles(source):
        return tau.read_measurements(source)
    return recording.read_measurements(source, with_loops)
