"""Tells a recording from TAU's profiles, and loads either."""

import contextlib
from pathlib import Path

from tausample.loaders import tau
from tausample.loaders.recording import loading, streaming
from tausample.loaders.workers import WorkerPool
from tausample.profile.measurements import Measurements
from tausample.profile.selection import Selection


def read_measurements(
    source: Path, with_loops: bool = False, pool: WorkerPool | None = None
) -> Measurements:
    """Loads a recording or TAU's profiles whole. `with_loops` gives loops their own nodes."""
    if tau.holds_profiles(source):
        return tau.read_measurements(source)
    return loading.read_measurements(source, with_loops, pool)


def streamed(
    source: Path,
    pool: WorkerPool,
    chosen: Selection,
    detail: streaming.Detail,
    with_loops: bool = False,
) -> contextlib.AbstractContextManager[Measurements]:
    """Opens a source in bounded memory, for code that reaches rows only through `profile.parts`."""
    if tau.holds_profiles(source):
        return contextlib.nullcontext(tau.read_measurements(source))
    return streaming.opened(source, pool, chosen, detail, with_loops)
