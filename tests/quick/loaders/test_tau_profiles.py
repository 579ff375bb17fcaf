"""Loading TAU's profiles, on small ones whose truth is written down here."""

import gzip
import json
import re
from pathlib import Path

import pytest
from support import tausample
from support.tau_support import (
    APPLICATION,
    assert_same_profile,
    events_of,
    flat_rows,
    values_of,
    write_profile,
)

import tausample as library

pytestmark = pytest.mark.usefixtures("folder")

MAIN, STEP = "main [{/src/a.c} {3,0}]", "step [{/src/a.c} {20,0}]"
FLAT = [
    (APPLICATION, 1, 1, 1000, 100_000),
    (MAIN, 1, 6, 9000, 99_000),
    (STEP, 4, 104, 30_000, 80_000),
    ('say "hi"', 2, 0, 10_000, 10_000),
    ("tiny [THROTTLED]", 100, 0, 20_000, 20_000, "TAU_DISABLE"),
    ("MPI_Send()  ", 4, 0, 30_000, 30_000, "MPI"),
]
SAMPLES = [
    (f"[CONTEXT] {STEP}", 3, 0, 0, 30_000),
    (f"{STEP}  => [CONTEXT] {STEP}", 3, 0, 0, 30_000),
    (f"{STEP}  => [CONTEXT] {STEP}  => [SUMMARY] dot [{{/src/b.c}}]", 2, 0, 20_000, 20_000),
    (
        f"{STEP}  => [CONTEXT] {STEP}  => [SUMMARY] dot [{{/src/b.c}}] => "
        "[SAMPLE] dot [{/src/b.c} {7}]",
        *(2, 0, 20_000, 20_000),
    ),
    ("[SAMPLE] dot [{/src/b.c} {7}]", 2, 0, 20_000, 20_000),
    (
        f"{STEP}  => [CONTEXT] {STEP}  => [UNWIND] UNRESOLVED [@] step [{{/src/a.c}} {{22}}] => "
        "[SAMPLE] UNRESOLVED /lib/libm.so.6 ADDR 0x10",
        *(1, 0, 10_000, 10_000),
    ),
    ("[SAMPLE] UNRESOLVED /lib/libm.so.6 ADDR 0x10", 1, 0, 10_000, 10_000),
    ("[CALLSITE] MPI_Send() [@] [step] [{/src/a.c} {25}]", 4, 0, 30_000, 30_000),
]
EVENTS = [
    ("Message size sent to node 1", 4, 40, 10, 25, 3000),
    (f"Message size sent to node 1 : {STEP} => MPI_Send()  ", 4, 40, 10, 25, 3000),
    ("ratio : high", 2, 3, 1, 2, 10),
    (f"MEMORY LEAK! Heap Allocate <file=a.c, line=9> : {MAIN}", 2, 64, 64, 64, 8192),
    ("never", 0, 0, 0, 0, 0),
]
MERGED = """<profile_xml>
<definitions thread="*">
<metric id="0"><name>PAPI_TOT_INS</name></metric><metric id="1"><name>TIME</name></metric>
<event id="0"><name>.TAU application</name><group>TAU_USER</group></event>
<event id="1"><name>a &lt;b&gt;</name><group>TAU_USER</group></event>
<userevent id="0"><name>size</name></userevent>
</definitions>
</profile_xml>
<profile_xml>
<thread id="0.0.0.7" node="0" context="0" thread="0"><metadata></metadata></thread>
<profile thread="0.0.0.7">
<interval_data metrics="0 1 ">
0 1 2 5 12 1000 4000
1 2 0 7 7 3000 3000
</interval_data>
<atomic_data>
0 2 3 1 2 10
</atomic_data>
</profile>
</profile_xml>
\0<profile_xml>
<thread id="0.0.0.7" node="0" context="0" thread="0">
<metadata><attribute><name>Hostname</name><value>n1</value></attribute></metadata></thread>
<derivedprofile derivedentity="total"><derivedinterval_data metrics="0 1 ">
0 9 9 9 9 9 9
</derivedinterval_data></derivedprofile>
</profile_xml>
"""


def untidy(folder="run", **more):
    metadata = {"Executable": "/bin/a&b", "Hostname": "n&#49;", "TAU_Version": "2.35"}
    return write_profile(folder, FLAT + SAMPLES, EVENTS, **metadata | more)


def paths(source, metric="TIME"):
    values = values_of(library.load(source))
    return {" > ".join(path): row for (_, name, path), row in values.items() if name == metric}


def test_a_flat_profile_keeps_its_inclusive_times():
    untidy()
    for options in ((), ("--resolution", "function"), ("--collapse", "libm")):
        result = tausample("report", "run", "--view", "flat", *options)
        rows = flat_rows(result.stdout)
        assert rows[APPLICATION] == (1, 1, 1, 100) and rows["main [{a.c} {3,0}]"] == (1, 6, 9, 99)
        assert rows["step [{a.c} {20,0}]"] == (4, 104, 30, 80)
        assert rows["tiny [THROTTLED]"] == (100, 0, 20, 20) and rows['say "hi"'] == (2, 0, 10, 10)
        assert "no call paths" in result.stderr
    inside = flat_rows(tausample("report", "run", "--view", "flat", "--under", "step").stdout)
    assert inside[APPLICATION][3] == 80 and "MPI_Send()" not in inside
    assert (
        flat_rows(tausample("report", "run", "--view", "flat", "--under", "main").stdout)[
            APPLICATION
        ][3]
        == 99
    )


def test_samples_call_sites_and_events():
    untidy()
    found, context = paths("run"), "main > step > context step"
    assert found[context] == (3, 0, 0, 30_000)
    assert found[f"{context} > sample dot:7"] == (2, 0, 20_000, 20_000)
    assert found[f"{context} > unwind step:22 > sample /lib/libm.so.6"] == (1, 0, 10_000, 10_000)
    events = events_of(library.load("run")).loc[0, 0, 0]
    assert events.loc["ratio : high", ""].tolist() == [2, 1, 3, 2, 1]
    assert events.loc["Message size sent to node 1"]["count"].tolist() == [4, 4]
    assert "never" not in events.index
    views = {
        "matrix": r"100 +4 +25 0 -> 1",
        "mpi": r"30\.0 .* MPI_Send\(\) in step \[\{a.c\} \{25\}\]",
        "memory": r"Leaks: 128 bytes in 2 blocks",
        "source": r"dot: 20\.0 ms in itself",
        "callers": r"from +\[UNWIND\] step",
        "time": r"dot 67%",
        "kernel": r"30\.0 +100\.0 .* step",
        "io": "No I/O",
    }
    for view, expected in views.items():
        assert re.search(expected, tausample("report", "run", "--view", view).stdout), view


def test_paths_that_are_cut_claim_no_more_than_they_prove():
    """main calls a and b, both call c, and c calls d; f calls itself, and g and h each other."""
    pairs = [
        (f"{APPLICATION} => main", 1, 4, 0, 100),
        ("c => d", 5, 0, 40, 40),
        ("main => a", 1, 1, 1, 41),
        ("main => b", 1, 1, 1, 21),
        ("a => c", 1, 4, 10, 40),
        ("b => c", 1, 1, 10, 20),
        ("main => f", 1, 1, 2, 8),
        ("f => f", 3, 2, 6, 6),
        ("main => g", 1, 1, 10, 30),
        ("g => h", 1, 1, 10, 20),
        ("h => g", 1, 0, 10, 10),
    ]
    flat = {
        APPLICATION: (1, 1, 0, 100),
        **{"main": (1, 4, 0, 100), "a": (1, 1, 1, 41), "b": (1, 1, 1, 21), "c": (2, 5, 20, 60)},
        **{"d": (5, 0, 40, 40), "f": (4, 3, 8, 8), "g": (2, 1, 20, 30), "h": (1, 1, 10, 20)},
    }
    rows = [*((name, *values) for name, values in flat.items()), *pairs]
    rows = [(*row[:3], row[3] * 1000, row[4] * 1000) for row in rows]
    write_profile("run", rows)
    write_profile("backwards", rows[::-1])
    found = paths("run")
    assert found == paths("backwards")
    assert found["main > a > c"] == (1, 4, 10_000, 40_000)
    assert found["main > any c > d"] == (5, 0, 40_000, 40_000)
    assert found["main > f > f"] == (3, 2, 6000, 6000)
    assert [path for path in found if path.endswith("d")] == ["main > any c > d"]
    result = tausample("report", "run", "--view", "flat")
    assert flat.items() <= flat_rows(result.stdout).items() and "cut short" in result.stderr
    assert (
        flat_rows(tausample("report", "run", "--view", "flat", "--under", "c").stdout)["d"]
        == flat["d"]
    )


def test_phases_and_an_old_profile_with_no_application_timer():
    Path("profile.0.0.0").write_text(
        "5 templated_functions\n# Name Calls Subrs Excl Incl SumExclSqr ProfileCalls\n"
        '"int main() C [{a.c} {1,1}-{9,1}]" 1 1 1.5 10 0 0 GROUP="TAU_DEFAULT|TAU_PHASE"\n'
        '"f" 1 1 2.5 8.5 0 1\n2.5 8.5\n"g" 1 0 6 6E+00 0 0\n'
        '"int main() C [{a.c} {1,1}-{9,1}] => f" 1 1 2.5 8.5 0 0\n'
        '"int main() C [{a.c} {1,1}-{9,1}] => g" 1 0 6 6 0 0\n0 aggregates\n0 userevents\n'
    )
    found = paths(".")
    assert found[""][3] == 10 and found["int main() C"] == (1, 1, 1.5, 10)
    assert found["int main() C > f"] == (1, 1, 2.5, 8.5)
    assert list(library.load(".").select(under="main").nodes["group"])[1] == "phase"


def test_metrics_in_folders_and_with_no_time():
    counts = [(APPLICATION, 1, 1, 5, 1005), ("f", 1, 0, 1000, 1000), ("only", 1, 0, 0, 0)]
    write_profile("run/MULTI__PAPI_TOT_CYC", counts[::-1], metric="PAPI_TOT_CYC")
    result = tausample("report", "run", "--sort", "PAPI_TOT_CYC")
    assert "has no time" in result.stderr and re.search(r"1,000 +1,000 f\n", result.stdout)
    counted = tausample("report", "run", "--style", "pprof").stdout
    assert "\n 99.5        1000        1000           1           0       1000 f\n" in counted
    times = [(APPLICATION, 1, 1, 1, 3), ("f", 1, 0, 2, 2)]
    write_profile("run/MULTI__P_WALL_CLOCK_TIME", times, metric="P_WALL_CLOCK_TIME")
    assert paths("run")["f"] == (1, 0, 2, 2)
    assert paths("run", "PAPI_TOT_CYC")["f"] == (1, 0, 1000, 1000)
    write_profile("run/MULTI__P_WALL_CLOCK_TIME", times, place="1.0.0", metric="P_WALL_CLOCK_TIME")
    assert (
        "MULTI__PAPI_TOT_CYC/profile.1.0.0 is missing" in tausample("info", "run", status=2).stderr
    )


def test_values_that_cannot_be_true_get_a_warning():
    rows = [(APPLICATION, 1, 1, -5, 95), ("f", 1, 0, 100, 100)]
    write_profile("run", rows, [("rate", 2, "INF", 1, "INF", "-NAN"), ("size", 1, 7, 7, 7, 49)])
    result = tausample("report", "run", "--view", "flat")
    assert "not finite: rate." in result.stderr and "taken for 0, in 1 row" in result.stderr
    assert result.stdout.endswith(" size\n") and "rate" not in result.stdout


def test_the_merged_format():
    Path("tauprofile.xml").write_text(MERGED)
    Path("packed").write_bytes(gzip.compress(b'<?xml version="1.0"?>\n' + MERGED.encode()))
    for source in (".", "tauprofile.xml", "packed"):
        assert paths(source) == {"": (1, 2, 1000, 4000), "a <b>": (2, 0, 3000, 3000)}
        assert paths(source, "PAPI_TOT_INS")[""] == (1, 2, 5, 12)
        profile = library.load(source)
        assert profile.threads["host"][0] == "n1" and profile.events["mean"].tolist() == [2]


def test_files_as_people_save_them():
    text = untidy().read_bytes()
    Path("copy").mkdir()
    for changed in (
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        text.rstrip().replace(b" \n", b"\n\n"),
        gzip.compress(text),
    ):
        Path("copy/profile.0.0.0").write_bytes(changed)
        assert_same_profile("run", "copy")
    assert_same_profile("run", "run/profile.0.0.0")


def test_info_and_missing_ranks():
    for rank in (0, 3):
        untidy(place=f"{rank}.0.0", Starting_Timestamp=1_700_000_000_000_000)
    Path("run/profile.json").write_text("{}")
    facts = json.loads(tausample("info", "run", "--json").stdout)
    assert (facts["ranks"], facts["hosts"], facts["duration"]) == ([0, 3], ["n1"], 0.1)
    assert facts["timer_calls"]["step"] == 8 and facts["samples"]["taken"] == 6
    assert facts["throttled"] == ["tiny"] and facts["started"] == 1.7e9
    text = tausample("info", "run").stdout
    assert "TAU 2.35" in text and "no profile of these ranks: 1-2." in text
    assert "is a TAU profile" in tausample("symbolize", "run", status=2).stderr
    assert "no time axis" in tausample("report", "run", "--from", 0, status=2).stderr
    assert re.search(
        r"\n100\.0 .* step ", tausample("report", "run", "--view", "flat", "--under", "step").stdout
    )


def test_pprofs_layout():
    rows = [(APPLICATION, 1, 3, 706, 4_000_123_456), ("b  c", 2, 0, 1_576_900, 75_123_400)]
    write_profile("run", [*rows, ("unused", 0, 0, 0, 0)], [("size", 4, 40, 10, 25, 3000)])
    write_profile("run", [(APPLICATION, 1, 0, 951_128, 951_128)], place="0.0.1")
    lines = tausample("report", "run", "--style", "pprof").stdout.splitlines()
    assert lines[2] == "NODE 0;CONTEXT 0;THREAD 0:" and lines[7:10] == [
        "100.0        0.706  1:06:40.123           1           3 4000123456 .TAU application",
        "  1.9        1,576     1:15.123           2           0   37561700 b c",
        "-" * 87,
    ]
    assert "         4         40         10         25      11.18  size" in lines
    assert lines[-1] == "  1.9          788       37,561           1           0   37561700 b c"
    chosen = tausample(
        "report", "run", "--style", "pprof", "--sort", "calls", "--threads", 0
    ).stdout
    assert chosen.index("b c") < chosen.index(APPLICATION) and "SUMMARY" not in chosen


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "line 1: the file ends here"),
        (lambda text: "hello\n" + text, "line 1: expected `N templated_functions`"),
        (lambda text: text[:150], "line 2: the metadata has no end"),
        (lambda text: text[: text.index('"say')], "line 5: the file ends here, before row 4 of 14"),
        (lambda text: text[: text.index(" 30000 80000")], "line 5: the row has 2 numbers"),
        (lambda text: text[: text.index("DISABLE")], "line 7: the row ends inside its group"),
        (lambda text: text[: text.index('"never')], "line 23: the file ends here, before event 5"),
        (lambda text: text.replace("14 t", "13 t"), "line 16: expected the number of aggregates"),
        (lambda text: text.replace("14 t", "99 t"), "line 17: expected row 15 of 99"),
        (lambda text: text.replace("5 userev", "4 userev"), "line 24: there is more"),
        (lambda text: text.replace(" 9000 ", " 9,000 "), "line 4: '1 6 9,000 99000' is not"),
        (lambda text: text.replace(" 9000 ", " NAN "), "line 4: NAN is out of range"),
        (lambda text: text.replace("tiny", "t" * 300_000), "line 7: the name is over 256 KB"),
    ],
)
def test_a_damaged_file_is_named_with_its_line(change, message):
    path = untidy()
    path.write_text(change(path.read_text()))
    with pytest.raises(library.TausampleError, match=re.escape(f"run/profile.0.0.0, {message}")):
        library.load("run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file ends here, before any thread"),
        (MERGED[: MERGED.index("1 2 0 7")], "line 14: the file ends here, inside <interval_data>"),
        (MERGED.replace("1 2 0 7", "5 2 0 7"), "line 14: no event has the id '5'"),
        (MERGED.replace(" 3000 3000", ""), "line 14: the row has 4 numbers, not 6"),
        (MERGED.replace("&lt;", "&bomb;"), "line 5: this is not XML as TAU writes it: undefined"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>\n' + MERGED, "line 1: this is not XML as TAU writes it"),
        ("<html></html>", "line 1: expected <profile_xml>"),
    ],
    ids=range(7),
)
def test_a_damaged_merged_file_is_named_with_its_line(text, message):
    Path("tauprofile.xml").write_text(text)
    with pytest.raises(library.TausampleError, match=re.escape(f"tauprofile.xml, {message}")):
        library.load(".")


def test_a_cut_packed_file():
    Path("tauprofile.xml.gz").write_bytes(gzip.compress(MERGED.encode())[:-20])
    assert "Cannot unpack tauprofile.xml.gz" in tausample("report", ".", status=2).stderr


def test_taus_profiles_convert_without_loss_and_are_never_replaced():
    before = untidy().read_text()
    tausample("export", "run", "--format", "tau-merged", "-o", "merged.xml")
    tausample("export", "merged.xml", "--format", "tau", "-o", "again")
    assert_same_profile("run", "again")
    assert Path("again/profile.0.0.0").read_text().split("\n")[2:] == before.split("\n")[2:]
    tausample("export", "run", "--format", "tau", "-o", "part", "--under", "step")
    assert "tiny" not in Path("part/profile.0.0.0").read_text()
    assert paths("part")["step"] == (4, 104, 30_000, 80_000)
    Path("run/tauprofile.xml").write_text(MERGED)
    for name, output in (("tau-merged", "run"), ("csv", "run/profile.0.0.0")):
        refusal = tausample("export", "run", "--format", name, "-o", output, status=2).stderr
        assert "never overwritten" in refusal
    assert Path("run/profile.0.0.0").read_text() == before
    assert "also holds tauprofile.xml" in tausample("report", "run").stderr
