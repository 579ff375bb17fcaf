"""Repeats a run that the machine disturbed, and logs each repeat for retry_report.py.

A test never repeats a run for the figure that it goes on to assert: one that is about lost samples
uses `without_stolen_time`, whose condition does not come from tausample.
"""

import math

import pytest

from support.machine import cpu_seconds_of_others, disk_wait_seconds, stolen_seconds

MOST_RUNS = 10
# More seconds than these may change a run's findings.
_MOST_STOLEN, _MOST_FOR_OTHERS, _MOST_FOR_DISKS = 0.02, 0.05, 0.1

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


class Surroundings:
    """The seconds that the hypervisor, other processes and disks take while the block runs."""

    def __enter__(self):
        self._before = stolen_seconds(), disk_wait_seconds(), cpu_seconds_of_others()
        return self

    def __exit__(self, *_):
        (stolen, for_disks, before), after = self._before, cpu_seconds_of_others()
        self.stolen = stolen_seconds() - stolen
        self.for_disks = disk_wait_seconds() - for_disks
        self.others = sum(after[pid] - before[pid] for pid in before.keys() & after.keys())

    def disturbance(self, findings):
        """What the machine did to a run that has these findings, if anything."""
        if self.stolen > _MOST_STOLEN:
            return "stolen time"
        if self.others > _MOST_FOR_OTHERS:
            return "other processes"
        if self.for_disks > _MOST_FOR_DISKS:
            return "a slow disk"
        # Processes outside a container, and interrupts, show only in the finding itself.
        if any(each["code"] == "outside_noise" for each in findings):
            return "outside noise"
        return None


def judge(record, check):
    """Checks the findings of a run, and repeats one that fails if the machine disturbed it.

    The run's `disturbance()` tells. A failure of an undisturbed run is the test's.
    """
    for _ in range(MOST_RUNS - 1):
        run = record()
        try:
            return check(run)
        except AssertionError:
            if not (cause := run.disturbance()):
                raise
            log.append({"kind": cause})
    return check(record())


def tolerate_warning(code):
    """Logs a true warning of an overloaded machine, which the test does not hold against a run."""
    log.append({"kind": "warning", "code": code})


def tolerate_losses(recording):
    """Logs the samples of a recording whose test goes on whether or not some were lost."""
    samples = recording.info["samples"]
    log.append({"kind": "tolerated", "lost": samples["lost"], "taken": samples["taken"]})
