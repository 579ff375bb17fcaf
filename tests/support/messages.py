"""Compares a recording of programs/messages.c with that program's own ledger."""

import re
from collections import Counter

from support import tausample
from support.parallel import Ledger, events_of, metadata_of

BEFORE_THE_LEDGER = ("Init", "Comm_rank", "Type_vector", "Type_commit", "Comm_split")


def once(*names):
    return Counter({(f"MPI_{name}",): 1 for name in names})


def check_messages(recording, earlier_calls):
    for rank in range(4):
        ledger = Ledger(rank)
        assert recording.calls(rank=rank) == ledger.calls + earlier_calls
        assert events_of(recording, rank) == ledger.events
    assert metadata_of(recording, "MPI Cartesian Coordinates") == dict(
        enumerate(["(1,1)", "(1,0)", "(0,1)", "(0,0)"])
    )
    assert set(metadata_of(recording, "MPI Cartesian Dimensions").values()) == {"(2,2)"}
    paused = recording.info["paused_share"] * recording.info["duration"]
    assert paused > 0.02

    pairs = tausample("report", recording.path, "--view", "matrix").stdout.partition("Pairs")[2]
    cells = re.findall(r"([\d,]+) +(\d+) +\S+ (\d) -> (\d)", pairs)
    expected = Counter()
    for rank in range(4):
        for name, (count, total, _, _) in Ledger(rank).events.items():
            if match := re.fullmatch(r"Message size (sent to|fetched from) node (\d)", name):
                pair = (str(rank), match[2])[:: 1 if match[1] == "sent to" else -1]
                expected.update({(*pair, "bytes"): total, (*pair, "count"): count})
    assert len(cells) == 16
    for total, count, *pair in cells:
        assert total == f"{expected[*pair, 'bytes']:,}" and int(count) == expected[*pair, "count"]

    view = tausample("report", recording.path, "--view", "mpi", "--ranks", 2, "-n", 0).stdout
    sites = view.partition("Call sites")[2].partition("Waiting")[0]
    found = Counter()
    for calls, name, line in re.findall(
        r"(\d+) +\S+ (MPI_\w+)\(\) in \w+ \[{messages.c} {(\d+)}]", sites
    ):
        found[name, int(line)] += int(calls)
    assert (
        not Ledger(2).lines - found and (found - Ledger(2).lines).total() == earlier_calls.total()
    )
