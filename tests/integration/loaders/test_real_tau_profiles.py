"""Profiles that TAU itself wrote. They are not ours to ship, so these tests skip without them.

They lie in ../shared/data beside the checkout, or in the folder that TAUSAMPLE_TAU_PROFILES names.
Each folder in it may have a pprof.txt, with what `pprof -a` printed. TAUSAMPLE_PARAPROF names
TAU's `paraprof`, which then reads our merged files.
"""

import dataclasses
import json
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, tausample
from support.tau_support import assert_same_profile, values_of

import tausample as library
from tausample.exporters.tau import tau_rows
from tausample.loaders.sources import read_measurements

TOP = Path(os.environ.get("TAUSAMPLE_TAU_PROFILES", ROOT.parent / "shared/data")).resolve()
if not (TOP.is_dir() or "TAUSAMPLE_TAU_PROFILES" in os.environ):
    pytest.skip(f"no real TAU profiles: {TOP} is absent", allow_module_level=True)  # noqa: TID251
MARKS = ("profile.0.0.0", "tauprofile.xml", "MULTI__*")
SOURCES = sorted({path.parent for mark in MARKS for path in TOP.rglob(mark)})
VIEWS = (
    "flat",
    "calls",
    "tree",
    "callers",
    "source",
    "time",
    "kernel",
    "io",
    "memory",
    "mpi",
    "matrix",
)
each_source = pytest.mark.parametrize("source", SOURCES, ids=lambda p: str(p.relative_to(TOP)))


def plain(name):
    """Without what the model does not keep: columns, spaces and an unwound frame's callee."""
    name = re.sub(r"\[UNWIND\] (?:(?! => ).)* \[@\] ", "[UNWIND] ", " ".join(name.split()))
    return re.sub(r"\{(-?\d+), ?\d+\}(-\{[\d,]+\})?", r"{\1,0}", name)


def as_path(name):
    """[ANY CALL] has no position, so only the last member keeps one."""
    *callers, last = plain(name).split(" => ")
    return (*(each.replace("[ANY CALL] ", "").partition(" [{")[0] for each in callers), last)


def check_rows(theirs, ours):
    """A path that TAU cut at its front is the sum of ours that end with it."""
    is_cut = any("[ANY CALL]" in name for name in ours.names)
    ours = ours.merged(as_path)
    theirs = theirs.merged(as_path)
    for path, values in zip(theirs.names, theirs.values, strict=True):
        # TAU counts a flat frame once for each time that it is on a stack.
        is_flat = len(path) == 1
        if (is_flat and path[0].startswith("[UNWIND]")) or not values[0]:
            continue
        if "[CALLSITE]" in path[-1]:
            continue
        is_meant = [each == path if is_flat else each[-len(path) :] == path for each in ours.names]
        found = ours.values[is_meant].sum(axis=0)[[0, 1, *range(2 - len(values), 0)]]
        compared = 3 if is_cut and not is_flat else None  # recursion may lower inclusive time
        assert found[:compared] == pytest.approx(values[:compared], abs=0.51), path


def check_events(theirs, ours):
    theirs, ours = theirs.merged(plain), ours.merged(plain)
    ours = dict(zip(ours.event_names, ours.events, strict=True))
    for name, values in zip(theirs.event_names, theirs.events, strict=True):
        if values[0] and " : " not in name:
            assert ours[name] == pytest.approx(values, rel=1e-9), name
        elif values[0]:
            front, last = name.partition(" : ")[0] + " : ", re.split(" : | => ", name)[-1]
            last = last.partition(" [{")[0]
            assert (
                sum(v[0] for n, v in ours.items() if n.startswith(front) and last in n) >= values[0]
            )


def test_there_are_profiles():
    assert SOURCES


@each_source
def test_the_model_has_the_files_numbers(source):
    """Rows are worked out again from the tree, and not passed on."""
    data = read_measurements(source)
    rebuilt = tau_rows.listed(dataclasses.replace(data, listings=None, presentation={}))
    for thread, listing in data.listings.by_thread.items():
        check_rows(listing, rebuilt.by_thread[thread])
        check_events(listing, rebuilt.by_thread[thread])


@pytest.mark.parametrize("printed", sorted(TOP.rglob("pprof.txt")), ids=lambda p: p.parent.name)
def test_pprofs_layout(printed):
    assert tausample("report", printed.parent, "--style", "pprof").stdout == printed.read_text()


@each_source
def test_export_and_load(source, folder):
    for name, output in (("tau", "files"), ("tau-merged", "merged.xml")):
        tausample("export", source, "--format", name, "-o", output)
        assert_same_profile(source, output)


@each_source
def test_every_command(source, folder):
    for view in VIEWS:
        result = tausample("report", source, "--view", view, status=None)
        assert result.returncode == 0 or "No call of MPI" in result.stderr
    facts = json.loads(tausample("info", source, "--json").stdout)
    assert facts["threads"] == len(library.load(source).threads)
    for name in ("folded", "flamegraph", "pprof", "csv", "parquet"):
        tausample("export", source, "--format", name, "-o", name)


def statistics_in(path):
    """By statistic and row."""
    blocks = ElementTree.fromstring(b"<all>" + path.read_bytes().replace(b"\0", b"") + b"</all>")
    names = {each.get("id"): each.findtext("name") for each in blocks.iter("event")}
    return {
        (block.get("derivedentity"), names[id]): list(map(float, values))
        for block in blocks.iterfind("*/*[@derivedentity]")
        for id, *values in map(str.split, block.findtext("derivedinterval_data").split("\n")[1:-1])
    }


@pytest.mark.parametrize("merged", sorted(TOP.rglob("tauprofile.xml")), ids=lambda p: p.parent.name)
def test_merged_statistics_are_taus(merged, folder):
    tausample("export", merged, "--format", "tau-merged", "-o", ".")
    ours, theirs = statistics_in(folder / "tauprofile.xml"), statistics_in(merged)
    for key, values in theirs.items():
        # TAU's minimum of subcalls can be -1, and the clock comes first in ours.
        if values[0] > 0 or key in ours:
            assert sorted(ours[key][2:]) == pytest.approx(sorted(values[2:]), abs=1), key
            assert ours[key][0] == pytest.approx(values[0], abs=0.01), key


@pytest.mark.skipif(
    "TAUSAMPLE_PARAPROF" not in os.environ, reason="TAUSAMPLE_PARAPROF does not name TAU's paraprof"
)
@each_source
def test_paraprof_reads_the_merged_format(source, folder):
    tausample("export", source, "--format", "tau-merged", "-o", "tauprofile.xml")
    Path("dumped").mkdir()
    command = [os.environ["TAUSAMPLE_PARAPROF"], "--dump", "../tauprofile.xml"]
    subprocess.run(command, cwd="dumped", check=True, env=os.environ | {"HOME": str(folder)})
    assert values_of(library.load("dumped")) == values_of(library.load(source))
