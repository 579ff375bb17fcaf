"""Reports and the pandas tables, on two ranks of programs/phases.c."""

import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from support import PROGRAMS, TAUSAMPLE, Recording, line_of, tausample

import tausample as library

COLUMNS = ("share", "exclusive", "inclusive", "calls", "subcalls", "per_call", "min", "max")


def report(source, *options):
    """Rows by name. In the tree view the first of each name."""
    rows = {}
    for line in tausample("report", source, "-n", 0, *options).stdout.splitlines():
        if match := re.match(r"((?: *[\d.,]+ | *- )+)[|` -]*(.+)", line):
            numbers = [
                float(word.replace(",", "").replace("-", "nan")) for word in match[1].split()
            ]
            rows.setdefault(match[2], dict(zip(COLUMNS, numbers, strict=False)))
    return rows


def named(rows, start):
    return [row for name, row in rows.items() if name.startswith(start)]


def at(function, mark):
    return f"[SAMPLE] {function} [{{phases.c}} {{{line_of('phases.c', f'/* {mark}')}}}]"


@pytest.mark.alone
def test_the_tables(hybrid):
    profile = library.load(hybrid)
    threads = profile.threads
    assert set(threads["rank"][~threads["launcher"]]) == {0, 1} and threads["launcher"].any()
    assert set(threads["host"]) == {os.uname().nodename}
    assert set(profile.values["metric"]) == {"TIME"}
    assert set(profile.nodes["kind"]) == {
        "timer",
        "context",
        "unwind",
        "sample",
        "blocked",
        "preempted",
    }
    assert set(profile.nodes["parent"]) - {-1} <= set(profile.nodes.index)
    assert "OMPI_COMM_WORLD_RANK" in set(profile.metadata["name"])
    assert Recording(hybrid).calls(rank=1) == {
        ("solve",): 1,
        ("solve", "step"): 20,
        ("solve", "MPI_Barrier"): 20,
        **{(f"MPI_{name}",): 1 for name in ("Init", "Comm_rank", "Finalize")},
    }
    roots = profile.values[profile.values["node"] == 0].set_index("thread")["inclusive"]
    assert roots.to_numpy() == pytest.approx(
        (threads["end"] - threads["start"]).to_numpy(), abs=1e-3
    )


def test_inclusive_is_exclusive_plus_the_children(hybrid):
    table = Recording(hybrid).table
    children = table[table["kind"] != "context"].groupby(["thread", "parent"])["inclusive"].sum()
    for row in table.itertuples():
        assert row.inclusive == pytest.approx(
            row.exclusive + children.get((row.thread, row.node), 0)
        )


@pytest.mark.alone
def test_mean_min_and_max_over_ranks(hybrid):
    both, first, second = (
        report(hybrid, *ranks) for ranks in ((), ("--ranks", 0), ("--ranks", "1-9"))
    )
    for name in (at("step", "stepping"), "MPI_Barrier()"):
        times = first[name]["inclusive"], second[name]["inclusive"]
        assert both[name]["exclusive"] == pytest.approx(sum(times) / 2, abs=1)
        assert (both[name]["min"], both[name]["max"]) == (min(times), max(times))
        assert "min" not in first[name]
    assert first[at("step", "stepping")]["exclusive"] == pytest.approx(400, rel=0.25)
    assert second[at("step", "stepping")]["exclusive"] == pytest.approx(800, rel=0.25)
    (solve,) = named(both, "solve [")
    assert (solve["calls"], solve["subcalls"]) == (1, 40)
    assert both[".TAU application"]["share"] == 100


@pytest.mark.alone
def test_the_tree_nests_samples_under_timers(hybrid):
    text = tausample("report", hybrid, "--view", "tree").stdout
    order = (
        r"%Time +Exclusive +Inclusive +#Call +#Subrs +Inclusive",
        r"\.TAU application",
        r"-solve \[",
        r"-step \[",
        r"\[CONTEXT\] step",
        r"\[UNWIND\] main",
        r"\[SAMPLE\] step",
    )
    assert re.search(".*".join(order), text, re.DOTALL) and "\x1b" not in text


def test_resolutions_keep_the_total(hybrid):
    expected = {
        "line": at("step", "stepping"),
        "function": "[SAMPLE] step [{phases} {0}]",
        "file": "[SAMPLE] [{phases.c} {0}]",
        "module": "[SAMPLE] [{phases} {0}]",
    }
    totals = []
    for resolution, name in expected.items():
        text = tausample("report", hybrid, "-n", 0, "--ranks", 1, "--resolution", resolution).stdout
        assert name in text
        totals.append(sum(int(line.split()[3]) for line in text.splitlines() if "[SAMPLE]" in line))
    assert len(set(totals)) == 1


@pytest.mark.alone
def test_collapse_charges_the_calling_line_and_keeps_callbacks(hybrid):
    plain, collapsed = (
        report(hybrid, "--ranks", 0, *o)
        for o in ((), ("--collapse", "libmpi", "--collapse", "libc"))
    )
    waiting = collapsed[at("solve", "waiting")]["calls"]
    assert waiting >= 0.95 * plain["[CONTEXT] MPI_Barrier()"]["calls"] > 0
    assert not any("libmpi" in name or "msort" in name for name in collapsed)
    assert collapsed[at("set_up", "sorting")]["calls"] > 0
    assert named(collapsed, "[SAMPLE] compare")[0]["calls"] > 0
    assert collapsed[at("step", "stepping")] == plain[at("step", "stepping")]


def test_under_a_timer(hybrid):
    rows = report(hybrid, "--under", "solve")
    assert named(rows, "solve [")[0]["share"] == 100 and not named(rows, "[SAMPLE] spin")
    assert rows["MPI_Barrier()"]["inclusive"] == report(hybrid)["MPI_Barrier()"]["inclusive"]


@pytest.mark.alone
def test_under_a_sampled_function(hybrid):
    rows = report(hybrid, "--under", "set_up", "--sort", "inclusive")
    assert (
        named(rows, "[SAMPLE] spin")
        and not named(rows, "[SAMPLE] step")
        and not named(rows, "solve")
    )
    on_cpu = sum(row["exclusive"] for name, row in rows.items() if name.startswith("[SAMPLE]"))
    assert on_cpu == pytest.approx(500, rel=0.25)
    assert rows[".TAU application"]["inclusive"] == rows["[CONTEXT] .TAU application"]["inclusive"]


@pytest.mark.alone
def test_from_and_to_split_the_run(hybrid):
    profile = library.load(hybrid)

    def time_in(function, **span):
        part = profile.select(ranks=[1], **span)
        table = part.values.join(part.nodes, on="node")
        return table["exclusive"][(table["function"] == function)].sum()

    edges = [tenth / 10 for tenth in range(1, int(profile.threads["end"].max() * 10))]
    for edge in edges:
        assert time_in("step", end=edge) + time_in("step", start=edge) == pytest.approx(
            time_in("step"), abs=0.21
        )
    # Some moment has the set-up before it and the end of the solver after it.
    edge = next(edge for edge in edges if time_in("spin", start=edge) == 0)
    assert time_in("step", start=edge) > 0 == time_in("compare", start=edge)
    assert named(report(hybrid, "--to", edge), "[SAMPLE] spin")
    assert not named(report(hybrid, "--from", edge + 0.1), "[SAMPLE] compare")


def test_threads_and_launchers(hybrid):
    assert not named(report(hybrid, "--threads", "1-9"), "solve")
    assert (
        "mean of 3 ranks and launchers"
        in tausample("report", hybrid, "--view", "flat", "--launchers").stdout
    )


@pytest.mark.parametrize("view", ["flat", "tree", "source"])
@pytest.mark.parametrize("width", [60, 80, 132])
def test_it_fits_the_terminal(hybrid, view, width):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
    with subprocess.Popen(
        [*TAUSAMPLE, "report", hybrid, "--view", view], stdout=theirs, env=os.environ
    ):
        os.close(theirs)
        text = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
    os.close(ours)
    assert max(map(len, text.splitlines())) <= width and "step" in text


def test_loops_and_inlined_functions_are_levels(bpf, build):
    for compiler in ("gcc", "clang"):
        recording = bpf.run(build("loops.c", compiler=compiler))
        text = tausample(
            "report", recording.path, "--view", "tree", "--loops", "--min-percent", 20
        ).stdout
        rows = re.findall(r"loop at \S+|(?<=\] )(?:main|multiply|dot)\b", text)
        loop = {
            m: f"loop at loops.c:{line_of('loops.c', f'/* {m}')}"
            for m in ("repeating", "rows", "columns", "innermost")
        }
        expected = [
            "main",
            loop["repeating"],
            "main",
            "multiply",
            loop["rows"],
            loop["columns"],
            "multiply",
            "dot",
            loop["innermost"],
            "dot",
        ]
        assert rows[: len(expected)] == expected, text
        flat = report(recording.path, "--loops")
        around = flat[f"{loop['rows']} in multiply"]
        assert flat[f"{loop['innermost']} in dot"]["share"] > around["share"] / 2
        assert "loop at" not in tausample("report", recording.path, "--view", "tree").stdout


def test_the_source_view(bpf, build):
    shutil.copy(PROGRAMS / "spin.h", ".")
    source = Path(shutil.copy(PROGRAMS / "shares.c", "shares.c"))
    subprocess.run(["gcc", "-O2", "-g", source], check=True)
    recording = bpf.run("./a.out", 0.03)

    def view(*options):
        return tausample("report", recording.path, "--view", "source", *options).stdout

    clean = view()
    line = re.search(r"([\d.]+) +([\d.]+) +[\d.]* +(\d+) +BURN\(4 \* unit\)", clean)
    assert int(line[3]) == line_of("shares.c", "/* third")
    assert float(line[2]) == pytest.approx(120, rel=0.25) and clean.index("four:") < clean.index(
        "two:"
    )

    Path("moved").mkdir()
    saved_on_windows = b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n")
    Path("moved/shares.c").write_bytes(saved_on_windows)
    source.touch()
    assert "newer than the binary" in view()
    source.unlink()
    assert "--source-dir" in view()
    assert view("--source-dir", "moved") == clean


def test_under_a_function_includes_its_parallel_regions(bpf, build):
    recording = bpf.run(build("openmp.c", "-fopenmp"))
    (spin,) = named(
        report(recording.path, "--under", "region", "--resolution", "function"), "[SAMPLE] spin"
    )
    assert (
        spin["calls"] == recording.samples["calls"][recording.samples["function"] == "spin"].sum()
    )


def test_python_takes_ranks_as_the_command_line_does(hybrid):
    profile = library.load(hybrid)
    for ranks in (1, [1], "1", "1-5"):
        assert set(profile.select(ranks=ranks).threads["rank"]) == {1}
    assert "--ranks names 5" in profile.select(ranks="0,5").warnings[-1]
