"""Loads TAU's own profiles."""

from pathlib import Path

from tausample.profile.measurements import Measurements


def holds_profiles(source: Path) -> bool:
    return False


def read_measurements(source: Path) -> Measurements:
    raise NotImplementedError
