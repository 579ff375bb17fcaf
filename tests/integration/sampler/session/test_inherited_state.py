"""A program inherits from the caller of `run` what it would without tausample."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import backend_of, read_until
from support.installed import (
    awkward_command,  # noqa: F401
    command,  # noqa: F401
)
from support.nodes import as_rank, finished
from support.slurm import (
    as_job_owner,
    slurm,  # noqa: F401
)

from tausample.sampler.cluster import steps

# Symbolizing the samples' addresses would be most of what these tests take.
RUN = ["run", "--no-ebs", "--no-blocked"]
OURS = r"variable (TAUSAMPLE_COLLECTOR|LD_PRELOAD)="
# With no locale, Python sets LC_CTYPE.
BARE = ["env", "-i", "PATH=/usr/bin:/bin"]


@pytest.fixture
def shows(build):
    """See programs/inherited.c."""
    return build("inherited.c")


@pytest.fixture(params=["usual", "odd"])
def caller(request, build):
    """See programs/odd_caller.c."""
    return [build("odd_caller.c")] if request.param == "odd" else []


def state(*words, leaving_out=OURS, **options):
    result = finished(*words, errors="backslashreplace", **options)
    assert "SigIgn" in result.stdout and "Traceback" not in result.stderr
    lines = result.stdout.splitlines()
    return [line for line in lines if not re.match(leaving_out, line)], result.stderr


@pytest.mark.parametrize("trap, status", [("trap '' PIPE", "1"), (":", "141")])
def test_a_broken_pipe_ends_a_writer_as_the_caller_has_it(profiler, command, trap, status):  # noqa: F811
    pipeline = ["bash", "-c", "yes | head -1; echo ${PIPESTATUS[0]}"]
    caller = [*profiler.prefix, "sh", "-c", f'{trap}; exec "$@"', "-"]
    assert finished(*caller, command, *RUN, *pipeline).stdout.split() == ["y", status]


@pytest.mark.parametrize("installed", ["command", "awkward_command"])
def test_all_state_reaches_the_program(profiler, caller, shows, installed, request):
    before = [*profiler.prefix, *BARE, *caller]
    found, printed = state(*before, request.getfixturevalue(installed), *RUN, shows)
    assert found == state(*before, shows)[0]
    assert backend_of(re.search(r"recorded .* s in (.*)", printed)[1]) == profiler.backend


def test_all_state_reaches_ranks_behind_a_launcher(profiler, caller, shows, command):  # noqa: F811
    before, variables = [*profiler.prefix, *caller], as_rank(0, local_size=1)
    variables = {n: v for n, v in variables.items() if not n.startswith(("LANG", "LC_"))}
    found, _ = state(*before, command, *RUN, shows, env=variables)
    assert found == state(*before, shows, env=variables)[0]
    assert list(Path("inherited.tausample").glob("*.tsr"))


def test_all_state_reaches_the_task_that_srun_waits_for(slurm, folder, caller, shows, command):  # noqa: F811
    srun = [*slurm.prefix, *as_job_owner(), *BARE, slurm.prefix[-1], "srun", "-n2", "--label"]
    varying = rf"\d: ({OURS}|variable (SLURM|SRUN)_)"
    found, printed = state(*srun, *caller, command, *RUN, shows, leaving_out=varying)
    assert sorted(found) == sorted(state(*srun, *caller, shows, leaving_out=varying)[0])
    assert "recorded 2 ranks" in printed


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_all_state_reaches_tasks_that_join_by_the_launcher_environment(
    slurm,  # noqa: F811
    folder,
    caller,
    shows,
    command,  # noqa: F811
    build,
    user,
):
    # A static caller has no runtime, so it is the program after it that joins.
    caller = [build("odd_caller.c", "-static")] if caller else []
    before = [*slurm.prefix, *(as_job_owner() if user == "ordinary" else [])]
    before += [*BARE, slurm.prefix[-1]]
    srun, varying = ["srun", "-n2", "--label"], rf"\d: ({OURS}|variable (SLURM|SRUN)_)"
    found, printed = state(*before, command, *RUN, *srun, *caller, shows, leaving_out=varying)
    assert sorted(found) == sorted(state(*before, *srun, *caller, shows, leaving_out=varying)[0])
    assert "recorded 2 ranks" in printed


def test_a_rank_that_cannot_import_tausample_keeps_its_state(hosts, folder, shows, command):  # noqa: F811
    hide = f"mount -t tmpfs none {Path(steps.__file__).parent} && trap '' PIPE && eval \"$*\""
    beta = " ".join(hosts.on("beta"))
    Path("hide").write_text(hide)
    rsh = hosts.script("hiding", f'shift; exec {beta} unshare -m sh {folder}/hide "$@"')
    mpirun = [*hosts.mpirun("mpich", rsh), "-prepend-rank", "-np", 3, shows]
    varying = rf"\[[01]\]|\[2\] ({OURS}|variable (PMI_|HYDI_|\w+_launch_agent)|descriptor)"
    before = [*hosts.on("alpha"), *BARE]
    found, messages = state(*before, command, *RUN, *mpirun, leaving_out=varying)
    assert found == state(*before, *mpirun, leaving_out=varying)[0] != []
    assert "not recording on beta" in messages


def test_the_reader_of_an_inherited_pipe_sees_the_program_close_it(profiler, command, start):  # noqa: F811
    readable, writable = os.pipe()
    script = f"exec {writable}>&-; echo closed; read _"
    run = start(*profiler.prefix, command, *RUN, "bash", "-c", script, pass_fds=[writable])
    os.close(writable)
    read_until(run.stdout, "closed")
    with open(readable) as pipe:
        assert pipe.read() == ""
    assert "tausample report" in run.communicate("\n")[1]


def test_an_inherited_pipe_may_lie_above_the_limit_on_descriptors(profiler, command):  # noqa: F811
    caller = ["bash", "-c", 'exec 300< <(echo hi); ulimit -n 256; exec "$@"', "-"]
    program = ["bash", "-c", "read -u 300 word; echo $word"]
    arguments = [*profiler.prefix, *caller, command, *RUN, *program]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "hi\n"), result.stderr
    assert "tausample report" in result.stderr and "error" not in result.stderr


def test_a_copy_of_the_command_says_what_it_lacks(folder, command):  # noqa: F811
    copy = shutil.copy(command, folder)
    result = subprocess.run([copy, "run", "true"], capture_output=True, text=True)
    assert result.returncode == 125 and "link to it instead of copying it" in result.stderr
