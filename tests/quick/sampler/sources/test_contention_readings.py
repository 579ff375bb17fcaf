"""The parts from which the collector works out who took the job's CPUs."""

import os
import time

import pytest

from tausample.catalog.contention import RivalKind
from tausample.sampler.sources.contention import cpu_times, others, quota
from tausample.sampler.sources.contention.ledger import Ledger
from tausample.sampler.system import procfs

ME, STRANGER = 1000, 1001
BACKUP = RivalKind.PROCESS, "backup"


def rivals_of(ledger):
    return {(each.kind, each.name): each.time for each in ledger.as_record().rivals}


def test_rivals_get_no_more_than_the_job_waited_beyond_its_collector_and_quota():
    ledger = Ledger()
    ledger.add_slice(preempted=100, collector=0)
    ledger.add_first_look()
    ledger.add_slice(preempted=1000, collector=100)
    ledger.add_look(throttled=300, others={BACKUP: 4000, (RivalKind.OTHER_USERS, None): 2000})
    assert rivals_of(ledger) == {
        BACKUP: 400,
        (RivalKind.OTHER_USERS, None): 200,
        (RivalKind.QUOTA, None): 300,
        (RivalKind.COLLECTOR, None): 100,
    }
    record = ledger.as_record()
    assert (record.preempted, record.examined, record.unexamined) == (1100, 900, 100)


def test_many_names_are_summed_and_lose_no_time():
    ledger = Ledger()
    ledger.add_slice(preempted=10**6, collector=0)
    ledger.add_look(throttled=0, others={(RivalKind.PROCESS, f"p{n}"): n for n in range(1001)})
    found = rivals_of(ledger)
    assert len(found) <= 8 and sum(found.values()) == 500_500
    assert found[RivalKind.PROCESS, "p1000"] == 1000


@pytest.mark.parametrize(
    ("identity", "names_all", "expected"),
    [
        ((ME, "backup", False), False, BACKUP),
        ((STRANGER, "backup", False), False, (RivalKind.OTHER_USERS, None)),
        ((0, "backup", False), False, (RivalKind.OTHER_USERS, None)),
        ((STRANGER, "backup", False), True, BACKUP),
        ((0, "kworker/u8:3-flush-254:0", True), False, (RivalKind.KERNEL_THREAD, "kworker")),
        ((0, "vhost-4711", True), False, (RivalKind.KERNEL_THREAD, "vhost")),
    ],
)
def test_only_the_users_own_processes_and_the_kernels_are_named(identity, names_all, expected):
    assert others.key_of(procfs.Identity(*identity), owner=ME, names_all=names_all) == expected


def test_a_process_is_read_as_it_knows_itself():
    before = time.process_time_ns()
    times = others.cpu_times(job=[1])
    assert before <= times[os.getpid()] <= time.process_time_ns() and 1 not in times
    assert procfs.identity(os.getpid()) == (os.geteuid(), procfs.name(os.getpid()), False)
    assert set(procfs.cpus_of_busy_threads(os.getpid(), 32)) <= os.sched_getaffinity(0)


def test_the_times_of_cpus_are_those_of_proc_stat():
    before = cpu_times.parse(b"cpu  1 1 1 1\ncpu7 0 0 0 0 0 0 0 0 0 0\nsoftirq 9 0 9 0 0\n")
    text = b"cpu7 1 2 4 8 16 32 64 128 1 1\ncpu8 1 1 1 1\nintr 5 0\nsoftirq 14 0 10 0 4\n"
    after = cpu_times.parse(text)
    ticks = tuple(count * cpu_times.TICK for count in (7, 24, 32, 64, 128))
    assert list(after.since(before)) == [(7, ticks)]
    assert after.commonest_softirq_since(before) == "NET_RX"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "50000 100000\n", "cpu.stat": "throttled_usec 7\n"}, (0.5, 7000)),
        ({"cpu.max": "max 100000\n"}, None),
        (
            {
                "cpu.cfs_quota_us": "20\n",
                "cpu.cfs_period_us": "10\n",
                "cpu.stat": "throttled_time 7",
            },
            (2, 7),
        ),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_quota_is_read_in_both_versions_of_cgroups(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert quota.of_cgroup(tmp_path) == expected
