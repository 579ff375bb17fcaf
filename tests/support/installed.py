"""The `tausample` command as a wheel installs it: the native launcher, and the script beside it."""

import shlex
import sys

import pytest

import build_native
from support import ROOT

_SCRIPT = f"""\
import sys
sys.path.insert(0, {str(ROOT)!r})
from tausample.__main__ import main
sys.exit(main())
"""
# What pip writes where Python's path is long or has a space.
_THROUGH_SH = f"""#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} "$0" "$@"\n' '''\n"""


def _install(folder, first_lines):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "tausample").exists():
        build_native.build_launcher(folder / "tausample", "-Wall", "-Wextra", "-Werror")
        (folder / "_tausample").write_text(first_lines + _SCRIPT)
        (folder / "_tausample").chmod(0o755)
    return folder / "tausample"


@pytest.fixture(scope="session")
def command(open_folder):
    return _install(open_folder / "bin", f"#!{sys.executable}\n")


@pytest.fixture(scope="session")
def awkward_command(open_folder):
    """A link to one that lies at a long path with spaces, and starts Python through sh."""
    link = open_folder / "link to tausample"
    if not link.exists():
        link.symlink_to(_install(open_folder / ("a long name " * 20) / "bin", _THROUGH_SH))
    return link
