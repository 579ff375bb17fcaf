"""`tausample run -- LAUNCHER`: what brings the ranks that do not descend from it to a collector.

Hydra and srun pass the environment on, and with it the preloaded runtime. Open MPI does not, but
has a setting for the command that starts its daemon on a remote node. There the runtime reads the
invitation, which is a command that joins the node's collector (see runtime/remote.c).
"""

import dataclasses
import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tausample import __version__, runtime
from tausample.errors import TausampleError
from tausample.sampler import select_file
from tausample.sampler.cluster.roll import Roll
from tausample.sampler.options import Options, Throttle
from tausample.sampler.user import as_calling_user

_DAEMONS = {"OMPI_MCA_orte_launch_agent": "orted", "PRTE_MCA_prte_launch_agent": "prted"}
# The same as in remote.c.
_MPIRUNS = ("mpirun", "mpiexec", "orterun", "prterun", "oshrun", "shmemrun")
_FOR_COLLECTORS = (
    *("PATH", "LD_LIBRARY_PATH", "DEBUGINFOD_URLS"),
    *("TAUSAMPLE_SOCKET", "TAUSAMPLE_DEBUG"),
)
_SETTINGS = "settings.json"
# Its arguments are the invitation, the running file, and the name and arguments given to exec.
_JOINER = """\
import os, signal, sys
try:
    sys.path[:0] = {path!a}
    from tausample.cli.remote import main
    main(*sys.argv[1:])
except Exception as error:
    print("tausample: not recording on %s: %s" % (os.uname()[1], error), file=sys.stderr)
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[2], sys.argv[4:])
"""


class Invitation(NamedTuple):
    directory: Path
    command: list[str]
    options: Options
    # A collector reads the command and the options where and as `run` did.
    variables: dict[str, str]
    working_directory: str


def _plain(value: object) -> object:
    if isinstance(value, select_file.SelectFile):
        value = value.path
    if isinstance(value, Path):
        return str(value.absolute())
    return sorted(value) if isinstance(value, frozenset) else vars(value)


def as_text(options: Options) -> str:
    return json.dumps(options, default=_plain)


def _options_from(fields: dict[str, Any]) -> Options:
    fields = {
        name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()
    }
    for name in ("output", "site_probe", "profile_directory", "spool", "select_file"):
        fields[name] = fields[name] and Path(fields[name])
    classes = fields["memory_classes"]
    return dataclasses.replace(
        Options(**fields),
        select_file=fields["select_file"] and select_file.read(fields["select_file"]),
        throttle=Throttle(**fields["throttle"]),
        memory_classes=None if classes is None else frozenset(classes),
        wrappers=tuple(map(Path, fields["wrappers"])),
    )


def _has_own_agent(mpirun: str | None) -> bool:
    """Ours would override the one in a file of Open MPI's settings."""
    places = [Path(os.path.expanduser("~/.openmpi")), Path("/etc/openmpi")]
    places += [Path(os.path.realpath(mpirun)).parent.parent / "etc"] if mpirun else []
    for file in (file for place in places for file in place.glob("*mca-params.conf")):
        if os.access(file, os.R_OK) and re.search(rb"(?m)^\s*\w+_launch_agent", file.read_bytes()):
            return True
    return False


def _launch_agents(address: runtime.Address, mpirun: str | None) -> dict[str, str]:
    """Open MPI splits one at its spaces, and hands it to the remote shell as it is."""
    if not re.fullmatch(r"[\w/.+@-]+", str(runtime.LIBRARY)) or _has_own_agent(mpirun):
        return {}
    anywhere = address._replace(name="-", host="")
    prefix = f"/usr/bin/env LD_PRELOAD={runtime.LIBRARY} {runtime.COLLECTOR_VARIABLE}={anywhere}"
    # The runtime joins in the first program that starts, so the user's own agent may follow.
    return {name: f"{prefix} {os.environ.get(name) or each}" for name, each in _DAEMONS.items()}


def write(
    directory: Path, name: str, command: Sequence[str], options: Options
) -> tuple[runtime.Address, dict[bytes, bytes]]:
    """Returns the collector's address, and the variables to add if the command is an mpirun."""
    folder, is_mpirun = Roll(directory).folder, os.path.basename(command[0]).startswith(_MPIRUNS)
    path = folder.absolute() / "invitation"
    address = runtime.Address(name, socket.gethostname(), "", str(path))
    settings = {
        "version": __version__,
        "command": command,
        "working_directory": str(Path().absolute()),
        "options": json.loads(as_text(options)),
        "variables": {name: os.environ[name] for name in _FOR_COLLECTORS if name in os.environ},
    }
    search = [str(runtime.LIBRARY.parents[2]), *filter(os.path.isabs, sys.path[1:])]
    joiner = [sys.executable, "-IS", "-c", _JOINER.format(path=search), str(path)]
    try:
        with as_calling_user():
            agents = _launch_agents(address, shutil.which(command[0] if is_mpirun else "mpirun"))
            words = [*(f"{name}={value}" for name, value in agents.items()), "", *joiner]
            folder.mkdir(0o700)
            (folder / _SETTINGS).write_text(json.dumps(settings))
            path.write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
    except OSError:  # the collector will say that it cannot write there
        return runtime.Address(name), {}
    return address, {os.fsencode(n): os.fsencode(v) for n, v in agents.items() if is_mpirun}


def read(path: Path) -> Invitation:
    settings = json.loads(path.with_name(_SETTINGS).read_text())
    if settings["version"] != __version__:
        raise TausampleError(f"it has tausample {__version__}, and not {settings['version']}.")
    options = _options_from(settings["options"])
    place = settings["variables"], settings["working_directory"]
    return Invitation(path.parent.parent, settings["command"], options, *place)
