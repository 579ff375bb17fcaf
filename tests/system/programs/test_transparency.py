"""A program does the same under `tausample run`, with no option, as it does alone.

Each job of real_jobs.py runs both ways, as root and as an ordinary user.
"""

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording
from support.real_jobs import JOBS

# A line of tausample's on standard error, with the indented ones that follow it.
OWN_MESSAGE = re.compile(r"^tausample: .*\n(?:  .*\n)*", re.MULTILINE)


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    files: dict[str, str]  # the mode and checksum of each, by path


def files_in(folder):
    return {
        str(path): f"{path.stat().st_mode:o} {hashlib.sha256(path.read_bytes()).hexdigest()}"
        for path in folder.rglob("*")
        if path.is_file()
    }


def run(job, prefix):
    """Returns the outcome and any run summary. Each run gets a new folder at the same path."""
    folder = Path("work")
    folder.mkdir()
    folder.chmod(0o777)
    result = subprocess.run(
        list(map(str, [*prefix, *job.command])),
        cwd=folder,
        env=os.environ | {"LC_ALL": "C", "MAKEFLAGS": ""} | job.variables,
        input=job.input,
        capture_output=True,
        text=True,
    )
    stderr, printed = OWN_MESSAGE.sub("", result.stderr), OWN_MESSAGE.findall(result.stderr)
    status = result.returncode if result.returncode >= 0 else 128 - result.returncode
    files = files_in(folder) if job.has_steady_files else {}
    shutil.rmtree(folder)
    return Outcome(status, job.steady(result.stdout), job.steady(stderr), files), "".join(printed)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_does_the_same_when_profiled(profiler, build, name):
    job, path = JOBS[name](build), Path("recording").resolve()

    plain, _ = run(job, profiler.prefix)
    assert re.fullmatch(job.complains, plain.stderr), plain
    assert re.fullmatch(job.prints, plain.stdout), plain
    assert plain.status == job.status

    profiled, printed = run(job, [*profiler.prefix, *TAUSAMPLE, "run", "-o", path, "--"])
    assert profiled.stderr == plain.stderr
    assert profiled == plain
    assert "tausample: recorded" in printed and "internal error" not in printed

    recording = Recording(path)
    assert recording.info["backend"] == profiler.backend
    assert recording.info["exit_status"] == job.status
    executables = {os.path.basename(each) for each in recording.profile.threads["executable"]}
    assert any(each.startswith(job.runs) for each in executables), executables
    if job.timer:
        for rank in (0, 1):
            # Where the library has MPI 4's forms for large counts, mpi4py calls those.
            assert job.timer in {path[-1].removesuffix("_c") for path in recording.calls(rank=rank)}
