"""Which of the perf backend's records can wait for a later batch."""

import numpy as np
import pytest

from tausample.sampler.backends.perf import quiet, reader

SLEEP, PREEMPTION, RETURN = 1 << 13, 1 << 13 | 1 << 14, 0
RANK, LAUNCHER = 10, 20


def taken(samples_by_cpu, switches):
    samples = np.zeros(sum(samples_by_cpu), reader.SAMPLE)
    samples["cpu"] = np.repeat(range(len(samples_by_cpu)), samples_by_cpu)
    records = np.zeros(len(switches), reader.SWITCH)
    for record, (pid, misc) in zip(records, switches, strict=True):
        record["pid"], record["misc"] = pid, misc
    nothing = np.zeros(0)
    return reader.Taken(0, 0, samples, nothing, b"", records, nothing, nothing)


@pytest.mark.parametrize(
    ("samples_by_cpu", "switches", "is_quiet"),
    [
        ([15, 14], [], True),
        ([15, 0, 15], [(RANK, PREEMPTION), (RANK, RETURN)], True),
        ([15, 15], [(LAUNCHER, SLEEP)], True),
        ([15, 15], [(LAUNCHER, SLEEP), (RANK, SLEEP)], False),
        ([20, 10], [], False),
        ([0, 0], [], False),
    ],
)
def test_only_computing_on_every_cpu_is_quiet(samples_by_cpu, switches, is_quiet):
    records = taken(samples_by_cpu, switches)
    assert quiet.is_plain(records) and not quiet.is_plain(records._replace(tasks=b"a fork"))
    assert quiet.is_quiet(records, periods=15, cpu_count=2, may_sleep=LAUNCHER.__eq__) == is_quiet
