"""Waiting in MPI and its findings, in built recordings of ten seconds whose answers are known."""

import json

import pytest
from support import tausample
from support.built_jobs import Calls, Rank, write_job

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.loaders.recording.loading import read_measurements
from tausample.profile import selection
from tausample.text.ranges import Ranges

MICROSECOND, MEGABYTE = 1e-6, 1 << 20
CODES = ("load_imbalance", "late_sender", "small_messages")


@pytest.fixture
def case_of(tmp_path):
    def load(*worlds, host_count=1, ranks=None):
        folder = write_job(tmp_path / "job", *worlds, host_count=host_count)
        chosen = selection.Selection(ranks=ranks and Ranges(ranks))
        return Case(selection.apply(read_measurements(folder), chosen))

    return load


def reduces(*times, **more):
    return Calls("MPI_Allreduce", list(times), **{"members": 2} | more)


def waiting_by_rank(case):
    ranks = case.waiting.by_rank()
    return pytest.approx(
        ((ranks["collectives"] + ranks["point_to_point"]) / 1e9).tolist(), abs=1e-3
    )


def verdicts(case):
    """The code, function, ranks and seconds of each finding on MPI."""
    return [
        (each.code, each.cause and each.cause.function, each.ranks, round(each.seconds, 1))
        for each in diagnosis.findings(case)
        if each.code in CODES
    ]


IN_TURN = [Rank([reduces(0.5, 2.5, 0.5, 1.5)]), Rank([reduces(1.5, 0.5, 1.5, 0.5)])]


@pytest.mark.parametrize("host_count", [1, 2])
def test_the_last_ranks_call_is_the_transfer_whatever_the_clocks(case_of, host_count):
    case = case_of(IN_TURN, host_count=host_count)
    assert waiting_by_rank(case) == [3, 2]
    assert case.waiting.of_mean_rank() == (2.5, 0, 0)


def test_streamed_files_give_the_same_waiting(tmp_path):
    folder = write_job(tmp_path / "job", IN_TURN, host_count=2)
    waiting = json.loads(tausample("report", folder, "--json").stdout)["waiting"]
    assert waiting == {"collectives": 2.5, "point_to_point": 0, "estimated": 0}


def test_a_selected_rank_keeps_its_waiting(case_of):
    assert case_of(IN_TURN, ranks="1").waiting.of_mean_rank() == (2, 0, 0)


def test_worlds_and_communicators_are_matched_apart(case_of):
    quick = [Rank([reduces(0.1, 0.2)]), Rank([reduces(0.3, 0.1)])]
    halves = [
        Rank([reduces(time, group=group)]) for time, group in ((1, 2), (2, 2), (4, 3), (3, 3))
    ]
    case = case_of(IN_TURN, quick, halves)
    assert waiting_by_rank(case) == [3, 2, 0.1, 0.2, 0, 1, 1, 0]
    assert case.waiting.of_mean_rank().estimated == 0


def test_a_rare_wait_counts_although_only_the_waiting_rank_logged_it(case_of):
    sampled, times = {0: 0, 8: 3, 16: 3}, [0.01] * 20
    late = reduces(*times, rarities=sampled)
    waits = reduces(*times[:-1], 5.01, rarities=sampled | {19: 0})
    assert waiting_by_rank(case_of([Rank([waits]), Rank([late])])) == [5, 0]


def test_a_rare_slow_transfer_is_no_waiting(case_of):
    """All ranks log it for certain, whereas each other instance stands for eight."""
    calls = reduces(*[0.01] * 16, 5, rarities={0: 3, 8: 3, 16: 0})
    assert waiting_by_rank(case_of([Rank([calls]), Rank([calls])])) == [0, 0]


def test_with_a_missing_rank_waiting_is_an_estimate_and_nobody_is_blamed(case_of):
    waits = Rank([reduces(2, 2, members=3)], running={"solve": 6})
    case = case_of([waits, waits, None])
    assert case.waiting.of_mean_rank() == pytest.approx((4, 0, 4), abs=0.01)
    assert verdicts(case) == []


@pytest.mark.parametrize(
    ("receives", "sends", "size", "expected"),
    [
        ([1, 1], [MICROSECOND] * 2, 0, 2),  # it waits every time
        ([0.02, 0.52], [0.02] * 2, 64 * MEGABYTE, 0.5),  # its shortest call is the transfer
        ([0.12, 0.12], [0.02] * 2, 64 * MEGABYTE, 0.2),  # only the sender's shows the transfer
    ],
)
def test_a_receive_waits_for_what_exceeds_the_transfer(case_of, receives, sends, size, expected):
    receiver = Rank([Calls("MPI_Recv", receives, size=size)])
    case = case_of([receiver, Rank([Calls("MPI_Send", sends, size=size)])])
    assert waiting_by_rank(case) == [expected, 0]
    assert case.waiting.of_mean_rank() == pytest.approx((0, expected / 2, expected / 2), abs=1e-3)


def test_totals_alone_still_show_ranks_that_are_late_in_turn(case_of):
    rank = Rank([Calls("MPI_Barrier", [0.1] * 20, is_wrapped=False)])
    assert case_of([rank, rank]).waiting.of_mean_rank() == pytest.approx((2, 0, 2), abs=0.01)


def waits(seconds, function="MPI_Allreduce"):
    return [Calls(function, [seconds + MICROSECOND], members=2 * (function == "MPI_Allreduce"))]


def uneven(early, late, seconds=4, function="MPI_Allreduce"):
    return [Rank(waits(seconds, function), **early), Rank(waits(0, function), **late)]


def running(**by_stack):
    return {"running": {name.replace("__", " "): time for name, time in by_stack.items()}}


def in_turn(seconds, **both):
    """Each rank waits so long, in one of two calls. Only the first has the host's delays."""
    rest = {name: value for name, value in both.items() if name != "delays"}
    return [Rank([reduces(seconds, 0)], **both), Rank([reduces(0, seconds)], **rest)]


def sends(count, size, each, line=1):
    return Calls("MPI_Send", [each], line=line, size=size, repeats=count, is_wrapped=False)


def talks(receiving, count=1, **work):
    """A rank that receives so many messages, waiting so long in all, and sends as many."""
    receives = Calls("MPI_Recv", [receiving / count + MICROSECOND] * count)
    return Rank([receives, Calls("MPI_Send", [MICROSECOND] * count)], **running(**work))


def one_way(*then):
    """Rank 1 waits for rank 0, which runs the same function for longer. Both then make calls."""
    return [
        Rank([*waits(0, "MPI_Send"), *then], **running(solve=10)),
        Rank([*waits(6, "MPI_Recv"), *then], **running(solve=4)),
    ]


def queue(worker_count):
    return [talks(9.6, worker_count, hand_out=0.4), *[talks(0, integrate=10)] * worker_count]


def collects(worker_count):
    master = Rank([Calls("MPI_Recv", [10 / worker_count] * worker_count)])
    return [master, *[Rank(waits(0, "MPI_Send"), **running(integrate=10))] * worker_count]


JOBS = {
    "uneven work between exchanges": (
        [talks(6, solve=4), talks(0, solve=10)],
        [("load_imbalance", "solve", (1,), 3)],
    ),
    "a rank with little of the work is no master": (
        [talks(9.8, solve=0.2), talks(0, solve=10)],
        [("load_imbalance", "solve", (1,), 4.9)],
    ),
    "a reduction that is made of a message and a broadcast": (
        one_way(Calls("MPI_Bcast", [MICROSECOND], members=2)),
        [("load_imbalance", "solve", (0,), 3)],
    ),
    "the same work, but messages one way": (one_way(), [("late_sender", "solve", (0,), 3)]),
    "a barrier is no answer": (
        one_way(Calls("MPI_Barrier", [MICROSECOND], members=2)),
        [("late_sender", "solve", (0,), 3)],
    ),
    "an exchange that waits for one rank's own function": (
        [talks(4, solve=6), talks(0, solve=6, pack=4)],
        [("late_sender", "pack", (1,), 2)],
    ),
    "ranks that work one after the other": (
        [talks(7, solve=3), talks(3, solve=7)],
        [("late_sender", "solve", (1,), 5)],
    ),
    "rank 0 only receives": (collects(1), [("late_sender", "integrate", (1,), 5)]),
    "rank 1 only receives": (collects(1)[::-1], [("late_sender", "integrate", (0,), 5)]),
    "rank 1 only acknowledges": (
        [talks(0, solve=10), talks(10)],
        [("late_sender", "solve", (0,), 5)],
    ),
    "a master with one worker": (queue(1), [("load_imbalance", None, (0,), 4.8)]),
    "a master with three workers": (queue(3), [("load_imbalance", None, (0,), 2.4)]),
    "a master with many workers": (queue(7), []),
    "a master in the same interpreter as its workers": (
        [talks(9, 7, interpret=1), *[talks(0, interpret=10)] * 7],
        [],
    ),
    "a master that only collects from many": (collects(7), []),
    "a master that waits for one slow worker": (
        [talks(10, 5), talks(0, integrate=10), *[talks(5, integrate=5)] * 4],
        [("load_imbalance", "integrate", (1,), 4)],
    ),
    "the function with the excess, and not the hottest": (
        uneven(running(solve=5, assemble=1), running(solve=5, assemble=5)),
        [("load_imbalance", "assemble", (1,), 2)],
    ),
    "the late rank's own caller of a common kernel": (
        uneven(running(solve__kernel=6), running(solve__kernel=6, refine__kernel=4)),
        [("load_imbalance", "refine", (1,), 2)],
    ),
    "the common caller of several functions": (
        uneven(running(solve=6), running(solve=6, refine__split=2, refine__merge=2)),
        [("load_imbalance", "refine", (1,), 2)],
    ),
    "two causes share the seconds": (
        uneven(running(solve=4), running(solve=4, refine=3.6, save=2.4), seconds=6),
        [("load_imbalance", "refine", (1,), 1.8), ("load_imbalance", "save", (1,), 1.2)],
    ),
    "a rank that writes": (
        uneven(running(solve=6), running(solve=6) | {"blocked": {"save": 4}}),
        [("load_imbalance", "save", (1,), 2)],
    ),
    "waiting only in MPI_Finalize": (
        uneven(running(solve=6), running(solve=10), function="MPI_Finalize"),
        [("load_imbalance", "solve", (1,), 2)],
    ),
    "a rank that lost its CPU": (uneven(running(solve=6), running(solve=6) | {"preempted": 4}), []),
    "ranks that lose their CPUs in turn": (in_turn(3, running={"solve": 4}, preempted=3), []),
    "a slight imbalance": (uneven(running(solve=8.5), running(solve=10), seconds=1.5), []),
    "ranks with extra work in turn": (
        in_turn(2, running={"solve": 6, "refine": 2}, delays={"refine": 1.9, "solve": 0.1}),
        [("load_imbalance", "refine", (0, 1), 2)],
    ),
    "turns too short for the samples": (
        in_turn(3, running={"solve": 4, "refine": 3}),
        [("load_imbalance", None, (0, 1), 3)],
    ),
    "the jitter of a healthy run": (in_turn(1.5, running={"solve": 8.5}), []),
    "a late sender": (
        [
            Rank(waits(4, "MPI_Recv"), running={"solve": 6}),
            Rank(waits(0, "MPI_Send"), running={"solve": 6, "pack": 4}),
        ],
        [("late_sender", "pack", (1,), 2)],
    ),
    "a late sender that then waits for its receiver": (
        [
            Rank(waits(5, "MPI_Recv") + waits(0), running={"unpack": 5}),
            Rank(waits(0, "MPI_Send") + waits(5), running={"pack": 5}),
        ],
        [("late_sender", "pack", (1,), 5)],
    ),
    "a slow network": (
        [Rank([Calls("MPI_Recv", [0.01] * 990)], running={"solve": 0.1})] * 2,
        [],
    ),
    "the latency of a collective on many ranks": (
        [Rank([Calls("MPI_Barrier", [0.01] * 990)], running={"solve": 0.1})] * 64,
        [],
    ),
    "a flood, for which another rank waits": (
        [
            Rank([sends(5 * 10**6, 8, MICROSECOND), *waits(0)], running={"solve": 5}),
            Rank(waits(5), running={"solve": 5}),
        ],
        [("small_messages", "exchange", (0,), 5)],
    ),
    "many large messages": ([Rank([sends(10**5, 10**5, 40 * MICROSECOND)])] * 2, []),
    "small messages that cost little": ([Rank([sends(10**6, 8, MICROSECOND)])] * 2, []),
}


@pytest.mark.parametrize("name", JOBS)
def test_findings(case_of, name):
    ranks, expected = JOBS[name]
    assert verdicts(case_of(ranks)) == expected


def test_a_master_is_told_that_it_only_hands_out_work(case_of):
    (finding,) = diagnosis.findings(case_of(queue(1)))
    assert finding.message.startswith("Rank 0 does next to no work")
    assert "only hands out work" in finding.advice


def test_a_late_receiver_is_not_called_a_sender(tmp_path):
    sender = Rank(waits(4, "MPI_Send"), **running(solve=6))
    receiver = Rank(waits(0, "MPI_Recv"), **running(solve=6, unpack=4))
    text = tausample("report", write_job(tmp_path / "job", [sender, receiver])).stdout
    assert "Late receiver in unpack" in text and "sender" not in text


def test_a_flood_is_blamed_on_its_own_line(case_of):
    rank = Rank([sends(5 * 10**6, 8, MICROSECOND, line=7), sends(10**4, 10**6, 1e-4, line=9)])
    (finding,) = (f for f in diagnosis.findings(case_of([rank, rank])) if f.code in CODES)
    assert (finding.cause.line, finding.ranks, finding.seconds) == (7, (0, 1), 5)


def test_each_world_is_judged_by_itself(case_of):
    even = uneven(running(solve=10), running(solve=10), seconds=0)
    case = case_of(even, uneven(running(solve=6), running(solve=10)))
    assert verdicts(case) == [("load_imbalance", "solve", (3,), 2)]
