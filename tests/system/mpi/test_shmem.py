"""OpenSHMEM under oshrun."""

from collections import Counter

import pytest
from support import tausample
from support.parallel import Ledger, attached, events_of, launcher


@pytest.mark.parametrize("is_attached", [False, True])
def test_calls_sizes_and_peers_are_exact(bpf, build, start, is_attached):
    program = build("symmetric.c", compiler="oshcc")
    if is_attached:
        recording, earlier = attached(bpf, start, "shmem", 3, program), Counter()
        earlier["shmem_finalize",] = 1  # the library's own, at exit
    else:
        recording = bpf.run(*launcher("shmem", 3), program, rate=None)
        earlier = Counter({("shmem_init",): 1, ("shmem_my_pe",): 1})
    for rank in range(3):
        assert recording.calls(rank=rank) == Ledger(rank).calls + earlier
        assert events_of(recording, rank) == Ledger(rank).events
    profile = recording.tau_profile()
    assert profile.groups["shmem_int_put()"] == "SHMEM"
    assert profile.events["Symmetric Heap Used (KB)"][:3] == [4, 6080 / 1024, 80 / 1024]
    # PE 1 puts 77 bytes into PE 2, which also gets 37 from it.
    assert " 114 " in tausample("report", recording.path, "--view", "matrix").stdout
    memory = tausample("report", recording.path, "--view", "memory").stdout
    peaks = memory.partition("symmetric heap\n")[2].splitlines()[2:]
    assert [line.split()[0] for line in peaks] == ["6,080"] * 3
    assert "In OpenSHMEM" in tausample("report", recording.path, "--view", "mpi").stdout
