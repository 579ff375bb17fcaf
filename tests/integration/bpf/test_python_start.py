"""Python frames from before the collector has seen a process."""

import os
import sys

import pytest
from support.python_start import SLEEP, check_first_line, has_lost_mappings, record_unseen

from tausample.catalog.python import UNKNOWN_FRAMES

PYTHON = os.path.realpath(sys.executable)


@pytest.mark.parametrize("through_daemon", [False, True])
def test_a_script_has_its_first_line(bpf, start, request, through_daemon):
    prefix = request.getfixturevalue("daemon").user() if through_daemon else ()
    check_first_line(record_unseen(start, PYTHON, "-ISc", SLEEP, prefix=prefix))


def test_each_rank_has_its_first_line(bpf, start):
    check_first_line(record_unseen(start, PYTHON, "-ISc", SLEEP, as_two_ranks=True), ranks=2)


def test_a_python_that_the_command_does_not_name_has_its_loss_shown(bpf, start):
    os.symlink(PYTHON, "interpreter")
    spin = "import time\nwhile time.thread_time() < 0.1: sum(range(999))"
    recording = record_unseen(start, "./interpreter", "-ISc", spin)
    if not has_lost_mappings(recording):
        samples = recording.samples
        unknown = sum(
            calls
            for node, calls in zip(samples["node"], samples["calls"], strict=True)
            if any(each.function == UNKNOWN_FRAMES for each in recording.ancestry(node))
        )
        assert unknown == recording.info["counters"]["python_samples_incomplete"] > 0
