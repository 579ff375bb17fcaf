"""POP's efficiencies and the split of wall time, on profiles whose answers are known."""

import pytest
from support.stack_profiles import LIBC, StackProfile, frame, timer

from tausample.analysis.findings.case import Case
from tausample.analysis.overview import overview
from tausample.catalog.groups import Group
from tausample.exporters.summary import words

INIT, BARRIER, FINALIZE = map(timer, ("MPI_Init", "MPI_Barrier", "MPI_Finalize"))
REGION, TASK, WAIT = (
    timer(f"OpenMP_{name} f", Group.OPENMP)
    for name in ("Parallel_Region", "Implicit_Task", "Sync_Region_Barrier_Implicit")
)
MAIN = frame("main", "/home/ann/app", "a.c", 3)


def both(factors):
    return pytest.approx((factors.load_balance, factors.communication))


def two_ranks(**times):
    """5 s before MPI_Init, 1 s in it, 10 s of which 4 and 8 are work, and 2 s in MPI_Finalize."""
    profile = StackProfile()
    for rank, waiting in enumerate((6, 2)):
        profile.thread(18, rank=rank, **times).timed(1, INIT).timed(waiting, BARRIER)
        profile.timed(2, FINALIZE)
    return Case(profile.measurements()).efficiency


def test_only_the_time_between_init_and_finalize_counts():
    found = two_ranks(mpi_init=5, mpi_finalize=16)
    assert both(found.whole) == (0.75, 0.8) and found.elapsed_seconds == 10
    assert not found.includes_start_and_end and found.openmp is None


def test_an_unknown_start_counts_as_useful_and_is_marked():
    found = two_ranks()
    assert both(found.whole) == (11 / 13, 13 / 15) and found.includes_start_and_end


def test_each_world_is_judged_against_its_own_slowest_rank():
    profile = StackProfile()
    for rank, (world, seconds) in enumerate([(0, 2), (0, 2), (1, 20), (1, 20)]):
        profile.thread(seconds, rank=rank, world=world).timed(seconds / 10, BARRIER)
    assert both(Case(profile.measurements()).efficiency.whole) == (1, 0.9)


def test_samples_stand_in_for_untimed_calls():
    profile = StackProfile()
    for rank, waiting in enumerate((6, 2)):
        call = frame("PMPI_Barrier", "/usr/lib/libmpi.so.40")
        profile.thread(10, rank=rank).sampled(waiting, MAIN, call).sampled(10 - waiting, MAIN)
    found = Case(profile.measurements()).efficiency
    assert both(found.whole) == (0.75, 0.8) and found.is_estimate


def test_workers_that_follow_one_another_are_one_thread():
    profile = StackProfile().thread(10).timed(8, REGION, TASK).timed(1, REGION, TASK, WAIT)
    for number, start in ((1, 1), (2, 5)):
        profile.thread(4, number=number, start=start, end=start + 4).timed(3, REGION, TASK)
    found = Case(profile.measurements()).efficiency
    assert found.threads == 2 and found.mpi is None
    assert both(found.whole) == (7.5 / 9, 0.9)


def test_plain_threads_have_no_efficiency():
    profile = StackProfile().thread(1).sampled(1, MAIN).thread(1, number=1).sampled(1, MAIN)
    assert Case(profile.measurements()).efficiency is None


def test_running_time_is_divided_by_timers_and_stacks():
    kernel = frame("copy_page", "[kernel.kallsyms]", group=Group.KERNEL)
    profile = StackProfile().thread(20).timed(5, BARRIER).timed(2, REGION, TASK, WAIT)
    profile.sampled(1, MAIN, kernel, timers=[BARRIER]).sampled(1, MAIN, kernel)
    profile.sampled(2, MAIN, frame("__GI___libc_write", LIBC), kernel)
    profile.sampled(1, MAIN, frame("fprintf", LIBC))
    profile.sampled(1, MAIN, frame("write", "/home/ann/app"))
    seconds = overview.of_profile(profile.measurements()).time.seconds
    running = {"compute": 9, "mpi": 4, "openmp": 2, "io": 3, "kernel": 2}
    assert seconds == pytest.approx(running | {"blocked": 0, "preempted": 0})


def test_mpi_io_is_told_apart():
    kernel = frame("copy_page", "[kernel.kallsyms]", group=Group.KERNEL)
    write = timer("MPI_File_write_all")
    profile = StackProfile().thread(10).timed(5, write).sampled(2, MAIN, kernel, timers=[write])
    found = overview.of_profile(profile.measurements())
    assert words.parts(found)[1:] == [
        ("MPI", 0.3, "30.0% in MPI-IO"),
        ("I/O", 0.2, "reading and writing"),
    ]
