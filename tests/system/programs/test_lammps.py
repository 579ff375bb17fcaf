"""Debian's LAMMPS: stripped, with no frame pointers, on two ranks."""

import re
import subprocess
from collections import Counter

import pytest
from support import MPIRUN, ROOT, Recording, is_whole, tausample

from tausample.text.cpp_names import without_parameters

pytestmark = pytest.mark.alone

LAMMPS = [*MPIRUN, "lmp", "-in", ROOT / "examples/melt.in", "-log", "none", "-var", "steps", 2000]


@pytest.fixture(scope="module")
def melt(has_bpf, open_folder):
    """One run, seen by perf and by tausample at once."""
    path, perf_data = open_folder / "melt", open_folder / "melt.data"
    perf = [
        "perf",
        "record",
        "--no-buildid-cache",
        "-q",
        "-e",
        "cpu-clock",
        "-F",
        997,
        "-o",
        perf_data,
        "--",
    ]
    result = tausample("run", "-o", path, "--probe", "MPI_Allreduce", "--", *LAMMPS, prefix=perf)
    return Recording(path, result), perf_data


def test_stacks_reach_the_root_and_finish_in_bpf(melt):
    recording, _ = melt
    roots = Counter()
    for node, calls in zip(recording.samples["node"], recording.samples["calls"], strict=True):
        names = [frame.function for frame in recording.frames(node)[:3]]
        starts = {"__libc_start_main", "start_thread", "_dl_start", "_dl_init"}
        roots[bool(starts.intersection(names))] += calls
    assert roots[True] >= 0.98 * roots.total()  # exec and exit have no user stack
    whole = sum(count for stack, count in recording.stacks.items() if is_whole(stack))
    assert whole >= 0.99 * recording.stacks.total()
    samples = recording.info["samples"]
    assert samples["whole"] >= 0.99 * samples["taken"] and samples["lost"] == 0
    assert samples["walked_later"] < 0.1 * samples["taken"]


def test_top_functions_agree_with_perf(melt):
    recording, perf_data = melt
    command = [
        "perf",
        "report",
        "-i",
        perf_data,
        "--stdio",
        "--comm",
        "lmp",
        "--percentage",
        "relative",
        "-s",
        "sym",
    ]
    report = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    theirs = {
        name: float(share) for share, name in re.findall(r"([\d.]+)%\s+\[\.\] (LAMMPS\S+)", report)
    }
    ours = Counter()
    for stack, count in recording.stacks.items():
        if stack[-1].startswith("LAMMPS"):
            ours[without_parameters(stack[-1])] += 100 * count / recording.stacks.total()
    assert [name for name, _ in ours.most_common(2)] == list(theirs)[:2]
    for name in list(theirs)[:5]:
        assert ours[name] == pytest.approx(theirs[name], abs=5)


def test_the_timer_is_in_both_ranks_and_results_are_unchanged(melt):
    recording, _ = melt
    counts = [recording.calls(rank=rank)[("MPI_Allreduce",)] for rank in (0, 1)]
    assert counts[0] == counts[1] > 100 and not recording.info["probed_since"]
    plain = subprocess.check_output(list(map(str, LAMMPS)), text=True)
    table = re.compile(r"^\s*Step.*?(?=^Loop time)", re.MULTILINE | re.DOTALL)
    assert table.search(plain)[0] == table.search(recording.result.stdout)[0]


def test_its_own_timing_table_agrees(melt):
    recording, _ = melt
    output, table = recording.result.stdout, recording.table
    theirs = {
        name: float(mean)
        for name, mean in re.findall(r"^(\w+) +\| [\d.e-]+ +\| (\S+)", output, re.M)
    }
    parts = {"Pair": "PairLJCut::compute", "Neigh": "Neighbor::build", "Comm": "CommBrick::"}
    ours = Counter()
    leaves = table[(table["kind"] != "timer") & (table["exclusive"] > 0)]
    for node, seconds in zip(leaves["node"], leaves["exclusive"], strict=True):
        path = " ".join(str(each.function) for each in recording.ancestry(node))
        ours.update({part: seconds / 2 for part, text in parts.items() if text in path})
    for part in parts:
        assert ours[part] == pytest.approx(theirs[part], abs=0.04 * sum(theirs.values()))
    messages = recording.times()[["MPI_Send", "MPI_Irecv", "MPI_Wait", "MPI_Sendrecv"]].sum() / 2
    assert 0 < messages < 1.05 * theirs["Comm"]
