"""Installs into a new environment, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture
def sources(folder):
    """A repository with only what git would give a user."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "sources" / name)
    git = ["git", "-C", "sources", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *command], check=True)
    return folder / "sources"


def test_pip_installs_from_git_with_only_gcc(bpf, sources, build):
    tools = Path("tools").resolve()
    tools.mkdir()
    for name in ("gcc", "as", "ld", "git"):
        (tools / name).symlink_to(shutil.which(name))
    # The space also keeps the runtime's path out of LD_PRELOAD's reach.
    subprocess.run([sys.executable, "-m", "venv", "new env"], check=True)
    bare = os.environ | {"PATH": str(tools), "PYTHONPATH": ""}
    subprocess.run(
        ["new env/bin/pip", "install", "-q", "--no-compile", f"git+file://{sources}"],
        env=bare,
        check=True,
    )
    shutil.rmtree(sources)
    run = ["new env/bin/tausample", "run", "--probe", "outer", "-o", "out", build("simple.c")]
    assert (
        "LD_PRELOAD"
        not in subprocess.run(run, env=bare, check=True, capture_output=True, text=True).stderr
    )
    report = subprocess.check_output(
        ["new env/bin/tausample", "report", "out"], env=bare, text=True
    )
    assert "[CONTEXT] outer" in report and "[SAMPLE] inner" in report


def test_the_wheel_holds_native_code_for_old_systems(sources):
    # This builds the source archive first, and the wheel from that.
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", sources], check=True
    )
    (wheel,) = Path("dist").glob("*-py3-none-linux_x86_64.whl")
    zipfile.ZipFile(wheel).extractall("unpacked")
    assert Path("unpacked/tausample/bpf/tausample.bpf.o").exists()
    assert Path("unpacked/tausample/exporters/page/static/main.js").exists()
    libraries = list(Path("unpacked").rglob("*.so"))
    assert len(libraries) == 3
    needs = subprocess.check_output(["readelf", "-V", "-d", *libraries], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
    assert set(re.findall(r"Shared library: \[(.*)\]", needs)) <= {
        "libc.so.6",
        "libdl.so.2",
        "ld-linux-x86-64.so.2",
    }
