"""Exports, against readers that we did not write and the rules of TAU's own."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import PROGRAMS, Recording, line_of, tausample

ROW = re.compile(r'"(.*)" (\d+) (\d+) (\d+) (\d+) 0 GROUP="(.*)" ')


def read_tau(path):
    first, heading, *rows, last = Path(path).read_text().split("\n")[:-1]
    assert first == f"{len(rows)} templated_functions_MULTI_TIME" and last == "0 aggregates"
    assert max(len(row.encode()) for row in rows) < 65536
    xml = ElementTree.fromstring(
        heading.removeprefix("# Name Calls Subrs Excl Incl ProfileCalls # ")
    )
    metadata = {each.findtext("name"): each.findtext("value") for each in xml}
    parsed = {m[1]: (*map(int, m.groups()[1:5]), m[6]) for m in map(ROW.fullmatch, rows)}
    assert len(parsed) == len(rows) and next(iter(parsed)) == ".TAU application"
    assert next(iter(metadata.items())) == ("Metric Name", "TIME")
    for name in parsed:
        *callers, last = re.split(r" +=> ", name)
        assert last in parsed and (not callers or name.rpartition(" => ")[0].rstrip() in parsed)
    return metadata, parsed


def load_in_hatchet(folder):
    import hatchet

    return hatchet.GraphFrame.from_tau(str(folder)).dataframe


def test_tau_files(hybrid, folder):
    tausample("export", hybrid, "--format", "tau", "-o", "out")
    threads = Recording(hybrid).profile.threads
    assert set(os.listdir("out")) == {
        f"profile.{t.rank}.0.{t.number}" for t in threads.itertuples()
    }
    metadata, rows = read_tau("out/profile.1.0.0")
    assert metadata["Hostname"] == os.uname().nodename and metadata["Executable"].endswith(
        "/phases"
    )
    source = PROGRAMS / "phases.c"
    solve = f"solve [{{{source}}} {{{line_of('phases.c', 'void solve') + 1},0}}]"
    assert rows[solve][:2] == (1, 40) and rows[solve][4] == "TAU_DEFAULT"
    barrier = rows[f".TAU application => {solve} => MPI_Barrier()"]
    assert barrier[:2] == (20, 0) and barrier[4] == "TAU_CALLPATH|MPI"
    sample = f"[SAMPLE] step [{{{source}}} {{{line_of('phases.c', '/* stepping')}}}]"
    calls, subcalls, exclusive, inclusive, group = rows[sample]
    assert (subcalls, exclusive, inclusive, group) == (0, 1000 * calls, 1000 * calls, "TAU_SAMPLE")
    (path,) = (name for name in rows if name.endswith(f" => {sample}"))
    assert re.search(r"\]  => \[CONTEXT\] step .*?\]  => \[UNWIND\] _start ", path)
    assert rows[path][4] == "TAU_UNWIND|TAU_SAMPLE|TAU_CALLPATH"


def test_hatchet_loads_a_single_thread(hybrid, folder):
    tausample("export", hybrid, "--format", "tau", "-o", "out", "--ranks", 1, "--threads", 0)
    assert os.listdir("out") == ["profile.0.0.0"]
    assert read_tau("out/profile.0.0.0")[0]["Rank"] == "1"
    loaded, samples = load_in_hatchet("out"), Recording(hybrid).samples
    ours = samples["exclusive"][(samples["rank"] == 1) & (samples["number"] == 0)].sum()
    assert loaded["time"][loaded["name"].str.startswith("[SAMPLE]")].sum() == pytest.approx(
        ours * 1e6
    )
    assert loaded["Calls"][loaded["name"] == "MPI_Barrier()"].sum() == 20


def test_forked_processes_are_contexts_of_their_rank(bpf, build):
    program = build("timed.cpp")
    in_rank = bpf.run("sh", "-c", f"PMI_RANK=0 {program} fork; true")
    tausample("export", in_rank.path, "--format", "tau", "-o", "out")
    assert sorted(os.listdir("out")) == [f"profile.0.{context}.0" for context in range(5)]
    tausample("export", bpf.run(program, "fork").path, "--format", "tau", "-o", "out")
    assert sorted(os.listdir("out")) == [f"profile.{process}.0.0" for process in range(5)]


def test_taus_own_files_are_not_replaced(hybrid, folder):
    Path("profile.0.0.0").write_text("theirs")
    assert (
        "did not write"
        in tausample("export", hybrid, "--format", "tau", "-o", ".", status=2).stderr
    )
    assert os.listdir() == ["profile.0.0.0"] and Path("profile.0.0.0").read_text() == "theirs"


def test_folded_stacks(bpf, build):
    recording = bpf.run("sh", "-c", f"{build('zero.c')}; {build('simple.c')}")
    tausample("export", recording.path, "--format", "folded", "-o", "stacks")
    text = Path("stacks").read_text()
    counts = [int(line.rpartition(" ")[2]) for line in text.splitlines()]
    assert sum(counts) == recording.info["samples"]["taken"]
    assert re.search(r"^_start;.*;main;read;.*vfs_read_\[k\];.* \d+$", text, re.MULTILINE)
    assert re.search(r";main;outer;inner_\[i\] \d+$", text, re.MULTILINE)
    assert tausample("export", recording.path, "--format", "folded", "-o", "-").stdout == text


def test_awkward_names_survive_every_output(profiler):
    place = Path(os.fsdecode(b'a "dir" [with] {all}; #\xff\xc3\xa9'))
    place.mkdir()
    for name in ("names.cpp", "spin.h"):
        shutil.copy(PROGRAMS / name, place)
    subprocess.run(
        ["g++", "-std=c++20", "-O2", "-g", "names.cpp", "-o", "my prog"], cwd=place, check=True
    )
    recording = profiler.run(place / "my prog", "# <b>", "two\nlines")
    assert "Version::operator<=>" in recording.result.stderr

    functions = set(recording.samples["function"].dropna())
    assert any(len(name) > 100_000 and name.startswith("void enormous<") for name in functions)
    assert any("operator()" in name for name in functions)
    spaceship = recording.samples[recording.samples["function"].str.contains("<=>", na=False)]
    assert all(
        re.search(r'a "dir" \[with\] \{all\}; #.+é/names.cpp$', file) for file in spaceship["file"]
    )
    assert recording.profile.threads["name"][0] == 'a"b <&> # \\xff\x1b[0m'

    outputs = [
        tausample("report", recording.path, "--view", view).stdout
        for view in ("flat", "tree", "source")
    ]
    outputs.append(tausample("export", recording.path, "--format", "folded", "-o", "-").stdout)
    for text in outputs:
        assert "operator<=>" in text and "void enormous<" in text and "\x1b" not in text
    assert "my prog" in tausample("info", recording.path).stdout
    recording.profile.nodes.to_csv("nodes.csv")

    tausample("export", recording.path, "--format", "tau", "-o", "out")
    metadata, _ = read_tau("out/profile.0.0.0")
    assert (
        metadata["Thread Name"].startswith('a"b <&> # ')
        and "two\nlines" in metadata["Command Line"]
    )
    names = " ".join(load_in_hatchet("out")["name"])
    assert "operator<= >" in names and "void enormous<" in names and "operator()" in names
