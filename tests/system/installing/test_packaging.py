"""Installs into a new environment, away from the checkout."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import RECORDINGS, ROOT, Recording
from support.browser import Tab, chromium

# Clusters have quotas. Before adding one, measure the installation as the manual's page on
# performance does.
DEPENDENCIES = {
    "capstone",
    "click",
    "msgspec",
    "numpy",
    "pandas",
    "perfetto",
    "pycxxfilt",
    "symbolic",
    "wcwidth",
    "zstandard",
}


def copy_sources(folder):
    """Makes a repository with only what git would give a user."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "sources" / name)
    git = [
        "git",
        "-C",
        folder / "sources",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
    ]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *command], check=True)
    return folder / "sources"


@pytest.fixture
def sources(folder):
    return copy_sources(folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from the source archive, as pip would do."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", copy_sources(folder)]
    # Modules often set CC so.
    subprocess.run(command, check=True, cwd=folder, env=os.environ | {"CC": "mpicc"})
    (path,) = folder.glob("dist/*-py3-none-linux_x86_64.whl")
    return path


@pytest.fixture(scope="module")
def unpacked(wheel):
    zipfile.ZipFile(wheel).extractall(wheel.with_name("unpacked"))
    return wheel.with_name("unpacked")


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
        ["new env/bin/tausample", "report", "out", "--view", "flat"], env=bare, text=True
    )
    assert "[CONTEXT] outer" in report and "[SAMPLE] inner" in report
    installed = {path.name for path in Path("new env").glob("lib/python*/site-packages/*")}
    assert installed >= DEPENDENCIES and not installed & {"plotly", "rich", "scipy", "ziglang"}


def ignored_signals(*prefix):
    """What a program finds, whose caller ignores SIGPIPE."""
    command = ["env", "--ignore-signal=PIPE", *prefix, "grep", "SigIgn", "/proc/self/status"]
    return subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": ""})


@pytest.mark.parametrize("kind", ["editable", "source archive"])
def test_the_command_works_through_a_link_to_an_awkward_place(request, folder, kind):
    place = Path("a long name " * 15, "it's here " * 15, "env").absolute()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", place], check=True)
    # It borrows the dependencies, and pip, from the environment of the tests.
    (packages,) = place.glob("lib/python*/site-packages")
    borrowed = (path for path in sys.path if path.endswith("site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    if kind == "editable":
        wanted = ["--editable", request.getfixturevalue("sources")]
    else:
        wanted = ["--no-compile", request.getfixturevalue("wheel")]
    pip = [place / "bin/python", "-m", "pip"]
    subprocess.run([*pip, "install", "-q", "--no-deps", "--ignore-installed", *wanted], check=True)
    Path("link").symlink_to(place / "bin/tausample")
    assert ignored_signals("./link", "run", "-o", "out") == ignored_signals()
    assert Recording("out").info["exit_status"] == 0


def test_the_wheel_holds_native_code_for_old_systems(unpacked):
    assert (unpacked / "tausample/bpf/tausample.bpf.o").exists()
    (launcher,) = unpacked.glob("*.data/scripts/tausample")
    assert "no dynamic section" in subprocess.check_output(["readelf", "-d", launcher], text=True)
    libraries = list(unpacked.rglob("*.so"))
    assert len(libraries) == 5
    needs = subprocess.check_output(["readelf", "-V", "-d", *libraries], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
    allowed = {"libc.so.6", "ld-linux-x86-64.so.2", "libtausample_tau.so"}
    assert set(re.findall(r"Shared library: \[(.*)\]", needs)) <= allowed


def test_the_wheel_depends_on_few_packages(unpacked):
    (distribution,) = importlib.metadata.distributions(path=[str(unpacked)])
    always = (each for each in distribution.requires if "extra ==" not in each)
    assert {re.match(r"[\w-]+", each)[0] for each in always} == DEPENDENCIES


def test_the_wheels_page_draws_charts_with_no_plotly_and_no_network(unpacked, folder):
    program = (
        "import sys; sys.modules['plotly'] = None; import tausample.__main__ as command; "
        "print(command.__file__, flush=True); command.main()"
    )
    command = [sys.executable, "-c", program, "view", RECORDINGS / "version1/mpi", "-o", "a.html"]
    used = subprocess.check_output(
        command, text=True, env=os.environ | {"PYTHONPATH": str(unpacked)}
    )
    assert Path(used.strip()).is_relative_to(unpacked)
    with chromium() as browser:
        browser.set_offline(True)
        tab = Tab(browser, "a.html", "flame")
        assert "assemble" in tab.page.locator(".slice text").all_text_contents()
        assert not tab.errors
        assert not [url for url in tab.requests[1:] if not url.startswith(("data:", "blob:"))]


def test_the_wheel_has_the_licence_of_plotlys_script(unpacked):
    plotly = unpacked / "tausample/exporters/viewer/plotly"
    assert b"Licensed under the MIT license" in (plotly / "plotly.min.js").read_bytes()[:200]
    assert (plotly / "LICENSE.txt").read_text().startswith("MIT License")
    (licence,) = unpacked.glob("*.dist-info/licenses/LICENSE")
    assert "plotly.js" in licence.read_text()
