"""MPI under both implementations: by wrappers when launched, and by uprobes when attached."""

import re
from collections import Counter

import pytest
from parallel import Ledger, attached, events_of, launcher, metadata_of, summed_up
from support import line_of, probes, tausample

LIBRARIES = ["openmpi", "mpich"]
BEFORE_THE_LEDGER = ("Init", "Comm_rank", "Type_vector", "Type_commit", "Comm_split")
FORTRAN_BINDINGS = {
    "mpif.h": ["-fallow-argument-mismatch", "-w"],
    "mpi": ["-DMODULE"],
    "mpi_f08": ["-DF08"],
}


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


@pytest.mark.parametrize(("library", "backend"), [("openmpi", "bpf"), ("mpich", "perf")])
def test_launched_messages_are_exact(request, build, library, backend, monkeypatch):
    monkeypatch.setenv("SPARE_ROOM", "1")
    profiler, program = (
        request.getfixturevalue(backend),
        build("messages.c", "-w", compiler=f"mpicc.{library}"),
    )
    recording = profiler.run(*launcher(library, 4), program, rate=None)
    check_messages(recording, once(*BEFORE_THE_LEDGER))
    assert not [each for each in recording.complaints if re.search("MPI|essage|imer", each)]


@pytest.mark.parametrize("library", LIBRARIES)
def test_attached_messages_are_exact(bpf, build, start, library):
    recording = attached(bpf, start, library, 4, build("messages.c", "-w", compiler=f"mpicc.{library}"))
    check_messages(recording, Counter())
    assert ": 168." in recording.warning("their buffer's size")
    assert recording.warning("probed since").startswith("MPI: ")


def check_ring(recording, earlier_calls):
    both = once(
        *("Comm_split", "Type_contiguous", "Type_commit", "Irecv", "Isend", "Waitall", "Alltoallv"),
        *("Comm_get_attr", "Get_processor_name", "Allreduce", "Finalize", "Wtime"),
    )
    both += once("Wtime") + earlier_calls
    assert recording.calls(rank=0) == both + Counter({("MPI_Send",): 5})
    assert recording.calls(rank=1) == both + Counter({("MPI_Recv",): 5})
    sizes, (first, second) = (
        [24, 48, 72, 96, 120, 56],
        (events_of(recording, rank) for rank in (0, 1)),
    )
    assert first["Message size sent to node 1"] == summed_up(sizes)
    assert second["Message size received from all nodes"] == summed_up(sizes)
    assert second["Message size sent to node 0"] == summed_up([56])
    assert first["Message size for all-to-all"] == summed_up([24])
    view = tausample("report", recording.path, "--view", "mpi").stdout
    assert f"MPI_Send() in MAIN__ [{{ring.F90}} {{{line_of('ring.F90', 'the send')}}}]" in view


@pytest.mark.parametrize("binding", FORTRAN_BINDINGS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_fortran_calls_count_once(bpf, build, start, library, binding):
    program = build("ring.F90", *FORTRAN_BINDINGS[binding], compiler=f"mpif90.{library}")
    # Asking for probes as well changes nothing.
    options = probes("MPI_S*", "MPI_SEND")
    check_ring(
        bpf.run(*launcher(library, 2), program, options=options, rate=None),
        once("Init", "Comm_rank"),
    )
    check_ring(attached(bpf, start, library, 2, program), Counter())
