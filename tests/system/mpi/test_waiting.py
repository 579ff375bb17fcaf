"""Waiting in MPI, against the times at which the program's ranks entered their calls."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from support import without_stolen_time
from support.parallel import launcher

from tausample.analysis.waiting.call_sites import Waiting
from tausample.loaders.recording.loading import read_measurements
from tausample.recording import reader
from tausample.runtime.waiting.reader import LOGGED_CALLS

MATCHED = {"rotating", "together", "halves", "two_lines", "rare"}
COLLECTIVES = MATCHED | {"late_root", "non_blocking"}
POINT_TO_POINT = {"receive", "large", "exchange", "wait_all"}


class Truth:
    """What the ledgers say, in seconds by way. A rank waits until the last one arrives."""

    def __init__(self):
        meetings = defaultdict(list)
        self.ways = {}  # by source line
        self.waiting = defaultdict(Counter)  # and by rank
        # How long calls went on after that. A rank without a core may then seem to wait.
        self.doubt = Counter()
        for rank in range(4):
            for entry in Path(f"ledger.{rank}").read_text().splitlines():
                way, line, meeting, needs_others, began, ended = entry.split()
                self.ways[int(line)] = way
                meetings[way, meeting].append((rank, int(needs_others), float(began), float(ended)))
        for (way, _), calls in meetings.items():
            senders = [began for _, needs_others, began, _ in calls if not needs_others]
            last = max(senders or [began for _, _, began, _ in calls])
            self.doubt[way] += max(ended - max(last, began) for _, _, began, ended in calls)
            for rank, needs_others, began, _ in calls:
                self.waiting[way][rank] += needs_others * max(last - began, 0)

    def of_mean_rank(self, ways):
        seconds = sum(sum(self.waiting[way].values()) for way in ways) / 4
        return pytest.approx(seconds, abs=max(seconds / 10, sum(map(self.doubt.get, ways))))


def check_against_ledger(recording):
    truth, found, estimated = recording.truth, defaultdict(Counter), set()
    for site in Waiting(read_measurements(recording.path)).by_call_site():
        if way := truth.ways.get(site.caller.line):
            found[way].update(dict(zip(site.ranks.tolist(), site.waiting / 1e9, strict=True)))
            if site.is_estimate:
                estimated.add(way)
    assert truth.waiting.keys() == COLLECTIVES | POINT_TO_POINT == MATCHED | estimated
    assert not MATCHED & estimated
    for way, by_rank in truth.waiting.items():
        tolerance = max(by_rank.values()) / 20 + truth.doubt[way]
        assert dict(found[way]) == pytest.approx(dict(by_rank), abs=tolerance), way
    waiting = recording.summary["waiting"]
    assert waiting["collectives"] == truth.of_mean_rank(COLLECTIVES)
    assert waiting["point_to_point"] == truth.of_mean_rank(POINT_TO_POINT)


@pytest.mark.alone
def test_an_ordinary_user_gets_the_waiting_of_each_rank_at_each_line(perf, build):
    program = build("waiting.c", compiler="mpicc.openmpi")
    # Waiting ranks must give way to one that wakes up, on a machine of any size.
    command = [*launcher("openmpi", 4), "--mca", "mpi_yield_when_idle", 1, program]

    def record():
        recording = perf.run(*command, rate=None)
        recording.truth = Truth()  # before another run replaces the ledgers
        return recording

    check_against_ledger(without_stolen_time(record, most_stolen=0.01))


def logged_instances(recording):
    """For each rank's thread, the numbers of the collectives that it has logged."""
    (file,) = reader.read(recording.path)
    rows, found = file.whole("collectives"), defaultdict(set)
    for thread, number in zip(rows["thread"].tolist(), rows["number"].tolist(), strict=True):
        found[thread].add(number)
    return list(found.values())


@pytest.mark.alone
def test_the_log_of_a_long_run_stays_small_and_its_ranks_agree(perf, build):
    program = build("waiting.c", compiler="mpicc.mpich")
    first, second = logged_instances(perf.run(*launcher("mpich", 2), program, 10**6, rate=None))
    assert max(len(first), len(second)) < LOGGED_CALLS / 3
    common = first & second
    assert len(common) > 300 and set(range(50)) < common and max(common) > 900_000


def test_measuring_adds_no_message(perf, build):
    """Open MPI's own monitor counts all messages, those within collectives too."""
    program = build("waiting.c", compiler="mpicc.openmpi")
    monitor = ["--mca", "pml_monitoring_enable", 2, "--mca", "pml_monitoring_enable_output", 3]

    def messages(name, *options):
        output = ["--mca", "pml_monitoring_filename", name]
        command = [*launcher("openmpi", 2), *monitor, *output, program, 500]
        recording = perf.run(*command, options=options, rate=None)
        texts = [Path(f"{name}.{rank}.prof").read_text() for rank in (0, 1)]
        return recording, [re.findall(r"(?m)^[EI]\t.*msgs sent", text) for text in texts]

    (timed, with_wrappers), (untimed, without) = messages("timed"), messages("not", "--no-preload")
    assert len(logged_instances(timed)) == 2 and not logged_instances(untimed)
    assert with_wrappers == without and all(without)


def test_mpi4py_and_fortran_are_matched_too(perf, build):
    script = "from mpi4py import MPI\nfor step in range(3): MPI.COMM_WORLD.Barrier()"
    fortran = build("ring.F90", "-DF08", compiler="mpif90.openmpi")
    for command in (["/usr/bin/python3", "-c", script], [fortran]):
        recording = perf.run(*launcher("openmpi", 2), *command, rate=None)
        calls = read_measurements(recording.path).blocking_calls
        assert calls["is_collective"].any() and calls["is_matched"][calls["is_collective"]].all()
