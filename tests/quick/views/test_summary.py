"""The summary's ranking, its limit on lines, and what becomes of it when a part breaks down."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import RECORDINGS, tausample
from support.scripted_recording import MS, ScriptedRecording

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.finding import Finding
from tausample.analysis.rules import trust
from tausample.analysis.rules.trust import Check
from tausample.analysis.waiting.call_sites import MeanWaiting
from tausample.cli.output import result_lines, result_worker
from tausample.cli.output.console import Console
from tausample.exporters.summary import words
from tausample.loaders.sources import read_measurements
from tausample.profile import selection
from tausample.recording import schema
from tausample.views import summary
from tausample.views.request import Request

MPI = RECORDINGS / "version1/mpi"
SENTENCE = "A sentence that is about as long as a rule's evidence or its advice can well be. " * 2


def finding(code, seconds, *explains):
    texts = dict.fromkeys(("message", "evidence", "advice"), SENTENCE)
    return Finding(code=code, seconds=seconds, explains=explains, **texts)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([finding("a", 1), finding("b", 2), finding("small", 0.4)], ["b", "a"]),
        ([finding("cause", 1, "symptom"), finding("symptom", 2)], ["cause"]),
        ([finding("cause", 1, "symptom"), finding("symptom", 4)], ["symptom", "cause"]),
        ([finding("cause", 0.4, "symptom"), finding("symptom", 1)], ["symptom"]),
        ([finding("a", 1, "b"), finding("b", 2, "a")], ["b"]),
    ],
)
def test_findings_are_ranked_and_causes_hide_their_symptoms(found, expected):
    assert [each.code for each in diagnosis.ranked(found, duration=10)] == expected


@pytest.mark.parametrize("width", [None, 80, 40])
def test_it_fits_one_screen_whatever_there_is_to_say(width):
    data = selection.apply(read_measurements(MPI), selection.Selection())
    request = Request(data=data, width=width)
    vars(request)["overview"] = replace(
        request.overview,
        findings=[finding(f"loss_{number}", 1) for number in range(12)],
        doubts=[Check("doubt", False, f"\x1b[2J{SENTENCE}")] * 9,
    )
    lines = summary.lines(request)
    assert len(lines) <= 40 and max(map(len, lines)) <= (width or 100)
    text = "\n".join(lines)
    assert "Loss 0" in text and "left out" in text and "\x1b" not in text and "More:" in text


@pytest.mark.parametrize("option", ["-n 3", "--sort calls", "--collapse libmpi", "--loops"])
def test_an_option_for_tables_still_gives_the_flat_view(option):
    flat = tausample("report", MPI, "--view", "flat", *option.split()).stdout
    assert tausample("report", MPI, *option.split()).stdout == flat


def test_waiting_that_exceeds_the_share_of_mpi_is_said_to_be_off_the_cpu_too():
    overview = Request(data=selection.apply(read_measurements(MPI), selection.Selection())).overview

    def remark(times_the_share):
        waiting = MeanWaiting(times_the_share * overview.time.seconds["mpi"], 0, 0)
        parts = words.parts(replace(overview, waiting=waiting))
        return next(part.remark for part in parts if part.name == "MPI")

    assert "s for the others" in remark(0.9) and "CPU" not in remark(0.9)
    assert "s, on and off the CPU" in remark(2)


def test_json_is_only_for_the_summary():
    assert "--json" in tausample("report", MPI, "--json", "--view", "tree", status=2).stderr
    one_rank = json.loads(tausample("report", MPI, "--json", "--ranks", 1, "-n", 3).stdout)
    assert one_rank["efficiency"]["load_balance"] == 1


def test_a_crash_is_said_once_and_first():
    result = tausample("report", RECORDINGS / "version1/crash")
    assert result.stdout.startswith("Crash of")
    assert (result.stdout + result.stderr).count("Crash of") == 1
    assert "Crash of" in tausample("report", RECORDINGS / "version1/crash", "--json").stderr


def test_blocked_time_with_no_known_cause_is_stated(tmp_path):
    run = ScriptedRecording(tmp_path)
    run.sample("main:5", 600)
    run.wait("main:6", 20, cause=schema.Cause.FUTEX)
    run.wait("", 380, cause=schema.Cause.UNKNOWN)
    run.end_slice(1000)
    run.end()
    text = tausample("report", tmp_path).stdout
    assert "38.0% with no known cause, 2.0% for locks or other threads" in text


def test_the_summary_has_the_pauses_that_info_has(tmp_path):
    run = ScriptedRecording(tmp_path, ranks=(0, 1))
    run.sample("main:5", 500)
    run.end_slice(500)
    pauses = schema.table_of(schema.PAUSES, [(1, 500 * MS)])
    empty = schema.table_of(schema.SAMPLES, []), schema.table_of(schema.TIMER_TOTALS, [])
    run.writer.write_slice(schema.Slice(500 * MS, 1000 * MS, *empty, pauses=pauses))
    run.end()
    assert "25.0% of the run is left out" in tausample("info", tmp_path).stdout
    assert "paused for 25.0% of the run" in tausample("report", tmp_path).stdout
    assert "paused" not in tausample("report", tmp_path, "--ranks", 1).stdout


def test_a_few_samples_get_no_margin():
    assert trust.of_sample_count(1).text == "1 sample: too few to rank functions."
    assert "±44 points" in trust.of_sample_count(5).text


@pytest.mark.parametrize(("held", "is_good"), [(0.11, True), (0.5, False)])
def test_a_wait_for_the_collector_matters_only_if_it_is_long(held, is_good):
    assert trust.of_held_time(held, SimpleNamespace(seconds=2)).is_good == is_good


def test_the_shortest_run_says_that_findings_were_not_looked_for(tmp_path, capfd):
    run = ScriptedRecording(tmp_path)
    run.sample("main:5", 200)
    run.end_slice(200)
    run.end()
    Console().conclude(tmp_path, None)
    assert "not looked for" in capfd.readouterr().err


def concluded(capfd, seconds=2):
    console = Console()
    with console.analysing(seconds):
        console.conclude(MPI, None)
    printed = capfd.readouterr().err
    assert printed.startswith("tausample: recorded 3 ranks") and "tausample report" in printed
    return printed


def test_a_broken_rule_leaves_the_other_results(monkeypatch, capfd):
    monkeypatch.delenv("TAUSAMPLE_DEBUG", raising=False)
    monkeypatch.setattr(diagnosis, "codes", lambda: ["broken", "sound"])
    monkeypatch.setattr(diagnosis, "import_rules", lambda: None)
    monkeypatch.setattr(diagnosis, "_apply", lambda code, _: [finding(code, {"sound": 1}[code])])
    printed = concluded(capfd)
    assert "Sound: a cure could save 1.00 s" in printed and "% compute" in printed
    assert "The search for broken ended in an internal error" in printed


@pytest.mark.parametrize("fault", ["dies", "hangs", "too large", "too short"])
def test_the_run_summary_does_without_results_that_do_not_come(monkeypatch, capfd, fault):
    if fault == "dies":
        monkeypatch.setattr(result_lines, "of_recording", lambda _: os.kill(os.getpid(), 9))
    elif fault == "hangs":
        monkeypatch.setattr(result_lines, "of_recording", lambda _: signal.pause())
        monkeypatch.setattr(result_worker, "_PATIENCE_SECONDS", 0.1)
    elif fault == "too large":
        monkeypatch.setattr(result_worker, "_MOST_BYTES", 1000)
    printed = concluded(capfd, seconds=0.1 if fault == "too short" else 2)
    assert "% running" in printed and "assemble" in printed and "mca_btl_vader" not in printed
    assert "not looked for" in printed


def test_the_run_summary_and_reports_do_without_pandas():
    """Importing it would take longer than all the rest."""
    script = """if True:
        import sys
        from pathlib import Path

        sys.modules["pandas"] = None  # which makes its import fail
        from tausample.cli.main import main
        from tausample.cli.output import result_lines

        for path in sys.argv[1:]:
            print(result_lines.of_recording(Path(path))[0][0])
        sys.argv[1:] = ["report", path, "--view", "tree"]
        main()
    """
    paths = [RECORDINGS / "version1" / name for name in ("openmp", "io", "mpi")]
    command, env = [sys.executable, "-c", script, *paths], os.environ | {"TAUSAMPLE_DEBUG": "1"}
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=env, check=True).stdout
    assert printed.startswith("findings\n" * len(paths)) and "MPI_Send" in printed
