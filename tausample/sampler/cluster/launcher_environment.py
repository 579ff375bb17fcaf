"""Brings the ranks on other nodes to a collector, under `tausample run -- LAUNCHER`.

Most launchers pass the environment on, and with it the preloaded runtime. Open MPI does not, but
has a setting for the command that starts its daemon on a remote node. There the runtime reads the
launcher file, which holds a command that joins the node's collector (see runtime/core/remote.c).
The recording's options are in a file beside it.
"""

import dataclasses
import itertools
import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tausample import __version__, runtime
from tausample.errors import TausampleError
from tausample.linux import private_files
from tausample.sampler.cluster.node_registry import NodeRegistry
from tausample.sampler.settings import select_file
from tausample.sampler.settings.options import Options
from tausample.sampler.system.user import as_calling_user
from tausample.text import redaction

_ORTE_AGENT, _PRTE_AGENT = "OMPI_MCA_orte_launch_agent", "PRTE_MCA_prte_launch_agent"
_RANK_VARIABLE = "TAUSAMPLE_RANK_VARIABLE"  # names that of --rank-env, for remote.c
# The same as in remote.c.
_MPIRUNS = ("mpirun", "mpiexec", "orterun", "prterun", "oshrun", "shmemrun")
_FOR_COLLECTORS = (
    "PATH",
    "LD_LIBRARY_PATH",
    "DEBUGINFOD_URLS",
    "DEBUGINFOD_TIMEOUT",
    "TAUSAMPLE_SOCKET",
    "TAUSAMPLE_DEBUG",
)
_LAUNCHER_FILE, _SETTINGS = "launcher", "settings.json"
# The script that a remote rank runs. Its arguments are those of `main` in cli/remote.py.
# The last part is for a node that cannot import tausample. It undoes Python's start without
# sampler/system/inherited.py, whose variable join() has put last.
_JOINER = """\
import os, signal, sys
try:
    sys.path[:0] = {path!a}
    from tausample.cli.remote import main
    main(*sys.argv[1:])
except Exception as error:
    print("tausample: not recording on %s: %s" % (os.uname()[1], error), file=sys.stderr)
*entries, state, _ = open("/proc/self/environ", "rb").read().split(b"\\0")
ignored, blocked = (int(field, 16) for field in state.split(b",")[1:])
for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_IGN if ignored >> number - 1 & 1 else signal.SIG_DFL)
if not blocked >> signal.SIGINT - 1 & 1:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
variables = dict(entry.split(b"=", 1) for entry in entries if entry.find(b"=") > 0)
os.execve(sys.argv[2], sys.argv[4:], variables)
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LauncherEnvironment:
    """What `run` leaves for the collectors on other nodes."""

    version: str = __version__
    command: list[str]
    options: Options
    # With these, a collector interprets the command and the options as `run` did.
    variables: dict[str, str]
    working_directory: str
    prte_agent: str = ""


def _to_path(value: object) -> str:
    """Encodes the two types that msgspec lacks. Each travels as an absolute path."""
    path = value.path if isinstance(value, select_file.SelectFile) else value
    if not isinstance(path, Path):
        raise NotImplementedError(f"{type(value).__name__} cannot be sent to another node")
    return str(path.absolute())


def _from_path(kind: type, text: str) -> object:
    return select_file.read(Path(text)) if kind is select_file.SelectFile else Path(text)


def _as_json(settings: LauncherEnvironment) -> str:
    """Returns the settings as JSON.

    The standard library writes the text, because msgspec refuses a path that is not UTF-8.
    """
    return json.dumps(msgspec.to_builtins(settings, enc_hook=_to_path))


def _has_own_agent(mpirun: str | None) -> bool:
    """Returns whether a file of Open MPI's settings names a launch agent, which must stay."""
    folders = [Path(os.path.expanduser("~/.openmpi")), Path("/etc/openmpi")]
    if mpirun:
        folders.append(Path(os.path.realpath(mpirun)).parent.parent / "etc")
    for file in (file for folder in folders for file in folder.glob("*mca-params.conf")):
        if os.access(file, os.R_OK) and re.search(rb"(?m)^\s*\w+_launch_agent", file.read_bytes()):
            return True
    return False


def _launch_agents(address: runtime.Address, mpirun: str | None) -> dict[str, str]:
    """Returns the variables that make Open MPI preload the runtime into its remote daemons.

    Open MPI splits an agent at its spaces and hands it to the remote shell unquoted, so there are
    none if the runtime's path would need quoting.
    """
    if not re.fullmatch(r"[\w/.+@-]+", str(runtime.LIBRARY)) or _has_own_agent(mpirun):
        return {}
    anywhere = address._replace(name="-", host="")
    settings = f"LD_PRELOAD={runtime.LIBRARY} {runtime.COLLECTOR_VARIABLE}={anywhere}"
    # The runtime joins in the first program that starts, so the user's own agent may follow.
    orted, prted = os.environ.get(_ORTE_AGENT) or "orted", os.environ.get(_PRTE_AGENT) or "prted"
    agents = {_ORTE_AGENT: f"/usr/bin/env {settings} {orted}"}
    # Open MPI 5 starts its daemons as a tree, and gives them the agent only up to its first equals
    # sign. So that part is an agent too: the plain one, which the whole sets as a variable.
    if re.fullmatch(r"[^\s=]+", prted):
        return agents | {_PRTE_AGENT: f"/usr/bin/env {prted}=1 {settings} {prted}"}
    no_tree = {"PRTE_MCA_plm_ssh_no_tree_spawn": "1"}
    return agents | {_PRTE_AGENT: f"/usr/bin/env {settings} {prted}"} | no_tree


def with_whole_agent(command: Sequence[str], launch: LauncherEnvironment) -> list[str]:
    """Mends the launch agent in the command of Open MPI 5's daemon, for the daemons below it."""
    cut = "prte_launch_agent", launch.prte_agent.partition("=")[0]
    pairs = itertools.pairwise(["", *command])
    return [launch.prte_agent if pair == cut else pair[1] for pair in pairs]


def _redacted(options: Options) -> Options:
    return dataclasses.replace(options, metadata=redaction.settings(options.metadata))


def _without_secrets(variables: dict[str, str]) -> dict[str, str]:
    """Drops the variables that hold a secret. Redacted, they would not work on the other node."""
    return {name: value for name, value in variables.items() if redaction.text(value) == value}


def write(
    directory: Path, name: str, command: Sequence[str], options: Options
) -> tuple[runtime.Address, dict[bytes, bytes]]:
    """Writes the launcher environment into a recording. `name` is that of the runtime's sockets.

    Returns the collector's address, and the variables to add to the command's.
    """
    folder = NodeRegistry(directory).folder
    is_mpirun = os.path.basename(command[0]).startswith(_MPIRUNS)
    path = folder.absolute() / _LAUNCHER_FILE
    address = runtime.Address(name=name, host=socket.gethostname(), launcher_file=str(path))
    for_collectors = {name: os.environ[name] for name in _FOR_COLLECTORS if name in os.environ}
    search = [str(runtime.FOLDER.parents[1]), *filter(os.path.isabs, sys.path[1:])]
    joiner = [sys.executable, "-IS", "-c", _JOINER.format(path=search), str(path)]
    try:
        with as_calling_user():
            agents = _launch_agents(address, shutil.which(command[0] if is_mpirun else "mpirun"))
            stored = _without_secrets(agents)
            words = [*map("=".join, stored.items()), "", *joiner]
            settings = LauncherEnvironment(
                command=redaction.command(command),
                options=_redacted(options),
                variables=_without_secrets(for_collectors),
                working_directory=str(Path().absolute()),
                prte_agent=stored.get(_PRTE_AGENT, ""),
            )
            private_files.make_folder(folder)
            private_files.write(folder / os.urandom(8).hex())  # the job's key
            private_files.write(folder / _SETTINGS, _as_json(settings).encode())
            private_files.write(path, b"".join(os.fsencode(word) + b"\0" for word in words))
    except OSError:  # the collector will say that it cannot write there
        return runtime.Address(name), {}
    added = agents if is_mpirun else {}
    if options.rank_variable:
        added[_RANK_VARIABLE] = options.rank_variable
    return address, {os.fsencode(name): os.fsencode(value) for name, value in added.items()}


def read(path: Path) -> LauncherEnvironment:
    """Returns what `write` has stored beside the launcher file at `path`."""
    settings = json.loads(path.with_name(_SETTINGS).read_text())
    if settings["version"] != __version__:
        raise TausampleError(f"it has tausample {__version__}, and not {settings['version']}.")
    return msgspec.convert(settings, LauncherEnvironment, dec_hook=_from_path)


def recording_of(path: Path) -> Path:
    """Returns the directory of the recording that holds the launcher file at `path`."""
    return path.parent.parent
