"""Loads TAU's own profiles.

`info` only asks whether a source is such a profile, so the loader is imported only to read one.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from tausample.loaders.tau import finding

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements


def holds_profiles(source: Path) -> bool:
    return finding.find(source) is not None


def read_measurements(source: Path) -> "Measurements":
    from tausample.loaders.tau import building

    return building.read(source)
