"""A node's collector that lacks descriptors or time: every rank still has its timers."""

import pytest
from support import Recording, tausample
from support.nodes import finished, patched
from support.parallel import launcher

REFUSE_ALL_BUT_THE_FIRST = """
from tausample.errors import TausampleError
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.bpf.backend import BpfBackend
def refusing(adopt):
    def once(self, pid):
        if hasattr(self, "has_adopted"):
            raise TausampleError("No room.")
        self.has_adopted = adopt(self, pid)
    return once
PerfBackend.adopt, BpfBackend.adopt = refusing(PerfBackend.adopt), refusing(BpfBackend.adopt)
"""
# It stays busy with other work for longer than a process waits for one that is stopped.
FALL_BEHIND = """
import time
from tausample.sampler.session.arena_requests import ArenaRequests
answer = ArenaRequests._answer
def late(self):
    self.busy_until = getattr(self, "busy_until", time.monotonic() + 11.5)
    while time.monotonic() < self.busy_until:
        time.sleep(0.1)
    answer(self)
ArenaRequests._answer = late
"""


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$0"; :']], ids=["itself", "in a script"])
def test_a_rank_that_cannot_be_adopted_has_its_timers(profiler, programs, wrapper):
    run = [*patched(REFUSE_ALL_BUT_THE_FIRST), "-o", "out", "--trace", "--"]
    result = finished(*profiler.prefix, *launcher("mpich", 3), *run, *wrapper, programs["mpich"])
    recording = Recording("out")
    assert "recorded 3 ranks" in result.stderr and recording.info["ended"] == "the ranks ended"
    for rank in range(3):
        calls = recording.calls(rank=rank)
        assert [calls[f"MPI_{name}",] for name in ("Init", "Barrier", "Finalize")] == [1, 1, 1]
    assert (recording.table["exclusive"] >= 0).all()
    assert recording.complaints == [recording.warning("have their timers, but no samples")]
    assert "MPI_Barrier" in tausample("report", "out", "--view", "mpi").stdout


def test_a_rank_that_cannot_be_adopted_is_blocked_while_it_sleeps(profiler):
    run = [*patched(REFUSE_ALL_BUT_THE_FIRST), "--blocked", "-o", "out", "--"]
    finished(*profiler.prefix, *launcher("mpich", 2), *run, "sleep", 1)
    table = Recording("out").table
    waits = table[table["kind"].isin(["blocked", "preempted"])].groupby("rank")["exclusive"].sum()
    assert len(waits) == 2 and (waits > 0.8).all()


def test_a_collector_that_is_behind_costs_no_rank_its_timers(perf, programs):
    finished(
        *perf.prefix, *patched(FALL_BEHIND), "-o", "out", *launcher("mpich", 2), programs["mpich"]
    )
    recording = Recording("out")
    assert [recording.calls(rank=rank)["MPI_Init",] for rank in (0, 1)] == [1, 1]
    assert not recording.info["counters"].get("timer_processes_gave_up")
