"""What TAU's formats have no place for: estimates without samples, and ranks that are no nodes."""

import re

import pytest
from support import RECORDINGS, Recording, TauProfile, tausample

pytestmark = pytest.mark.usefixtures("folder")
RING, PERF = RECORDINGS / "version1/mpi", RECORDINGS / "version1/perf"


@pytest.mark.parametrize("format", ["tau", "tau-merged"])
def test_estimated_kernel_time_is_read_back_as_no_sample(format):
    taken = Recording(PERF).info["samples"]["taken"]
    for source, output in ((PERF, "once"), ("once", "twice")):
        tausample("export", source, "--format", format, "-o", output)
        report = tausample("report", output, "--view", "flat").stdout
        assert f"; {taken} samples" in report and "[SAMPLE] [kernel]" in report


def receivers(names):
    found = (re.search(r"Message size sent to (\w+ \d+)$", name) for name in names)
    return [match[1] for match in found if match]


def pairs(source, *options):
    return tausample("report", source, "--view", "matrix", *options).stdout.partition("Pairs")[2]


@pytest.mark.parametrize("earlier", [None, "0-2", "1-2"])
def test_peers_are_the_nodes_of_the_files(earlier):
    """In the stored ring, each of three ranks sends to the next."""
    source = RING
    if earlier:
        tausample("export", RING, "--format", "tau", "-o", source := "first", "--ranks", earlier)
    for ranks, expected in (("1-2", ["node 1", "rank 0"]), ("1", ["rank 2"]), ("2", ["rank 0"])):
        tausample("export", source, "--format", "tau", "-o", ranks, "--ranks", ranks)
        for node, receiver in enumerate(expected):
            assert receivers(TauProfile(f"{ranks}/profile.{node}.0.0").events) == [receiver]
        assert pairs(ranks) == pairs(RING, "--ranks", ranks) != ""
    # This layout heads each thread with its rank, and so names peers by theirs.
    printed = tausample("report", source, "--style", "pprof", "--ranks", 1).stdout
    assert "NODE 1;" in printed and receivers(printed.splitlines()) == ["node 2"]
