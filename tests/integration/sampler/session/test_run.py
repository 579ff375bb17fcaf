"""`run` leaves the program as it would be without us."""

import os
import pty
import pwd
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import NOBODY, TAUSAMPLE, Recording, cannot_run_here, read_until, tausample, wait_until
from support.terminal import ON_THE_TERMINAL, read_terminal


@pytest.mark.parametrize(
    "script, status", [("exit 0", 0), ("exit 7", 7), ("exit 127", 127), ("kill -SEGV $$", 139)]
)
def test_the_exit_status_is_passed_on(profiler, script, status):
    recording = profiler.run("sh", "-c", script, status=status)
    assert recording.info["exit_status"] == status


def test_streams_stay_the_programs_own(profiler):
    result = profiler.run("sh", "-c", "cat; echo oops >&2", input="hello\n").result
    assert result.stdout == "hello\n" and result.stderr.startswith("oops\ntausample: recorded")


def test_environment_descriptors_signals_and_limits_are_unchanged(bpf):
    script = "env; ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; umask"
    setting = [
        "env",
        "-i",
        "PATH=/usr/bin:/bin",
        "sh",
        "-c",
        'trap "" USR1; ulimit -Sn 512; exec "$@" 7</dev/null',
        "-",
    ]
    plain = subprocess.check_output([*setting, "sh", "-c", script], text=True)
    for options, added in (
        ((), ["LD_PRELOAD", "TAUSAMPLE_COLLECTOR"]),
        (("--no-preload",), ["TAUSAMPLE_COLLECTOR"]),
    ):
        lines = bpf.run("sh", "-c", script, prefix=setting, options=options).result.stdout.split(
            "\n"
        )
        new = [line for line in lines if line not in plain.split("\n")]
        assert sorted(line.partition("=")[0] for line in new) == added
        assert sorted(line for line in lines if line not in new) == sorted(plain.split("\n"))


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(bpf):
    Path("job").write_text("echo ran $1\n")
    Path("job").chmod(0o755)
    assert bpf.run("./job", "--probe").result.stdout == "ran --probe\n"


def test_default_names_never_collide(bpf):
    for _ in range(2):
        printed = tausample("run", "true").stderr
    assert sorted(os.listdir()) == ["true-2.tausample", "true.tausample"]
    assert "tausample report true-2.tausample" in printed


def test_a_signal_sent_to_us_reaches_the_program(bpf, start):
    script = "trap 'echo caught; exit 3' TERM; echo ready; while :; do :; done"
    run = start(*TAUSAMPLE, "run", "-o", "out", "--", "sh", "-c", script)
    read_until(run.stdout, "ready")
    run.terminate()
    assert run.communicate()[0] == "caught\n" and run.returncode == 3
    assert Recording("out").info["ended"] == "the program ended"


def test_the_program_keeps_the_terminal_and_gets_one_ctrl_c(bpf, start):
    script = "trap 'echo interrupted' INT; [ -t 0 ] && [ -t 1 ] && echo ready; "
    script += "read a || read a; echo got $a"
    ours, theirs = pty.openpty()
    run = start(
        *ON_THE_TERMINAL,
        *TAUSAMPLE,
        "run",
        "sh",
        "-c",
        script,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    read_terminal(ours, b"ready")
    os.write(ours, b"\x03")
    seen = read_terminal(ours, b"interrupted")
    os.write(ours, b"line\n")
    seen += read_terminal(ours, b"tausample report")
    assert run.wait() == 0 and seen.count(b"interrupted") == 1 and b"got line" in seen
    os.close(ours)
    os.close(theirs)


def test_the_program_outlives_us(bpf, start):
    run = start(*TAUSAMPLE, "run", "-o", "out", "--", "sh", "-c", "echo ready; read a; echo got $a")
    read_until(run.stdout, "ready")
    run.kill()
    read_until(run.stderr, "tausample report")
    assert run.communicate("on\n")[0] == "got on\n"
    assert Recording("out").info["ended"] == "tausample was killed"


def test_under_sudo_the_program_and_recording_are_the_callers(bpf, build):
    if os.geteuid():
        cannot_run_here("needs root")
    user = pwd.getpwuid(NOBODY)
    # What sudo sets; a real one would need a change to this machine's sudoers.
    sudo = [
        "env",
        f"SUDO_UID={user.pw_uid}",
        f"SUDO_GID={user.pw_gid}",
        f"SUDO_USER={user.pw_name}",
    ]
    script = f"id -u; id -g; echo $USER; grep CapEff /proc/self/status; {build('simple.c')}"
    recording = bpf.run("sh", "-c", script, prefix=sudo, options=("--probe", "outer"))
    assert re.fullmatch(
        rf"{NOBODY}\n{user.pw_gid}\n{user.pw_name}\nCapEff:\s0+\n", recording.result.stdout
    )
    assert {path.stat().st_uid for path in (recording.path, *recording.path.iterdir())} == {NOBODY}
    assert recording.calls() == {("outer",): 1} and not recording.info["probed_since"]
    Path("closed").mkdir(0o755)
    assert (
        "Permission denied"
        in tausample("run", "-o", "closed/out", "true", prefix=sudo, status=125).stderr
    )


def test_the_run_summary_leads_with_results_and_info_has_the_machinery(bpf, build):
    recording = bpf.run(build("shares.c"), 0.1)
    printed = recording.result.stderr
    assert re.search(r"in /\S+/bpf1\n  findings +\w", printed)
    assert re.search(r"wall time +[\d.]+% compute", printed)
    assert re.search(r"hottest +[\d.]+%  four \(shares.c:\d+\).*\n +[\d.]+%  two", printed)
    assert re.search(r"next +tausample report /\S+/bpf1\n$", printed)
    for part in (r"backend +bpf", r"\d+ taken at 2000 Hz, 0 lost", r"[\d.]+% whole"):
        assert re.search(part, recording.info_text) and not re.search(part, printed)


def test_collecting_imports_no_pandas_and_reading_no_libbpf(bpf):
    imports = tausample(
        "run", "-o", "out", "true", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "tausample.bpf.backend" in imports.stderr and "pandas" not in imports.stderr
    imports = tausample("report", "out", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "tausample.views" in imports.stderr and "tausample.bpf" not in imports.stderr


def test_help_and_the_start_of_a_rank_import_no_numpy():
    script = "import sys, tausample.cli.commands.run, tausample.sampler.session.rank_start\n"
    script += "print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"numpy", "msgspec", "difflib", "tausample.sampler.sources.base"}
    imports = tausample("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "click" in imports.stderr and "numpy" not in imports.stderr


def test_check_tells_an_ordinary_user_what_is_missing(perf):
    said = tausample("check", prefix=perf.prefix).stdout
    assert "yes recording" in said and "yes perf backend" in said
    assert re.search(r"no  bpf backend.*\n.*sudo", said)


def test_ctrl_c_ends_a_shells_loop(bpf, start):
    loop = f"for i in 1 2; do {' '.join(TAUSAMPLE)} run sh -c 'echo ready; read a'; done"
    ours, theirs = pty.openpty()
    shell = start(*ON_THE_TERMINAL, "bash", "-c", loop, stdin=theirs, stdout=theirs, stderr=theirs)
    read_terminal(ours, b"ready")
    os.write(ours, b"\x03")
    assert shell.wait(60) == -signal.SIGINT and os.listdir() == ["sh.tausample"]
    assert Recording("sh.tausample").info["exit_status"] == 130
    os.close(ours)
    os.close(theirs)


def test_stopping_us_stops_the_program(bpf, start):
    run = start(*TAUSAMPLE, "run", "sh", "-c", "echo $$; read a", process_group=0)
    status = Path(f"/proc/{int(run.stdout.readline())}/status")
    run.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
    wait_until(lambda: "(stopped)" in status.read_text(), "the program stops")
    run.send_signal(signal.SIGCONT)
    run.communicate("\n")
    assert run.returncode == 0
