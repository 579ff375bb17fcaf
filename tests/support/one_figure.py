"""Checks that every output gives the same headline figures for a recording.

`info --json` is the reference. Each other output is read as a user or the page's script reads it.
"""

import dataclasses
import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import tausample as library
from support.commands import tausample
from support.text_forms import page_data
from tausample.exporters.summary import words

PARTS = ("running", "blocked", "preempted")
_ROUNDING = 0.00051  # of a share that is printed as a percentage with one decimal


@dataclasses.dataclass
class Expected:
    """The figures of `info --json`. Like every report, they leave launchers out."""

    duration: float
    samples: int
    shares: dict[str, float]  # of wall time
    hot_spots: list[tuple[str, float, float]]  # each one's name, seconds and share

    @classmethod
    def of(cls, info):
        seconds = {part: info["waits"][f"{part}_seconds"] for part in PARTS}
        return cls(
            duration=info["duration"],
            samples=info["samples"]["without_launchers"],
            shares=_as_shares(seconds),
            hot_spots=[(_name(spot), spot["seconds"], spot["share"]) for spot in info["hot_spots"]],
        )

    def check_functions(self, rows, tolerance):
        """`rows` are the name and the mean rank's seconds of every sampled function."""
        for name, seconds, _ in self.hot_spots:
            found = [time for each, time in rows if each.startswith(name)]
            assert pytest.approx(seconds, abs=tolerance) in found, name
        hottest = max(time for name, time in rows if name != "[OpenMP idle]")
        assert hottest == pytest.approx(self.hot_spots[0][1], abs=tolerance)


def _name(spot):
    if spot["function"]:
        return spot["function"]
    address = "" if spot["address"] is None else f"+{spot['address']:#x}"
    return f"UNRESOLVED {os.path.basename(spot['module'])}{address}"


def _as_shares(seconds):
    return {part: amount / sum(seconds.values()) for part, amount in seconds.items()}


def _number(text):
    return float(text.replace(",", ""))


def _printed_shares(line):
    return {part: float(share) / 100 for share, part in re.findall(r"([\d.]+)% ([\w/]+)", line)}


def check_info(text, expected):
    assert re.search(r"threads?, ([\d.]+) s", text)[1] == f"{expected.duration:.1f}"
    count = re.search(r"([\d,]+) in the ranks", text) or re.search(r"([\d,]+) taken", text)
    assert _number(count[1]) == expected.samples
    shares = _printed_shares(re.search(r"wall time .*", text)[0])
    assert shares == pytest.approx(expected.shares, abs=_ROUNDING)
    printed = re.findall(r"(?m)^ *(?:hot spots)? +([\d.]+%)  (.*)", text)
    for (share, line), (name, _, expected_share) in zip(printed, expected.hot_spots, strict=True):
        assert share == f"{expected_share:.1%}" and line.startswith(name)


def _check_parts(printed, summary):
    """`printed` has the parts of wall time that a text shows, by their first words."""
    shares = {name.lower().replace("/", ""): share for name, share in printed.items()}
    whole = dict.fromkeys(summary["time"], 0) | shares
    assert whole == pytest.approx(summary["time"], abs=_ROUNDING)


def _check_results(text, summary):
    """Checks the efficiency, findings and hottest function that a text shows."""
    if found := re.search(r"(\d+%) = (\d+%) load balance x (\d+%) communication", text):
        names = ("parallel", "load_balance", "communication")
        assert found.groups() == tuple(f"{summary['efficiency'][name]:.0%}" for name in names)
    for finding in summary["findings"][:1]:
        assert words.seconds(finding["seconds"]) in text
        assert " ".join(finding["advice"].split()) in " ".join(text.split())
    for hot in summary["hot_functions"][:1]:
        assert re.search(rf"{hot['share']:.1%} .*{re.escape(hot['function'] or '')}", text)


def check_summary(recording, expected):
    """Checks `report --json` against `info`, and the summary view and pandas against that."""
    summary, text = recording.summary, tausample("report", recording.path).stdout
    assert (summary["duration"], summary["samples"]) == (expected.duration, expected.samples)
    assert summary["wall"] == pytest.approx(expected.shares, abs=1e-6)
    time = summary["time"]
    assert sum(time.values()) == pytest.approx(1) and min(time.values()) >= 0
    assert all(time[part] == pytest.approx(summary["wall"][part]) for part in PARTS[1:])
    table = text.partition("Where the time went\n")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^ *([\d.]+)%  (\S+)", table)
    _check_parts({name: float(share) / 100 for share, name in rows}, summary)
    _check_results(text, summary)
    assert len(text.splitlines()) <= 40
    profile = recording.profile
    assert profile.findings["seconds"].tolist() == [each["seconds"] for each in summary["findings"]]
    assert profile.efficiency == summary["efficiency"]


def check_run_summary(text, summary, expected):
    """A short run has only the results that need no call tree."""
    assert re.search(r"threads?, ([\d.]+) s", text)[1] == f"{expected.duration:.1f}"
    line = re.search(r"  wall time .*", text)[0]
    if "running" in line:
        assert _printed_shares(line) == pytest.approx(expected.shares, abs=_ROUNDING)
    else:
        _check_parts(_printed_shares(line), summary)
        _check_results(text, summary)


def check_report(path, expected):
    text = tausample("report", path, "--view", "flat", "--resolution", "function", "-n", 0).stdout
    duration, count = re.search(r"Run: ([\d.]+) s; ([\d,]+) sample", text).groups()
    assert (duration, _number(count)) == (f"{expected.duration:.1f}", expected.samples)
    shares = _printed_shares(re.search(r"Wall time: .*", text)[0])
    shares["running"] = shares.pop("user") + shares.pop("kernel")
    assert shares == pytest.approx(expected.shares, abs=2 * _ROUNDING)
    rows = re.findall(r"(?m)^ *\S+ +([\d,.]+) .* \[SAMPLE\] (.*)", text)
    expected.check_functions([(name, _number(ms) / 1e3) for ms, name in rows], tolerance=0.00051)


def check_page(path, expected):
    """Adds up the page's rows as its scripts do."""
    with tempfile.TemporaryDirectory() as folder:
        tausample("view", path, "-o", Path(folder, "page.html"), "--no-source")
        page = page_data(Path(folder, "page.html"))
    tree, rows = page["tree"], page["byThread"]
    ranks = len(set(page["threads"]["rank"])) if page["hasRanks"] else 1
    parts, functions = Counter(), Counter()
    for node, site in enumerate(tree["siteOf"]["function"]):
        seconds = sum(rows["amounts"][0][rows["starts"][node] : rows["starts"][node + 1]]) / 1e9
        parts[tree["addedTo"][node]] += seconds
        parts[tree["takenFrom"][node]] -= seconds
        if tree["sites"][site]["kind"] == "sample":
            functions[site] += seconds / ranks
    seconds = Counter()
    for index, name in enumerate(page["parts"]):
        seconds[name if name in PARTS else "running"] += parts[index]
    assert _as_shares(seconds) == pytest.approx(expected.shares, abs=1e-4)
    assert page["duration"] == pytest.approx(expected.duration)
    (count,) = (each["text"] for each in page["trust"]["checks"] if each["code"] == "sample_count")
    assert _number(count.split()[0]) == expected.samples
    names = {site: tree["sites"][site]["name"] for site in functions}
    expected.check_functions([(names[site], time) for site, time in functions.items()], 1e-4)


def check_pandas(path, info):
    profile = library.load(path).select()
    summary = profile.summary
    assert summary.duration == info["duration"]
    assert dataclasses.asdict(summary.wall_time) == pytest.approx(info["waits"], abs=1e-8)
    assert list(map(dataclasses.asdict, summary.hot_spots)) == info["hot_spots"]
    rows = profile.values.join(profile.nodes, on="node").query("metric == 'TIME'")
    in_table = rows[rows["kind"] == "sample"]["calls"].sum()
    assert summary.samples == in_table == info["samples"]["without_launchers"]


def check_all_outputs(recording, run_summary):
    """`run_summary` is the text that was printed when the recording ended."""
    expected = Expected.of(recording.info)
    assert expected.hot_spots
    check_run_summary(run_summary, recording.summary, expected)
    check_info(recording.info_text, expected)
    check_summary(recording, expected)
    check_report(recording.path, expected)
    check_page(recording.path, expected)
    check_pandas(recording.path, recording.info)
