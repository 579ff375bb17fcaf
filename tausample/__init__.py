"""An eBPF and perf_event profiler for HPC programs."""

from __future__ import annotations

from tausample.errors import TausampleError

# The command passes through here before it can deal with Ctrl-C, so even `typing` is put off.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable

    from tausample.analysis.comparing.run import Run
    from tausample.analysis.comparing.scaling import ScalingStudy
    from tausample.analysis.comparing.versions import Comparison
    from tausample.analysis.dataframes.profile import Profile
    from tausample.runtime.api import event, pause, resume, timer

    Source = Profile | str | os.PathLike[str]

__all__ = ["TausampleError", "compare", "event", "load", "pause", "resume", "scaling", "timer"]
__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tausample.runtime import api

        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def load(source: str | os.PathLike[str]) -> Profile:
    """Opens a recording or TAU's profiles. Raises TausampleError if `source` is neither."""
    from pathlib import Path

    from tausample.analysis.dataframes.profile import Profile
    from tausample.loaders.sources import read_measurements

    return Profile(read_measurements(Path(source)))


def _runs(given: Source | Iterable[Source], metric: str, least: int) -> list[Run]:
    from os import PathLike, fspath

    from tausample.analysis.comparing.run import run_of
    from tausample.analysis.dataframes.profile import Profile

    runs = []
    sources = [given] if isinstance(given, Profile | str | PathLike) else given
    for number, source in enumerate(sources, 1):
        if isinstance(source, Profile):
            name, profile = f"profile {number}", source
        else:
            name, profile = fspath(source), load(source)
        runs.append(run_of(profile.select()._data, name, metric))
    if len(runs) < least:
        raise TausampleError(f"Too few runs were given: {len(runs)}.", f"Give {least} or more.")
    return runs


def compare(
    baseline: Source | Iterable[Source],
    candidate: Source | Iterable[Source],
    *,
    metric: str = "TIME",
) -> Comparison:
    """What got slower or faster. Each side is a profile or a path, or several that are repeats."""
    from tausample.analysis.comparing.versions import Comparison

    return Comparison(_runs(baseline, metric, 1), _runs(candidate, metric, 1), metric)


def scaling(runs: Iterable[Source], *, weak: bool = False) -> ScalingStudy:
    """How a program scales. With `weak`, its work grows with the ranks and threads."""
    from tausample.analysis.comparing.scaling import ScalingStudy

    return ScalingStudy(_runs(runs, "TIME", 2), weak)
