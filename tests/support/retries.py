"""Repeats a run that the machine disturbed, and logs each repeat for retry_report.py.

A test never repeats a run for the figure that it goes on to assert: one that is about lost samples
uses `without_stolen_time`, whose condition does not come from tausample.
"""

import math

import pytest

MOST_RUNS = 10

# What has happened since the last test ended.
log = []


def without_stolen_time(record, most_stolen):
    """Calls `record` until the hypervisor took at most `most_stolen` seconds from the run.

    Stolen time passes on the sampling clock but on no CPU clock, so it spoils their comparison.
    A host can steal for minutes on end, so the least disturbed run may have to do.
    """
    recordings = [record()]
    while recordings[-1].stolen > most_stolen and len(recordings) < MOST_RUNS:
        log.append({"kind": "stolen time"})
        recordings.append(record())
    return min(recordings, key=lambda each: each.stolen)


def undisturbed(record, most_stolen=math.inf):
    """Like `without_stolen_time`, and also repeats a run in which the perf backend lost samples.

    Its rings overflow when the machine holds up the collector, and sums then show nothing.
    """

    def record_without_loss():
        for _ in range(MOST_RUNS):
            recording = record()
            info = recording.info
            lost = info["samples"]["lost"] + info["counters"].get("counter_samples_lost", 0)
            if recording.info["backend"] != "perf" or not lost:
                return recording
            log.append({"kind": "lost samples"})
        pytest.fail(f"The perf backend lost samples in each of {MOST_RUNS} runs.")

    return without_stolen_time(record_without_loss, most_stolen)


def tolerate_losses(recording):
    """Logs the samples of a recording whose test goes on whether or not some were lost."""
    samples = recording.info["samples"]
    log.append({"kind": "tolerated", "lost": samples["lost"], "taken": samples["taken"]})
