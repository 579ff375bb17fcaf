"""OpenMP's overhead and the rules on threads, applied to built profiles whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from support import RECORDINGS, tausample
from support.stack_profiles import frame, timer
from support.thread_profiles import CRITICAL, MAIN, ThreadProfile, construct, libc, own

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.rules import lock_contention, serial_section, thread_imbalance
from tausample.analysis.threads import census
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.loaders.sources import read_measurements
from tausample.profile import parts
from tausample.profile.measurements import Measurements

BLAS = "/usr/lib/libopenblas.so.0"
WORK, KERNEL = own("work", 60), own("kernel", 90)
SETUP = MAIN, own("setup", 12), KERNEL
AT_MUTEX = WORK, own("deposit", 31), *libc("pthread_mutex_lock", None)
AT_BARRIER = WORK, *libc("pthread_barrier_wait")


def findings(profile):
    case = Case(profile if isinstance(profile, Measurements) else profile.measurements())
    rules = (serial_section, thread_imbalance, lock_contention)
    return diagnosis.ranked((each for rule in rules for each in rule.find(case)), case.duration)


def verdicts(profile):
    """The code, function, line and seconds of each finding."""
    return [
        (f.code, f.cause.function, f.cause.line, round(f.seconds, 1)) for f in findings(profile)
    ]


def team(threads, serial=6, parallel=2, profile=None, **columns):
    """A balanced region, and `setup` in the main thread."""
    profile = profile or ThreadProfile()
    for number in range(threads):
        profile.thread(serial + parallel, **columns).in_region(parallel, 0)
        if not number and serial:
            profile.sampled(serial, *SETUP)
    return profile


def region(*threads, **columns):
    """A run that is one region. Each thread is the keywords of `in_region`."""
    profile = ThreadProfile()
    for given in threads:
        inside = sum(seconds for *_, seconds in given.get("inside", ()))
        life = given["work"] + given["barrier"] + given.get("preempted", 0) + inside
        profile.thread(life, **columns).in_region(**given)
    return profile


def joining_main(seconds):
    joining = MAIN, *libc("pthread_join")
    return ThreadProfile().thread(seconds, cpu_time=0).waited("futex", seconds, *joining)


def test_the_overhead_is_split_as_talp_does():
    profile = ThreadProfile().thread(10).timed(1, timer("MPI_Allreduce")).in_region(6, 0)
    profile.thread(10).in_region(2, 3, inside=[(CRITICAL, 5, 1)])
    found = Case(profile.measurements()).openmp_overhead
    parts = found.useful, found.mpi, found.serial, found.imbalance, found.locks, found.scheduling
    assert parts == pytest.approx((5.5, 0.5, 2, 1.5, 0.5, 0))
    assert found.serial_in_mpi == pytest.approx(0.5)
    assert found.efficiencies == pytest.approx(
        {"parallel": 0.6, "serialisation": 6 / 8, "load_balance": 8 / 9.5, "scheduling": 0.95}
    )


def test_the_cost_of_many_barriers_is_scheduling_and_no_imbalance():
    profile = region(*[{"work": 6, "barrier": 4, "calls": 4_000_000}] * 2)
    found = Case(profile.measurements()).openmp_overhead
    assert (found.imbalance, found.scheduling) == pytest.approx((0, 4))
    assert verdicts(profile) == []


def test_waits_of_a_few_microseconds_are_beyond_any_schedule():
    assert verdicts(region(*[{"work": 6, "barrier": 4, "calls": 1_500_000}] * 2)) == []


@pytest.mark.parametrize(("cpus", "seconds"), [("0-127", 4.5), ("0-1", 3), ("3", None)])
def test_a_serial_section_saves_what_the_cpus_allow(cpus, seconds):
    expected = [("serial_section", "setup", 12, seconds)] if seconds else []
    assert verdicts(team(4, allowed_cpus=cpus)) == expected


def test_ranks_that_share_their_cpus_have_fewer_each():
    profile = ThreadProfile()
    for rank in (0, 1):
        team(4, profile=profile, rank=rank, allowed_cpus="0-3")
    (finding,) = findings(profile)
    assert (finding.seconds, finding.ranks) == (pytest.approx(3), (0, 1))


def test_a_team_that_gets_half_its_cpus_saves_less():
    profile = ThreadProfile().thread(10).in_region(2, 0, preempted=2).sampled(6, *SETUP)
    for _ in range(3):
        profile.thread(10).in_region(2, 0, preempted=2)
    assert verdicts(profile) == [("serial_section", "setup", 12, 3)]


def test_a_rank_saves_only_until_another_is_the_slowest():
    profile = team(4, serial=0, parallel=7, profile=team(4), rank=1)
    (finding,) = findings(profile)
    assert (finding.seconds, finding.ranks) == (pytest.approx(1), (0,))


def test_small_serial_functions_are_blamed_on_their_caller():
    profile = ThreadProfile().thread(8).in_region(2, 0)
    for number in range(20):
        profile.sampled(0.3, MAIN, own("prepare", 40), own(f"piece{number}", 100 + number))
    profile.thread(8).in_region(2, 0)
    assert verdicts(profile) == [("serial_section", "prepare", 40, 3)]


def test_mpi_and_sleeps_are_no_serial_sections():
    receive = timer("MPI_Recv")
    profile = ThreadProfile().thread(10).in_region(2, 0).timed(4, receive)
    profile.sampled(4, MAIN, frame("PMPI_Recv", "/usr/lib/libmpi.so.40"), timers=[receive])
    profile.waited("sleep", 4, MAIN, *libc("nanosleep")).thread(10).in_region(2, 0)
    assert verdicts(profile) == []


def test_a_librarys_regions_and_threads_give_no_advice():
    regions = ThreadProfile().thread(8).in_region(2, 0, module=BLAS).sampled(6, *SETUP)
    assert verdicts(regions.thread(8).in_region(0.5, 1.5, module=BLAS)) == []
    pool = ThreadProfile().thread(8).sampled(8, *SETUP)
    for _ in range(3):
        pool.thread(8).sampled(2, frame("dgemm_kernel", BLAS)).waited("futex", 6)
    assert verdicts(pool) == []


def test_a_call_of_a_threaded_library_is_not_serial():
    dgemm = frame("dgemm_kernel", BLAS)
    profile = ThreadProfile().thread(8).in_region(2, 0).sampled(6, MAIN, dgemm)
    profile.thread(8).in_region(2, 0).thread(8).sampled(6, dgemm).waited("futex", 2)
    assert verdicts(profile) == []


def test_timers_stand_in_for_samples():
    profile = ThreadProfile().thread(8).in_region(2, 0)
    profile.timed(6, timer("setup", Group.FUNCTION)._replace(line=10))
    data = replace(profile.thread(8).in_region(2, 0).measurements(), has_clock_samples=False)
    assert verdicts(data) == [("serial_section", "setup", 10, 3)]


def test_a_single_construct_is_a_serial_section():
    single = construct("Work_Single_Executor", "solve", 25)
    profile = region(
        {"work": 2, "barrier": 0, "inside": [(single, 10, 6)]}, {"work": 2, "barrier": 6}
    )
    assert verdicts(profile) == [("serial_section", "solve", 25, 3)]


def test_a_pool_that_idles_while_the_main_thread_computes():
    profile = ThreadProfile().thread(8).sampled(6, *SETUP).waited("futex", 2, MAIN)
    for _ in range(3):
        profile.thread(8).sampled(2, WORK, KERNEL).waited("futex", 6, *AT_BARRIER)
    assert verdicts(profile) == [("serial_section", "setup", 12, 4)]


def test_the_main_threads_part_of_the_pools_work_is_not_serial():
    shared = own("relax", 70), KERNEL
    profile = ThreadProfile().thread(8).sampled(2, *SETUP).sampled(6, MAIN, *shared)
    profile.thread(8).sampled(6, WORK, *shared).waited("futex", 2, *AT_BARRIER)
    assert verdicts(profile) == [("serial_section", "setup", 12, 1)]


def test_threads_with_jobs_of_their_own_are_no_team():
    profile = ThreadProfile().thread(8).sampled(8, *SETUP)
    profile.thread(8).sampled(1, own("write_log", 80), KERNEL).waited("futex", 7)
    assert verdicts(profile) == []
    assert verdicts(profile.thread(8).sampled(1, own("watch", 85)).waited("futex", 7)) == []


def test_a_region_whose_slowest_thread_stays_or_changes():
    staying = region({"work": 8, "barrier": 0}, *[{"work": 4, "barrier": 4}] * 3)
    changing = region(*[{"work": 5, "barrier": 3}] * 4)
    assert verdicts(staying) == verdicts(changing) == [("thread_imbalance", "solve", 20, 3)]
    assert "1.6 times the mean" in findings(staying)[0].evidence
    assert "the slowest changes" in findings(changing)[0].evidence


def test_balance_saves_no_more_than_the_cpus_allow():
    light = {"work": 1, "barrier": 3, "preempted": 1}
    profile = region({"work": 4, "barrier": 0, "preempted": 1}, *[light] * 3, allowed_cpus="0-1")
    assert verdicts(profile) == [("thread_imbalance", "solve", 20, 1.5)]


@pytest.mark.parametrize(
    "slowest",
    [
        {"work": 5, "barrier": 0, "preempted": 3},
        {"work": 5, "barrier": 0, "inside": [(timer("MPI_Allreduce"), 10, 3)]},
    ],
)
def test_waiting_for_a_preempted_thread_or_for_mpi_is_no_imbalance(slowest):
    assert verdicts(region(slowest, {"work": 5, "barrier": 3})) == []


def test_a_slight_imbalance_is_not_worth_a_change():
    assert verdicts(region({"work": 10, "barrier": 0}, {"work": 8.4, "barrier": 1.6})) == []


def test_a_pool_with_one_slow_worker():
    profile = joining_main(8).thread(8).sampled(8, WORK, KERNEL)
    profile.thread(8).sampled(2, WORK, KERNEL).waited("futex", 6, *AT_BARRIER)
    assert verdicts(profile) == [("thread_imbalance", "work", 60, 3)]


def test_a_lock_also_has_the_idling_of_the_thread_that_got_it_first():
    waiting = {"work": 4, "barrier": 0, "inside": [(CRITICAL, 100, 4)]}
    for other in (waiting, {"work": 4, "barrier": 4}):
        assert verdicts(region(waiting, other)) == [("lock_contention", "deposit", 31, 4)]


def test_a_lock_that_the_slowest_thread_never_waits_for_costs_nothing():
    waiting = {"work": 4, "barrier": 0, "inside": [(CRITICAL, 100, 4)]}
    assert verdicts(region({"work": 8, "barrier": 0}, waiting)) == []


def test_very_many_calls_for_a_free_lock_are_no_contention():
    calling = {"work": 4, "barrier": 0, "inside": [(CRITICAL, 80_000_000, 4)]}
    assert verdicts(region(calling, calling)) == []


def contended(*waits, more=lambda profile: profile):
    """Two workers that each work for 4 s of 8. A wait is the arguments of `waited`, and a count."""
    profile = joining_main(8)
    for _ in range(2):
        more(profile.thread(8).sampled(4, WORK, own("deposit", 32)))
        for *arguments, count in waits:
            profile.waited(*arguments, count=count)
    return profile


def test_a_mutex_is_blamed_on_its_caller():
    profile = contended(("futex", 4, *AT_MUTEX, 1000))
    assert verdicts(profile) == [("lock_contention", "deposit", 31, 4)]
    assert "estimated" not in findings(profile)[0].evidence


def test_a_librarys_own_lock_is_named():
    in_rand = WORK, own("deposit", 33), *libc("rand", "__random", "__lll_lock_wait_private")
    (finding,) = findings(contended(("futex", 4, *in_rand, 1000)))
    assert "a lock inside rand" in finding.message and finding.cause.line == 33


def test_the_mutex_of_a_condition_variable_is_no_contention():
    waiting = WORK, *libc("pthread_cond_wait", "__pthread_mutex_cond_lock", "__lll_lock_wait")
    assert verdicts(contended(("futex", 4, *waiting, 1000))) == []


def test_unread_waits_are_shared_out_like_the_short_ones_that_were_read():
    unread = "cause unknown", 3.99, 10_000
    profile = contended(unread, ("futex", 0.01, *AT_MUTEX, 10))
    assert verdicts(profile) == [("lock_contention", "deposit", 31, 4)]
    assert "estimated" in findings(profile)[0].evidence
    assert verdicts(contended(unread)) == []
    at_barrier = "futex", 0.009, *AT_BARRIER, 100
    assert verdicts(contended(unread, at_barrier, ("futex", 0.001, *AT_MUTEX, 1))) == []
    after_long_waits = contended(("cause unknown", 3.8, 10_000), ("futex", 0.2, *AT_MUTEX, 2))
    assert "estimated" not in "".join(each.evidence for each in findings(after_long_waits))


@pytest.mark.parametrize(
    ("releasing", "words"),
    [
        ((WORK,), "holds in this same function"),  # in a tail call
        ((own("work", 61), own("audit", 44)), "released in or beneath audit (app.c:44)"),
    ],
)
def test_a_mutexs_holder_is_where_it_is_released(releasing, words):
    waking = *releasing, *libc("pthread_mutex_unlock", "__lll_lock_wake")
    profile = contended(("futex", 3.99, *AT_MUTEX, 1000), more=lambda p: p.sampled(0.01, *waking))
    assert words in findings(profile)[0].message


class _ByRank:
    """A store of streamed rows, with a part for each rank."""

    def __init__(self, data):
        ranks = data.owners()[data.rows["thread"]]
        self._parts = [tables.take(data.rows, ranks == rank) for rank in np.unique(ranks)]

    def map(self, function, by_slice):
        return map(function, self._parts)


def test_a_sample_of_a_large_streamed_job_stands_for_all_its_ranks(monkeypatch):
    monkeypatch.setattr(census, "_MOST_PROCESSES", 4)
    profile = ThreadProfile()
    for rank in range(12):
        team(2, profile=profile, rank=rank, host=f"node{rank}")
    data = profile.measurements()
    streamed = parts.Streamed(**vars(data) | {"rows": {}}, store=_ByRank(data))
    assert len(Case(streamed).threads.teams) == 4
    (finding,) = findings(streamed)
    assert (finding.seconds, finding.ranks) == (pytest.approx(3), tuple(range(12)))
    assert Case(streamed).openmp_overhead == Case(data).openmp_overhead


def test_taus_files_give_the_overhead_of_the_recording_that_they_came_from(tmp_path):
    recording = RECORDINGS / "version1/openmp"
    tausample("export", recording, "--format", "tau", "-o", tmp_path / "tau")
    ours, taus = (Case(read_measurements(p)).openmp_overhead for p in (recording, tmp_path / "tau"))
    assert ours.threads == taus.threads == 3
    for part in ("useful", "serial", "imbalance"):
        assert getattr(taus, part) == pytest.approx(getattr(ours, part), abs=0.005)
