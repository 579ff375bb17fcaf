"""Exports, against readers that we did not write and the rules of TAU's own."""

import csv
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import PROGRAMS, ROOT, Recording, line_of, tausample
from support.tau_support import APPLICATION, write_profile

SVG = "{http://www.w3.org/2000/svg}"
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


def go_pprof(*arguments):
    command = ["go", "tool", "pprof", "-nodefraction=0", "-nodecount=100000", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not result.stderr
    return result.stdout


def test_the_merged_format(folder):
    for rank, time in enumerate((10, 30)):
        rows = [(APPLICATION, 1, 1, 5, 5 + time), ("a<b", 1, 0, time, time)]
        write_profile("run", rows, place=f"{rank}.0.0")
    write_profile("run", [(APPLICATION, 1, 0, 5, 5)], [("size", 2, 3, 1, 2, 10)], place="2.0.0")
    text = tausample("export", "run", "--format", "tau-merged", "-o", "-").stdout
    blocks = ElementTree.fromstring(f"<all>{text}</all>")
    assert [each.findtext("name") for each in blocks.iter("event")] == [APPLICATION, "a<b"]
    assert [each.get("node") for each in blocks.iter("thread")] == ["0", "1", "2"]
    assert blocks[2].findtext("profile/interval_data") == "\n0 1 1 5 35\n1 1 0 30 30\n"
    assert blocks[3].findtext("profile/atomic_data") == "\n0 2 3 1 2 10\n"
    statistics = {
        each.get("derivedentity"): float(each.findtext("derivedinterval_data").split()[-1])
        for each in blocks.iterfind("*/*[@derivedentity]")
    }
    assert statistics == pytest.approx(
        {"total": 40, "mean_all": 40 / 3, "stddev_all": pd.Series([10, 30, 0]).std(ddof=0)}
        | {"mean_no_null": 20, "stddev_no_null": 10, "min_no_null": 10, "max_no_null": 30}
    )


def test_googles_pprof(hybrid, folder):
    tausample("export", hybrid, "--format", "pprof", "-o", "out.pb.gz")
    recording = Recording(hybrid)
    table, samples = recording.table, recording.samples

    def top(*options):
        """Flat and cumulative values by name, and the sum of the flat ones."""
        text = go_pprof("-top", *options, "out.pb.gz")
        rows = re.findall(r"^ *(\d+)n?s? +\S+% +\S+% +(\d+)n?s? +\S+% +(.*)$", text, re.MULTILINE)
        return {n: (int(a), int(b)) for a, b, n in rows}, sum(int(row[0]) for row in rows)

    assert "File: phases\nType: cpu" in go_pprof("-top", "out.pb.gz")
    counts, total = top("-sample_index=samples")
    assert total == samples["calls"].sum()
    assert counts["step"][0] == samples["calls"][samples["function"] == "step"].sum() > 0
    assert counts["main"][1] == recording.through("main").total()
    of_rank = top("-sample_index=samples", "-tagfocus=rank=^0$")[1]
    assert of_rank == samples["calls"][samples["rank"] == 0].sum()
    for index, kind in (("cpu", "sample"), ("blocked", "blocked"), ("wall", "timer")):
        rows, total = top(f"-sample_index={index}", "-unit=ns")
        assert total == pytest.approx(table["exclusive"][table["kind"] == kind].sum() * 1e9)
    assert rows["solve"][1] == pytest.approx(recording.times()["solve"] * 1e9)
    assert top("-sample_index=calls")[0]["MPI_Barrier()"][0] == 40
    line = line_of("phases.c", "/* stepping")
    assert f"step {PROGRAMS}/phases.c:{line}" in top("-lines", "-sample_index=samples")[0]


def flame_frames(path):
    """Depth, name, milliseconds, and the left and right edges."""
    frames = []
    for group in ElementTree.parse(path).findall(f"{SVG}g[@id='frames']/{SVG}g"):
        name, time = re.fullmatch(r"(.*) \(([\d,.]+) ms, .*%\)", group[0].text).groups()
        left, width = (float(group[1].get(key)) for key in ("x", "width"))
        depth = int(group.get("data-depth"))
        frames.append((depth, name, float(time.replace(",", "")), left, left + width))
    return frames


def test_flame_graph(hybrid, folder):
    tausample("export", hybrid, "--format", "flamegraph", "-o", "out.svg", "--threads", 0)
    table, frames = Recording(hybrid).table, flame_frames("out.svg")
    inside = table[(table["number"] == 0) & (table["kind"] != "timer")]
    assert frames[0][:3] == (0, "all", pytest.approx(inside["exclusive"].sum() * 1e3, abs=0.001))
    for depth, _, time, left, right in frames[1:]:
        assert (right - left) / 1180 == pytest.approx(time / frames[0][2], abs=1e-4)
        below = (each for each in frames if each[0] == depth - 1)
        assert any(each[3] - 0.03 <= left and right <= each[4] + 0.03 for each in below)
    assert {"solve", "step", "MPI_Barrier()", "main"} <= {frame[1] for frame in frames}
    assert re.findall(r"https?://[^\"]*", Path("out.svg").read_text()) == [SVG.strip("{}")]


def test_flame_graph_in_a_browser(folder):
    name = "</title><script>alert(1)</script>]]>"
    rows = [(APPLICATION, 1, 2, 0, 4000), (name, 1, 0, 1000, 1000), ("other", 1, 0, 3000, 3000)]
    write_profile("run", rows)
    tausample("export", "run", "--format", "flamegraph", "-o", "out.svg")
    assert [each[1:3] for each in flame_frames("out.svg")] == [("all", 4), ("other", 3), (name, 1)]
    browser = [
        ROOT / "tools/offline-chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={folder}/browser",
    ]
    browser += ["--disable-gpu", "--dump-dom"]
    address = f"{(folder / 'out.svg').as_uri()}#zoom=2&search=ALERT"
    page = subprocess.run([*browser, address], capture_output=True, check=True).stdout
    svg = ElementTree.fromstring(page)
    groups = svg.findall(f"{SVG}g[@id='frames']/{SVG}g")
    assert [group.get("class") for group in groups] == ["caller", "hidden", "found"]
    assert float(groups[2][1].get("width")) == pytest.approx(1180) and groups[2][2].text == name
    assert svg.findtext(f"{SVG}text[@id='matched']") == "ALERT: 25.00%"
    assert len(svg.findall(f".//{SVG}script")) == 1


@pytest.mark.parametrize("format_name", ["csv", "parquet"])
def test_tables(hybrid, folder, format_name):
    tausample("export", hybrid, "--format", format_name, "-o", "out")
    table, ours = getattr(pd, f"read_{format_name}")("out"), Recording(hybrid).table
    keys, values = (
        ["rank", "number", "node", "kind"],
        ["calls", "subcalls", "exclusive", "inclusive"],
    )
    assert table[keys].values.tolist() == ours[keys].values.tolist()
    assert table[values].to_numpy() == pytest.approx(ours[values].to_numpy())
    assert table["calls"][(table["function"] == "step") & (table["kind"] == "timer")].sum() == 40


def test_cells_never_become_formulas(folder):
    names = ["=1+1", "+a", "-a", "@SUM(A1)", "a;=1+1", 'a,"=b', "operator=", "\x1b[0m"]
    write_profile("run", [(name, 1, 0, 5, 5) for name in names], Hostname=" =host")
    text = tausample("export", "run", "--format", "csv", "-o", "-").stdout
    rows = list(csv.DictReader(text.splitlines()))
    safe = ["'=1+1", "'+a", "'-a", "'@SUM(A1)", "a;'=1+1", 'a,"=b', "operator=", "\\x1b[0m"]
    assert [row["function"] for row in rows[1:]] == safe
    assert (rows[0]["host"], rows[0]["parent"]) == ("' =host", "-1")
    tausample("export", "run", "--format", "parquet", "-o", "out")
    assert pd.read_parquet("out")["function"].tolist()[1:] == names


@pytest.mark.parametrize("format_name", ["tau", "tau-merged", "flamegraph", "pprof", "csv"])
def test_a_failed_export_leaves_what_was_there(folder, format_name):
    write_profile("run", [(f"timer {number}", 1, 0, 5, 5) for number in range(200)])
    command = ("export", "run", "--format", format_name, "-o")
    tausample(*command, "old")

    def contents():
        return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}

    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        failures = [tausample(*command, output, status=2).stderr for output in ("old", "new")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("File too large" in text for text in failures) and contents() == before


def test_awkward_names_survive_every_output(profiler):
    place = Path(os.fsdecode(b'a "dir" [with] {all}; #\xff\xc3\xa9'))
    place.mkdir()
    for name in ("names.cpp", "spin.h"):
        shutil.copy(PROGRAMS / name, place)
    subprocess.run(
        ["g++", "-std=c++20", "-O2", "-g", "names.cpp", "-o", "my prog"], cwd=place, check=True
    )
    recording = profiler.run(place / "my prog", "# <b>", "two\nlines")
    assert "Version::operator<=>" in recording.info_text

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
    assert "operator<=>" in tausample("report", "out", "--view", "flat").stdout
    for name in ("tau-merged", "flamegraph", "pprof", "csv", "parquet"):
        tausample("export", recording.path, "--format", name, "-o", name)
    assert "operator<=>" in tausample("report", "tau-merged", "--view", "flat").stdout
    assert "operator<=>" in go_pprof("-top", "pprof")
    assert any("operator<=>" in frame[1] for frame in flame_frames("flamegraph"))
    for table in (pd.read_csv("csv"), pd.read_parquet("parquet")):
        assert functions <= set(table["function"].dropna())
