"""Another user's processes take most of a job's CPU. The user is told so, but not their names."""

import contextlib
import json
import os
import shutil

import pytest
from support import Recording, read_until, tausample
from support.daemons import SECOND, as_user

from tausample.recording import reader

pytestmark = pytest.mark.alone

SECRET = "secret-project"
ON_ONE_CPU = ("taskset", "-c", min(os.sched_getaffinity(0)))
# Its own /proc, in a mount namespace of its own.
WITH_HIDEPID = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t proc -o hidepid=2 proc /proc && exec "$@"',
    "sh",
]


@pytest.fixture
def record(has_bpf, build, folder, start):
    """Records a program beside three busy processes of another user, on one CPU."""
    noise = shutil.copy(build("planted/noise_maker.c"), folder / SECRET)
    program = build("planted/outside_noise.c")

    def record(prefix):
        with contextlib.ExitStack() as stack:
            for _ in range(3):
                maker = start(*as_user(SECOND), *ON_ONE_CPU, noise)
                read_until(maker.stdout, "ready")
                stack.callback(maker.stdin.close)
            command = *ON_ONE_CPU, program, 250_000_000
            result = tausample("run", "-o", "out", "--", *command, prefix=prefix)
        return Recording("out", result)

    return record


def noise_of(recording):
    findings = json.loads(tausample("report", recording.path, "--json").stdout)["findings"]
    (found,) = (each for each in findings if each["code"] == "outside_noise")
    return found


def assert_told_but_not_the_name(recording, words):
    found = noise_of(recording)
    assert f"s by {words}" in found["evidence"]
    assert f"by {words}" in " ".join(recording.result.stderr.split())
    assert f"% by {words}" in " ".join(tausample("info", recording.path).stdout.split())
    assert SECRET not in repr(reader.read(recording.path)) + recording.result.stderr


def test_an_ordinary_user_does_not_get_their_names(record, perf):
    assert_told_but_not_the_name(record(perf.prefix), "other users' processes")


def test_nor_does_the_daemon_give_them(record, daemon):
    recording = record(daemon.user())
    assert recording.info["through_daemon"]
    assert_told_but_not_the_name(recording, "other users' processes")


def test_under_hidepid_their_time_is_still_found(record, perf):
    assert_told_but_not_the_name(record([*WITH_HIDEPID, *perf.prefix]), "hidden or short-lived")


def test_root_gets_their_names_for_a_job_of_its_own(record):
    recording = record([])
    assert f"the process {SECRET}" in noise_of(recording)["evidence"]
    assert SECRET in repr(reader.read(recording.path))
