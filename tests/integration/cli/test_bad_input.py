"""Each mistake gets one message with its cause, and leaves nothing behind."""

import errno
import os
import subprocess
from pathlib import Path

import pytest
from support import (
    MPIRUN,
    TAUSAMPLE,
    as_ordinary_user,
    backend_of,
    cannot_run_here,
    read_until,
    tausample,
)

import tausample as library
from tausample.sampler.session.program import LaunchError


def refused(*arguments, status, **options):
    before = set(Path().rglob("*"))
    result = tausample(*arguments, status=status, **options)
    assert result.stdout == "" and result.stderr.count("\n") == 1, result
    assert result.stderr.startswith("tausample: error: ")
    assert set(Path().rglob("*")) == before
    return result.stderr


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        ("run no-such-command", 127, "command not found"),
        ("run ./missing", 127, "command not found"),
        ("run ./text", 126, "chmod +x"),
        ("run ./orphan", 127, "interpreter"),
        ("run ./junk", 126, "Exec format error"),
        ("run /tmp", 126, "Is a directory"),
        ("run", 125, "COMMAND"),
        ("run --frobnicate echo ran", 125, "--frobnicate"),
        ("run -o text echo ran", 125, "already exists"),
        ("run -o . echo ran", 125, "already exists"),
        ("run -o /proc/out echo ran", 125, "Cannot create"),
        ("run -o no/such/place echo ran", 125, "Cannot create"),
        ("run -F 10000000 echo ran", 125, "perf_event_max_sample_rate"),
        ("run -F 100001 echo ran", 125, "cap"),
        ("export . --format folded -o a.tsr", 2, "never overwritten"),
        ("export . --format tau -o -", 2, "folder"),
        ("run -F 0 echo ran", 125, "-F"),
        ("run -F nan echo ran", 125, "not a number"),
        ("run -F 99 --ebs-period 10 echo ran", 125, "give one"),
        ("record --no-ebs --no-blocked --pid 1", 2, "nothing to record"),
        ("run --probe libc: echo ran", 125, "names no function"),
        ("run --probe ./text:f echo ran", 125, "no readable ELF"),
        ("run --backend perf --probe f echo ran", 125, "no uprobes"),
        ("record --ebs --pid 4194305", 2, "no running process"),
        ("record --ebs --pid 0", 2, "no running process"),
        ("record --ebs", 2, "--pid"),
        ("report missing", 2, "does not exist"),
        ("report text", 2, "not a tausample recording"),
        ("report .", 2, "not a tausample recording"),
        ("info .", 2, "not a tausample recording"),
        ("symbolize .", 2, "not a tausample recording"),
        ("export . --format tau -o out", 2, "not a tausample recording"),
        ("export . --format xls -o out", 2, "folded"),
        ("report . --ranks 3-1", 2, "0-3,7"),
        ("reprot", 2, "reprot"),
        ("echo ran", 2, "`tausample run -- echo ran`"),
        ("record echo -n ran", 2, "`tausample run -- echo -n ran`"),
        ("stacks 1234", 2, "--pid 1234"),
        ("report . -n -1", 2, "0 or more"),
    ],
)
def test_mistakes(bpf, arguments, status, words):
    Path("text").write_text("hello")
    for name, contents in (("orphan", b"#!/no/such/shell\n"), ("junk", b"\0\1\2\3")):
        Path(name).write_bytes(contents)
        Path(name).chmod(0o755)
    assert words in refused(*arguments.split(), status=status)


@pytest.mark.parametrize(
    "option, words",
    [
        ("--ranks 5", "from 0 to 1"),
        ("--threads 99", "selects nothing"),
        ("--under solvr", "Did you mean solve"),
        ("--from 500", "runs from 0 to"),
        ("--from 1 --to 0.5", "select no time"),
        ("--collapse libnothing", "no module"),
    ],
)
def test_selections_of_nothing(hybrid, folder, option, words):
    assert words in refused("report", hybrid, *option.split(), status=2)


def test_a_programs_name_leads_to_its_recordings(folder):
    for name in ("app.tausample", "app-2.tausample", "other.tausample"):
        Path(name).mkdir()
    with pytest.raises(library.TausampleError, match=r"mean app-2.tausample, app.tausample\?"):
        library.load("app")


@pytest.mark.parametrize("word, cure", [("A=1", "`env`"), ("echo ran", "without quotes")])
def test_shell_syntax_in_place_of_a_program(word, cure):
    assert cure in str(LaunchError(word, errno.ENOENT))


def test_python_gets_the_same_error(folder):
    with pytest.raises(library.TausampleError, match="not a tausample recording"):
        library.load(folder)


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_a_misspelt_pattern_is_refused_before_the_program_runs(bpf, build, flags):
    message = refused(
        "run",
        "--probe",
        "fuor*",
        "--probe",
        "cpu_secnds",
        "--",
        build("shares.c", *flags),
        0,
        status=125,
    )
    assert "'fuor*' matches no function" in message
    message = refused(
        "run", "--probe", "cpu_secnds", "--", build("shares.c", *flags), 0, status=125
    )
    assert "Did you mean cpu_seconds" in message


def test_under_a_launcher_a_misspelt_pattern_only_warns(bpf, build):
    recording = bpf.run(*MPIRUN, build("shares.c"), 0.01, options=("--probe", "cpu_secnds"))
    assert "matches no function. Did you mean cpu_seconds" in recording.result.stderr
    assert recording.through("four")


def test_a_misspelt_pattern_is_refused_at_attach(bpf, build, start):
    target = start(build("simple.c"), "wait")
    read_until(target.stdout, "ready")
    assert "Did you mean outer" in refused(
        "record", "--pid", target.pid, "--probe", "outre", status=2
    )
    assert "IFUNC" in refused("record", "--pid", target.pid, "--probe", "libc:strlen", status=2)


def test_no_permission(bpf, build, start):
    if os.geteuid():
        cannot_run_here("needs root")
    target, user = start(build("simple.c"), "wait"), as_ordinary_user()
    assert "may not observe" in refused("record", "--pid", target.pid, prefix=user, status=2)
    assert "sudo" in refused("run", "--backend", "bpf", "echo", "ran", prefix=user, status=125)
    Path("closed").mkdir(0o755)
    assert "Permission denied" in refused(
        "run", "-o", "closed/out", "true", prefix=user, status=125
    )


def test_forbidden_perf_events_show_the_setting_and_the_fix(perf, build):
    prefix = [*perf.prefix, build("forbid.c")]
    message = refused("run", "echo", "ran", prefix=prefix, status=125)
    assert "kernel.perf_event_paranoid" in message and "seccomp filter" in message
    assert "sudo" not in message  # which the filter would outlast
    assert "no  recording" in tausample("check", prefix=prefix, status=1).stdout


def test_a_kernel_without_bpf_falls_back(bpf, build):
    prefix = [build("forbid.c", "-DONLY_BPF")]
    result = tausample("run", "--probe", "outer", build("simple.c"), prefix=prefix)
    assert backend_of("simple.tausample") == "perf" and "inner" in result.stderr
    assert "The kernel refused the BPF programs" in result.stderr


def test_the_perf_backend_needs_no_libbpf(bpf, build):
    Path("libbpf.so.1").write_text("not a library")
    env = os.environ | {"LD_LIBRARY_PATH": os.getcwd()}
    result = tausample("run", "--probe", "outer", build("simple.c"), env=env)
    assert backend_of("simple.tausample") == "perf" and "The package is libbpf1" in result.stderr


def test_a_closed_pipe_is_no_error(hybrid):
    command = f"{' '.join(TAUSAMPLE)} report {hybrid} --view tree --min-percent 0 | true"
    assert subprocess.run(command, shell=True, capture_output=True).stderr == b""
