"""An eBPF and perf_event profiler for HPC programs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tausample.errors import TausampleError
from tausample.runtime.api import event, pause, resume, timer

if TYPE_CHECKING:
    import os

    from tausample.profile.model import Profile

__all__ = ["TausampleError", "event", "load", "pause", "resume", "timer"]
__version__ = "0.1.0"


def load(source: str | os.PathLike[str]) -> Profile:
    """Opens a recording or TAU's profiles. Raises TausampleError if `source` is neither."""
    from pathlib import Path

    from tausample.loaders.sources import read_measurements
    from tausample.profile.model import Profile

    return Profile(read_measurements(Path(source)))
