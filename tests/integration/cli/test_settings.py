"""TAU's variables and tau.conf, and the callers view."""

import codecs
import os
import re
import shutil
from pathlib import Path

import pytest
from support import MPIRUN, NOBODY, TauProfile, line_of, probes, tausample

ROOT = ".TAU application"


def with_settings(**settings):
    return {"env": os.environ | {name: str(value) for name, value in settings.items()}}


def test_profiledir_gets_whole_profiles_for_each_rank(bpf, manual):
    settings = with_settings(PROFILEDIR="new/profiles", TAU_METADATA="<run=7:at=12:30>")
    recording = bpf.run(*MPIRUN, manual, "context", **settings)
    assert sorted(os.listdir("new/profiles")) == ["profile.0.0.0", "profile.1.0.0"]
    profile = TauProfile("new/profiles/profile.1.0.0")
    assert profile.values[f"{ROOT} => outer => inner"][0] == 10
    assert any(re.search(r"UNWIND\] main .*SAMPLE\] burn_inside", name) for name in profile.values)
    assert (profile.metadata["run"], profile.metadata["at"]) == ("7", "12:30")
    assert "wrote TAU profiles to new/profiles" in recording.result.stderr


def test_a_path_in_tau_conf_is_used_whatever_the_locale(perf, manual):
    Path("tau.conf").write_text("PROFILEDIR = caf\u00e9\n", "utf-8")
    ascii_only = with_settings(LC_ALL="C", PYTHONCOERCECLOCALE=0, PYTHONUTF8=0)
    perf.run(manual, "hot", 3, **ascii_only)
    assert os.listdir("caf\u00e9".encode()) == [b"profile.0.0.0"]


def test_under_sudo_the_profiles_are_the_users(bpf, manual):
    settings = with_settings(PROFILEDIR="profiles", SUDO_UID=NOBODY, SUDO_GID=NOBODY)
    bpf.run(manual, "hot", 3, **settings)
    assert Path("profiles/profile.0.0.0").stat().st_uid == NOBODY
    assert TauProfile("profiles/profile.0.0.0").values["hot"][0] == 3


def test_an_unusable_profiledir_is_refused_before_the_run(folder):
    Path("file").touch()
    Path("profile.0.0.0").write_text("1 templated_functions_MULTI_TIME\n")
    for place, cause in (("file/inside", "Not a directory"), (".", "did not write")):
        result = tausample("run", "echo", "ran", status=125, **with_settings(PROFILEDIR=place))
        assert cause in result.stderr and "PROFILEDIR" in result.stderr and not result.stdout


def timer_paths(profile):
    return {name for name in profile.values if " => " in name and "[" not in name}


def test_call_path_settings_shape_the_export_only(perf, manual):
    recording = perf.run(
        manual, "recurse", 4, **with_settings(TAU_CALLPATH=1, TAU_CALLPATH_DEPTH=2)
    )
    cut = recording.tau_profile()
    assert timer_paths(cut) == {f"{ROOT} => recurse", "recurse => recurse"}
    assert cut.values["recurse => recurse"][0] == 4
    assert cut.values["recurse => recurse"][3] <= cut.values["recurse"][3]
    assert len(timer_paths(recording.tau_profile("--whole"))) == 4

    flat = perf.run(manual, "context", **with_settings(TAU_CALLPATH="off")).tau_profile()
    assert not timer_paths(flat) and "inner  => [CONTEXT] inner" in flat.values


def test_sampling_settings(perf, manual):
    settings = {"TAU_EBS_PERIOD": 500, "TAU_EBS_UNWIND_DEPTH": 1, "TAU_EBS_RESOLUTION": "function"}
    recording = perf.run(manual, "context", rate=None, **with_settings(**settings))
    assert recording.info["frequency"] == 2000
    (path,) = (
        n for n in recording.tau_profile().values if re.search(r"=> .SAMPLE. burn_inside", n)
    )
    assert path.count("[UNWIND]") == 1 and path.endswith("manual.c} {0}]")
    assert (
        "burn_inside [{manual} {0}]" in tausample("report", recording.path, "--view", "flat").stdout
    )
    assert (
        "burn_inside [{manual.c}" in tausample("report", recording.path, "--resolution=line").stdout
    )

    no_callers = perf.run(manual, "context", **with_settings(TAU_EBS_UNWIND=0)).tau_profile()
    assert "[UNWIND]" not in "".join(no_callers.values) and "[SAMPLE]" in "".join(no_callers.values)
    assert perf.run(manual, "context", rate=None, **with_settings(TAU_SAMPLING=0)).samples.empty


def test_throttle_settings(perf, manual):
    def calls(**settings):
        return perf.run(manual, "hot", 200_000, **with_settings(**settings)).calls()[
            ("outer", "hot")
        ]

    assert calls(TAU_THROTTLE_NUMCALLS=150_000) == 150_001
    assert calls(TAU_THROTTLE="0") == calls(TAU_THROTTLE_PERCALL=0) == 200_000


def test_a_flag_beats_the_file_and_the_file_the_environment(perf, manual):
    text = "# ours\r\n\tTAU_EBS_PERIOD = 2000 \t# us\r\nTAU_THROTTLE_NUMCALLS=50\r\n"
    Path("tau.conf").write_bytes(codecs.BOM_UTF8 + text.encode())
    # One preemption would make 50 calls too long on average for the usual threshold.
    settings = with_settings(TAU_EBS_PERIOD=1000, TAU_SAMPLING=1, TAU_THROTTLE_PERCALL=10**6)
    by_file = perf.run(manual, "hot", 90, rate=None, **settings)
    assert by_file.info["frequency"] == 500 and by_file.info["timer_calls"]["hot"] == 51
    by_flag = perf.run(manual, "hot", 90, rate=100, options=["--no-throttle"], **settings)
    assert by_flag.info["frequency"] == 100 and by_flag.info["timer_calls"]["hot"] == 90


def test_the_file_is_found_beside_the_program_or_by_name(bpf, manual):
    Path("bin").mkdir()
    shutil.copy(manual, "bin")
    Path("bin/tau.conf").write_text("TAU_EBS_PERIOD=2000")
    Path("named").write_text("TAU_EBS_PERIOD=4000")
    command = ("env", "bin/manual", "hot", 1)
    assert bpf.run(*command, rate=None).info["frequency"] == 500
    assert bpf.run(*command, rate=None, **with_settings(TAU_CONF="named")).info["frequency"] == 250


def test_settings_that_we_lack_are_named(bpf):
    Path("tau.conf").write_text("\nTAU_CALLPAHT=1\n")
    settings = with_settings(TAU_PLUGINS="x", TAU_METRICS="TIME", TAU_MAKEFILE="m")
    recording = bpf.run("env", "TAU_THROTTLE=0", "true", **settings)
    assert "Did you mean TAU_CALLPATH?" in recording.warning("tau.conf:2: TAU_CALLPAHT")
    assert recording.warning("TAU_PLUGINS")
    assert recording.warning("TAU_THROTTLE: set only inside the program")
    assert len(recording.info["warnings"]) == 3 and "TAU_PLUGINS" in recording.result.stderr


@pytest.mark.parametrize(
    "text, message",
    [
        ("\n\nTAU_CALLPATH on\n", "tau.conf:3: `TAU_CALLPATH on` is no setting"),
        ("TAU_EBS_PERIOD=1ms", "tau.conf:1: TAU_EBS_PERIOD=1ms cannot be used"),
        ("TAU_THROTTLE_NUMCALLS=nan", "cannot be used"),
        ("TAU_EBS_RESOLUTION=loop", "Give line, function"),
        ("TAU_METADATA=<loose>", "key=value"),
        ("TAU_SELECT_FILE=absent", "tau.conf:1: TAU_SELECT_FILE=absent"),
    ],
)
def test_a_bad_setting_is_refused_with_its_place(folder, text, message):
    Path("tau.conf").write_text(text)
    result = tausample("run", "echo", "ran", status=125)
    assert message in result.stderr and not result.stdout


def test_call_sites(bpf, manual):
    recording = bpf.run(manual, "sites", options=probes("probed"), **with_settings(TAU_CALLSITE=1))
    assert recording.calls() == {("sent",): 3, ("sent", "probed"): 3}
    profile = recording.tau_profile()
    for mark, calls in (("first site", 2), ("second site", 1)):
        place = rf"\[@\] \[main\] \[\{{\S+manual.c\}} \{{{line_of('manual.c', mark)}\}}\]"
        sent, probed = (
            next(
                v
                for name, v in profile.values.items()
                if re.match(rf".CALLSITE. {timer}.* {place}", name)
            )
            for timer in ("sent", "probed")
        )
        assert sent[:2] == [calls, calls] and probed[0] == calls and probed[3] >= 20_000 * calls
        assert sent[2] == pytest.approx(sent[3] - probed[3], abs=2)
    assert (
        "[CALLSITE] sent [@] [main]" in tausample("report", recording.path, "--view", "flat").stdout
    )


def test_the_callers_view_shows_timers_and_callers_from_the_inside_out(bpf, manual):
    # Each chance wait or preemption would add rows of its own.
    recording = bpf.run(manual, "pause", options=[*probes("probed"), "--no-blocked"])

    def view(*options):
        lines = tausample(
            "report", recording.path, "--view", "callers", *options
        ).stdout.splitlines()
        rows = (
            re.fullmatch(r" *(\S+) +\S+ +\S+ +(\S+) +\S+ +\S+ (.*)", line) for line in lines[5:]
        )
        return [
            (re.sub(r" \[\{.*|[|`]-?", "", r[3]).split(), r[2])
            for r in rows
            if r and r[1][0].isdigit()
        ]

    timer = [row for row in view("--of", "probed") if "[" not in "".join(row[0])]
    assert timer[0] == (["probed"], "2")
    assert (["under", "resumed"], "1") in timer and timer.count((["under", "whole"], "1")) == 2
    samples = str(recording.contexts_of("burn_inside")["probed"] + 0)
    function = view("--of", "burn_inside")
    assert function[0][0] == ["[SAMPLE]", "burn_inside"] and int(function[0][1]) >= int(samples)
    assert function[1] == (["under", "probed"], function[0][1])
    assert (["from", "[UNWIND]", "probed"], function[0][1]) in function
    assert ["[SAMPLE]", "burn_inside"] in [names for names, _ in view()]
    refusal = tausample("report", recording.path, "--view=callers", "--of=probd", status=2).stderr
    assert "Did you mean probed?" in refusal
