"""The MPI view's shares are of the same wall time as every other view's."""

from support.stack_profiles import StackProfile, frame, timer

from tausample.exporters.sections import worded
from tausample.views import mpi
from tausample.views.request import Request


def test_a_thread_that_makes_no_calls_counts_in_wall_time():
    work = frame("work", "/home/ann/app")
    profile = StackProfile().thread(4).timed(2, timer("MPI_Send")).sampled(2, work)
    profile.thread(4, number=1).sampled(4, work)
    heading, calls, *_ = mpi.sections(Request(data=profile.measurements()))
    assert worded(heading.notes[0]) == (
        "In MPI calls: 25.0% of wall time, and 50.0% of the calling threads' time"
    )
    assert calls.rows[0].values[0] == 0.25
