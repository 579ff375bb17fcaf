"""Which of a recording's metrics are estimates, and which leave out kernel mode."""

from collections.abc import Sequence

from tausample.recording.reader import CollectorFile


def estimated(files: Sequence[CollectorFile]) -> set[str]:
    """Returns the metrics that some collector has scaled, or has estimated from samples."""
    found = set()
    for file in files:
        if header := file.header:
            inexact = {*file.status.estimated_counters, *file.status.sampled_counters}
            for name, terms in header.metrics.items():
                if header.counts_by_sampling or any(index in inexact for _, index in terms):
                    found.add(name)
    return found


def user_mode_only(files: Sequence[CollectorFile]) -> set[str]:
    """Returns the metrics whose names stand for both modes, but which counted only user mode."""
    return {name for file in files if file.header for name in file.header.user_mode_metrics}
