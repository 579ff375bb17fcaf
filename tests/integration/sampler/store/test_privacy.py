"""Recordings are their owner's, secrets reach no file, and a page is as private as its source."""

import base64
import fcntl
import gzip
import json
import os
import re
import shutil
import stat
import struct
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from support import (
    MPIRUN,
    NOBODY,
    PROGRAMS,
    TAUSAMPLE,
    Recording,
    as_ordinary_user,
    cannot_run_here,
    read_until,
    tausample,
    wait_until,
)

from tausample.recording import chunks, reader
from tausample.sampler.store import job_output

SECRET = "hunter2xyz"


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def data_of(page):
    packed = re.search(r'id="data" type="text/plain">([^<]*)', Path(page).read_text())[1]
    return gzip.decompress(base64.b64decode(packed))


def with_umask(mask):
    return ["sh", "-c", f'umask {mask}; exec "$@"', "-"]


def assert_is_private(folder, least_files=1):
    inside = list(Path(folder).rglob("*"))
    assert sum(path.is_file() for path in inside) >= least_files
    for path in (Path(folder), *inside):
        assert mode_of(path) == (0o700 if path.is_dir() else 0o600), path


def needs_root():
    if os.geteuid():
        cannot_run_here("needs root")


@pytest.mark.parametrize("mask", ["000", "277"])
@pytest.mark.parametrize("launcher", [[], MPIRUN], ids=["alone", "behind mpirun"])
def test_a_recording_is_private_during_its_run_and_after(profiler, start, mask, launcher):
    Path("spool").mkdir()
    Path("spool").chmod(0o777)
    ours = [*with_umask(mask), *TAUSAMPLE, "run", "-o", "out", "--trace", "--spool", "spool"]
    running = start(*profiler.prefix, *launcher, *ours, "sh", "-c", "echo ready; cat")
    read_until(running.stdout, "ready")
    assert_is_private("out", least_files=3)
    assert_is_private(*Path("spool").iterdir(), least_files=2)
    assert "tausample: recorded" in running.communicate("")[1]
    assert_is_private("out", least_files=2)


def test_so_are_an_attached_one_and_the_cache_of_names(profiler, build, start, folder):
    program = start(*profiler.prefix, build("simple.c"), "wait")
    read_until(program.stdout, "ready")
    profiler.prefix = [*profiler.prefix, "env", f"XDG_CACHE_HOME={folder}/cache", *with_umask(0)]
    recorder = profiler.attach(start, program.pid, "-o", "out", "--trace")
    program.communicate("\n")
    assert recorder.wait() == 0
    assert_is_private("out", least_files=2)
    assert_is_private("cache")


def test_so_is_a_slurm_jobs_even_in_a_folder_that_the_user_made(folder):
    Path("out").mkdir(0o755)
    assert_is_private(job_output.join(Path("out"), 77))
    assert_is_private(job_output.join(None, 78))


def test_a_projects_group_is_still_inherited(perf, folder):
    folder.chmod(0o2777)
    recording = perf.run("true")
    assert mode_of(recording.path) == 0o2700
    assert {each.stat().st_gid for each in recording.path.iterdir()} == {folder.stat().st_gid}


def test_symbolize_leaves_a_recording_as_private_or_shared_as_it_was(profiler, build):
    Path("debug").mkdir()
    shutil.copy(build("simple.c"), "debug")
    subprocess.run(["strip", "-o", "stripped", "debug/simple"], check=True)
    for mode in (0o600, 0o640):
        (file,) = profiler.run("./stripped").path.iterdir()
        file.chmod(mode)
        before, prefix = file.stat(), [*profiler.prefix, *with_umask(0)]
        tausample("symbolize", file.parent, "--debug-dir", "debug", prefix=prefix)
        assert file.stat().st_size > before.st_size and mode_of(file) == mode


def test_under_sudo_it_is_the_callers_also_where_root_has_no_special_rights(bpf, build):
    """As on NFS with root squashing."""
    needs_root()
    squashed = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    sudo = [*squashed, "env", f"SUDO_UID={NOBODY}", f"SUDO_GID={NOBODY}", "PROFILEDIR=profiles"]
    recording = bpf.run(build("simple.c"), prefix=sudo, options=["--trace"])
    assert_is_private(recording.path, least_files=2)
    assert {each.stat().st_uid for each in (recording.path, *recording.path.iterdir())} == {NOBODY}
    report = tausample("report", recording.path, "--view", "flat", prefix=as_ordinary_user())
    assert "inner" in report.stdout
    assert Path("profiles/profile.0.0.0").exists()


def test_through_the_daemon_it_is_the_users(daemon, build):
    tausample("run", "-o", "out", build("simple.c"), prefix=[*daemon.user(), *with_umask(0)])
    assert_is_private("out")
    assert "through the daemon" in tausample("info", "out", prefix=daemon.user()).stdout


def stored_text(folder):
    """All that a recording's files hold, without the reader, which would redact it."""
    texts = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        if path.suffix in (".tsr", ".tst"):
            texts += (
                json.dumps(each.document()) for _, each in chunks.intact(path.read_bytes(), 0)
            )
        else:
            texts.append(path.read_text())
    return "\n".join(texts)


def exported_texts(source):
    """By format, for those that have a place for a command line."""
    for name in ("tau", "tau-merged", "pprof", "csv", "parquet", "flamegraph", "folded"):
        tausample("export", source, "--format", name, "-o", name)
    tausample("view", source, "-o", "page.html")
    return {
        "tau": stored_text("tau"),
        "tau-merged": Path("tau-merged").read_text(),
        "page": data_of("page.html").decode(errors="replace"),
        "info": tausample("info", source, "--json").stdout,
        "others": "".join(Path(name).read_text() for name in ("csv", "flamegraph", "folded"))
        + pd.read_parquet("parquet").to_csv()
        + gzip.decompress(Path("pprof").read_bytes()).decode(errors="replace"),
    }


def assert_exports_lack_the_secret(source):
    for name, text in exported_texts(source).items():
        assert SECRET not in text, name
        assert name == "others" or "in.dat" in text, name


def test_secrets_reach_no_file_and_the_program_still_gets_them(profiler, build, start):
    script = f"API_KEY={SECRET} {build('simple.c')} --password {SECRET} </dev/null; echo $1; cat"
    words = ["sh", "-c", script, "in.dat", f"--token={SECRET}", f"https://me:{SECRET}@host/x"]
    variables = [f"TAU_METADATA=<api_key={SECRET}>", f"OMP_SITE_PASSWORD={SECRET}"]
    variables += [f"OMPI_MCA_orte_launch_agent=env TOKEN={SECRET} orted"]
    variables += [f"DEBUGINFOD_URLS=file://me:{SECRET}@/nowhere"]
    ours = [*TAUSAMPLE, "run", "-o", "out", "--trace", "--", *words, "--tokens", "512"]
    running = start(*profiler.prefix, "env", *variables, *ours)
    read_until(running.stdout, f"--token={SECRET}")
    assert "in.dat" in Path("out/.job/settings.json").read_text()
    assert SECRET not in stored_text("out")
    assert SECRET not in running.communicate("")[1]
    assert SECRET not in stored_text("out") and "OMP_SITE_PASSWORD" in stored_text("out")
    kept = ["in.dat", "--token=REDACTED", "https://REDACTED@host/x", "--tokens", "512"]
    assert Recording("out").info["command"][3:] == kept
    assert_exports_lack_the_secret("out")
    assert SECRET not in tausample("export", "out", "--format", "chrome", "-o", "-").stdout


def test_half_a_secret_is_not_kept_where_a_long_command_line_is_cut(bpf):
    url = f"https://me:{SECRET}"
    padding = "x" * (4096 - len(f"true\0\0{url}"))
    assert SECRET not in stored_text(bpf.run("true", padding, f"{url}@host").path)


def test_an_old_recordings_secrets_flow_into_no_export(folder):
    shutil.copytree(PROGRAMS.parent / "recordings/1", "old")
    (path,) = Path("old").glob("*.tsr")
    rewritten = [path.read_bytes()[: len(chunks.PREAMBLE)]]  # which names version 1
    for chunk in chunks.ChunkFile(path):
        document, tables = chunk.decode()
        for each in [document] if chunk.kind == chunks.HEADER else document.get("processes", []):
            each["command"] += ["in.dat", "--password", SECRET]
            each["metadata"]["api_key"] = SECRET
            each.get("environment", {})["TAU_TOKEN"] = SECRET
        rewritten.append(chunks.encode(chunk.kind, document, **tables))
    path.write_bytes(b"".join(rewritten))
    assert SECRET in stored_text("old")
    assert_exports_lack_the_secret("old")


def test_nor_do_those_in_taus_own_profiles(folder):
    line = f"<name>Command Line</name><value>./a.out in.dat --token={SECRET}</value>"
    Path("theirs").mkdir()
    Path("theirs/profile.0.0.0").write_text(
        "1 templated_functions_MULTI_TIME\n# Name Calls Subrs Excl Incl ProfileCalls # "
        f"<metadata><attribute>{line}</attribute></metadata>\n"
        '".TAU application" 1 0 9000 9000 0 GROUP="TAU_DEFAULT" \n0 aggregates\n'
    )
    assert_exports_lack_the_secret("theirs")


def commands_in(path):
    return [each.command for file in reader.read(path) for each in file.processes.values()]


def wait_for_commands(first_word, count):
    """The perf backend reads a command from /proc, so its process must live until then."""

    def are_read():
        names = [os.path.basename(words[0]) for words in commands_in("out") if words]
        return names.count(first_word) == count

    wait_until(are_read, f"{count} commands begin with {first_word}")


def test_helpers_are_recorded_by_name_alone(profiler, start):
    Path("job").write_text("#!/bin/sh\necho ready\nsed q\nsh -c 'sed q; :' unguessable\n:\n")
    Path("job").chmod(0o755)
    running = start(*profiler.prefix, *TAUSAMPLE, "run", "-o", "out", "./job", "in.dat")
    read_until(running.stdout, "ready")
    for count in (1, 2):
        wait_for_commands("sed", count)
        print(file=running.stdin, flush=True)
    assert "tausample: recorded" in running.communicate()[1]

    first, *helpers = commands_in("out")
    assert first == ["/bin/sh", "./job", "in.dat"]
    assert [os.path.basename(name) for (name,) in helpers] == ["sed", "sh", "sed"]
    assert "unguessable" not in stored_text("out")


def test_ranks_keep_their_arguments_also_behind_a_script_and_their_helpers_do_not(
    profiler, build, start
):
    program = build("ranks.c", compiler="mpicc")  # with an argument, it waits for the file `go`
    Path("wrapper").write_text(f"flock --shared 0 <gate\n{program} in.dat\n:\n")
    Path("job").write_text(f"echo ready\n{' '.join(MPIRUN)} sh wrapper\n:\n")
    with open("gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        running = start(*profiler.prefix, *TAUSAMPLE, "run", "-o", "out", "sh", "job")
        read_until(running.stdout, "ready")
        wait_for_commands("flock", 2)
    wait_for_commands("ranks", 2)
    Path("go").touch()
    assert "tausample: recorded" in running.communicate()[1]

    commands = commands_in("out")
    with_arguments = sorted(words for words in commands if words[1:])
    assert (
        with_arguments == [[str(program), "in.dat"]] * 2 + [["sh", "job"]] + [["sh", "wrapper"]] * 2
    )
    assert commands.count(["flock"]) == 2 and ["mpirun"] in commands


class Project:
    """A recording of a program whose two source files lie in `src`, and are the user's."""

    def __init__(self, profiler):
        self.prefix, self.owner = profiler.prefix, NOBODY if profiler.prefix else os.geteuid()
        Path("src").mkdir()
        for name in ("simple.c", "spin.h"):
            shutil.copy(PROGRAMS / name, "src")
        subprocess.run(["gcc", "-O0", "-g", "src/simple.c"], check=True)
        self.group = NOBODY if profiler.prefix else os.getegid()
        for path in (Path("src"), *Path("src").iterdir()):
            os.chown(path, self.owner, self.group)
        self.recording = profiler.run("./a.out").path

    def view(self, *options, mask="022"):
        """Gives the page's mode."""
        prefix = [*self.prefix, *with_umask(mask)]
        self.said = tausample("view", self.recording, "-o", "page", *options, prefix=prefix).stderr
        assert (b"/* burning */" in data_of("page")) != ("--no-source" in options)
        mode = mode_of("page")
        os.unlink("page")
        return mode


@pytest.fixture
def project(profiler):
    return Project(profiler)


def test_a_page_is_no_more_readable_than_its_most_private_source(project):
    assert project.view() == 0o644 and "private" not in project.said
    Path("src/simple.c").chmod(0o640)
    assert project.view() == 0o640 and project.view(mask="077") == 0o600
    Path("src/simple.c").chmod(0o600)
    assert project.view() == 0o600 and "src/simple.c, which not everybody" in project.said
    assert project.view("--no-source") == 0o644


def test_private_folders_above_a_source_count_also_through_a_link(project):
    Path("src").chmod(0o750)
    assert project.view() == 0o640
    Path("src").chmod(0o700)
    Path("link").symlink_to("src")
    assert project.view("--source-dir", "link") == 0o600


def test_another_groups_source_is_not_opened_to_the_pages_group(project):
    needs_root()
    os.chown("src/simple.c", -1, 4242)
    Path("src/simple.c").chmod(0o640)
    assert project.view() == 0o600


def set_acl(path, kind, *entries):
    """Entries are a tag, permissions and an id, as in linux/posix_acl_xattr.h."""
    packed = b"".join(struct.pack("<HHi", *each) for each in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("<I", 2) + packed)
    except OSError as error:
        cannot_run_here(f"this file system has no ACLs: {error}")


def test_access_control_lists_open_the_page_to_nobody_new(project):
    def for_a_colleague(group):
        return (1, 7, -1), (2, 4, 4242), (4, group, -1), (16, 4, -1), (32, 0, -1)

    set_acl("src/simple.c", "access", *for_a_colleague(group=0))
    assert mode_of("src/simple.c") & 0o077 == 0o040 and project.view() == 0o600
    os.removexattr("src/simple.c", "system.posix_acl_access")
    assert project.view() == 0o640
    set_acl(".", "default", *for_a_colleague(group=4))
    assert project.view() == 0o600


def test_an_existing_page_and_a_redirection_become_private_too(project):
    Path("src/simple.c").chmod(0o600)
    Path("page").write_text("old")
    Path("page").chmod(0o666)
    with open("page") as opened_before:
        assert project.view() == 0o600 and opened_before.read() == "old"
    for name, output in (("first", "-"), ("second", "/dev/stdout")):
        redirected = ["sh", "-c", f'umask 022; exec "$@" > {name}', "-"]
        tausample("view", project.recording, "-o", output, prefix=[*project.prefix, *redirected])
        assert mode_of(name) == 0o600 and b"/* burning */" in data_of(name)
