"""Python's lines as mpi4py's call sites, and in the stacks of a job that hangs."""

import json
import re
from collections import Counter

from support import ROOT, as_ordinary_user, line_of, read_until, tausample
from support.parallel import launcher

from tausample.analysis import communication
from tausample.catalog.groups import Group
from tausample.loaders.recording.loading import read_measurements

PYTHON, SCRIPTS = "/usr/bin/python3", ROOT / "tests/programs/python"


def test_each_call_counts_for_the_users_line(profiler, folder):
    packages = folder / "site-packages"
    packages.mkdir()
    (packages / "installed.py").write_text("def synchronise(comm):\n    comm.Barrier()\n")
    command = (PYTHON, SCRIPTS / "mpi_lines.py", packages)
    recording = profiler.run(*launcher("openmpi", 2), *command, rate=None)
    ledger = {tuple(place): count for place, count in json.loads(recording.result.stdout)}

    counted, others = Counter(), {}
    for call in communication.Calls(read_measurements(recording.path)).by_call_site():
        function, caller = call.site.function.removesuffix("()"), call.caller
        others[function] = caller.function
        if function in ("MPI_Barrier", "MPI_Bcast"):
            assert caller.group == Group.PYTHON
            counted[function, caller.function, caller.file, caller.line] += call.calls.sum()
    assert counted == {place: 2 * count for place, count in ledger.items()}
    assert (others["MPI_Init_thread"], others["MPI_Finalize"]) == ("<module>", "[Python's exit]")


def at(function, mark):
    return f"{function} (hang.py:{line_of('python/hang.py', mark)})"


def test_ranks_that_hang_are_grouped_by_line(has_bpf, folder, start):
    job = start(*as_ordinary_user(), *launcher("openmpi", 4), PYTHON, SCRIPTS / "hang.py")
    try:
        for _ in range(4):
            read_until(job.stdout, "ready")
        for prefix in ([], as_ordinary_user()):
            text = tausample("stacks", "--pid", job.pid, prefix=prefix).stdout
            groups = dict(re.findall(r"(?ms)^(ranks? \S+) (.*?)\n\n", text))
            assert list(groups) == ["rank 2", "rank 3", "ranks 0-1"] and "_PyEval" not in text, text
            for group, mark in zip(groups.values(), ("a lock", "odd", "usual"), strict=True):
                assert group.endswith(f"{at('step', mark)}\n    {at('<module>', 'calls step')}")
            assert f"rank 3, in MPI_Barrier, called by {at('step', 'odd')}" in text
            assert f"rank 2, in {at('step', 'a lock')}, asleep in futex" in text
    finally:
        job.terminate()
        job.wait()
