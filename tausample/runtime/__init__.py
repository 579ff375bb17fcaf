"""libtausample, the runtime inside the profiled program: its files, and its environment."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

FOLDER = Path(__file__).parent
LIBRARY = FOLDER / "preload/libtausample.so"
# What programs link: the same code, and a library that has the names of TAU's API. The preloaded
# copy has no SONAME, or the loader would take it for the first and never load the second.
LIBRARY_TO_LINK = FOLDER / "libtausample.so"
TAU_LIBRARY = FOLDER / "libtausample_tau.so"
EMPTY_DEFAULTS = FOLDER / "tausample_defaults.o"
# The part that generated wrappers need, for programs that nothing can be preloaded into.
LINKED_IN = FOLDER / "tausample_linked.o"
INCLUDE_DIRECTORY = FOLDER / "include"
# The modules `pytau` and `tau`. The runtime looks for them beside LIBRARY's folder.
TAU_PYTHON_DIRECTORY = FOLDER / "tau-python"
COLLECTOR_VARIABLE = "TAUSAMPLE_COLLECTOR"
# Added to the collector's name, it names the socket that hands out arenas.
ARENA_SOCKET = "-timers-4"
SETTLE_FUNCTION = "tausample_settle"
FORWARDING_SECTION = "tausample_forwards"
_WRAP_MPI, _WAIT_FOR_PROBES = "m", "r"
LOG_THREAD_STARTS = "s"  # among `Requests.features`; see threads/starts.c


class Requests(NamedTuple):
    """What the collector asks of the runtime in each process.

    As text it is one letter for each request, which core/connection.c reads.
    """

    wraps_mpi: bool = False  # and OpenSHMEM; otherwise those are left to uprobes
    waits_for_probes: bool = False  # in a start-up handshake after each exec and fork
    features: str = ""  # the letter of each feature to switch on; see core/features.h

    def __str__(self) -> str:
        letters = self.features
        if self.wraps_mpi:
            letters += _WRAP_MPI
        if self.waits_for_probes:
            letters += _WAIT_FOR_PROBES
        return letters

    @classmethod
    def parse(cls, letters: str) -> "Requests":
        """Returns the requests whose text is `letters`."""
        return cls(
            wraps_mpi=_WRAP_MPI in letters,
            waits_for_probes=_WAIT_FOR_PROBES in letters,
            features=letters.replace(_WRAP_MPI, "").replace(_WAIT_FOR_PROBES, ""),
        )


def seccomp_filters(pid: int | str = "thread-self") -> int:
    """Returns how many seccomp filters a process is under.

    Before Linux 5.9 this is the seccomp mode instead, which is 0 for none.
    """
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:  # it has ended
        return 0
    found = re.findall(rb"\nSeccomp(?:_filters)?:\s*(\d+)", status)
    return int(found[-1]) if found else 0


@functools.cache
def own_seccomp_filters() -> int:
    """Returns that number for this process, which reads it only once.

    Call it before a collector takes the process in, or --io counts the reading as the program's.
    """
    return seccomp_filters()


class Address(NamedTuple):
    """The value of COLLECTOR_VARIABLE, which tells a process how to reach its collector.

    core/remote.c reads it too. The fields are percent-encoded, so that no shell sees a quote.
    """

    name: str  # of the collector's sockets
    host: str = ""  # the collector's; with none, the process looks for its node's at once
    pid: str = ""  # of the process that the collector has taken in
    launcher_file: str = ""  # the launcher environment, by which a remote rank gets a collector
    requests: str = ""  # the letters of Requests, and then the job's own number of seccomp filters

    def __str__(self) -> str:
        return ",".join(quote(os.fsencode(part)).replace("~", "%7E") for part in self).rstrip(",")

    @classmethod
    def among(cls, environment: bytes) -> "Address | None":
        """Returns the address in an environment that has /proc's format, if it has one."""
        _, found, rest = (b"\0" + environment).partition(f"\0{COLLECTOR_VARIABLE}=".encode())
        parts = os.fsdecode(rest.partition(b"\0")[0]).split(",")[: len(cls._fields)]
        return cls(*(unquote(part, errors="surrogateescape") for part in parts)) if found else None


def wrapper_library(name: str) -> str:
    """Returns the file name of the wrappers that `tausample wrap` makes for a library."""
    return f"{LIBRARY.stem}_wrap_{name}{LIBRARY.suffix}"


@functools.lru_cache(1024)
def is_ours(path: str) -> bool:
    """Returns whether a path is that of the runtime or of a library of generated wrappers."""
    return path.rpartition("/")[2].startswith(LIBRARY.stem) and path.endswith(LIBRARY.suffix)


def program_environment(
    environment: Mapping[bytes, bytes],
    preloaded: Sequence[Path],
    address: Address,
    requests: Requests,
) -> dict[bytes, bytes]:
    """Returns `environment` with the collector's address and the libraries to preload.

    Our libraries take no name from any other, so they follow what the user preloads.
    """
    address = address._replace(requests=f"{requests}{own_seccomp_filters()}")
    added = {COLLECTOR_VARIABLE.encode(): str(address).encode()}
    if preloaded:
        libraries = [environment.get(b"LD_PRELOAD"), *map(bytes, preloaded)]
        added[b"LD_PRELOAD"] = b":".join(filter(None, libraries))
    return {**environment, **added}


def without_preloading(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Takes out the libraries that program_environment() has put in on another node."""
    cleaned = dict(environment)
    parts = cleaned.pop(b"LD_PRELOAD", b"").split(b":")
    if kept := [part for part in parts if part and not is_ours(os.fsdecode(part))]:
        cleaned[b"LD_PRELOAD"] = b":".join(kept)
    return cleaned
