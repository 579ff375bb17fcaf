"""libtausample, the part that runs inside the profiled program."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

LIBRARY = Path(__file__).with_name("libtausample.so")
MEMORY_LIBRARY = LIBRARY.with_name("libtausample_memory.so")
EMPTY_DEFAULTS = LIBRARY.with_name("tausample_defaults.o")
# The part that generated wrappers need, for programs that nothing can be preloaded into.
LINKED_IN = LIBRARY.with_name("tausample_linked.o")
INCLUDE_DIRECTORY = LIBRARY.with_name("include")
COLLECTOR_VARIABLE = "TAUSAMPLE_COLLECTOR"
# Added to the collector's name, it names the socket that hands out arenas.
ARENA_SOCKET = "-timers-2"
SETTLE_FUNCTION = "tausample_settle"
FORWARDING_SECTION = "tausample_forwards"
_ANY_ORDER = b"verify_asan_link_order=0"


class Address(NamedTuple):
    """The value of COLLECTOR_VARIABLE. remote.c reads it too, and no shell sees a quote in it."""

    name: str  # of the collector's sockets
    host: str = ""  # the collector's; with none, the process looks for its node's at once
    pid: str = ""  # of the process that it took in
    invitation: str = ""  # the file that tells a rank elsewhere how to get a collector

    def __str__(self) -> str:
        return ",".join(quote(os.fsencode(part)).replace("~", "%7E") for part in self).rstrip(",")

    @classmethod
    def among(cls, environment: bytes) -> "Address | None":
        """`environment` is as in /proc."""
        _, found, rest = (b"\0" + environment).partition(f"\0{COLLECTOR_VARIABLE}=".encode())
        parts = os.fsdecode(rest.partition(b"\0")[0]).split(",")[: len(cls._fields)]
        return cls(*(unquote(part, errors="surrogateescape") for part in parts)) if found else None


def wrapper_library(name: str) -> str:
    return f"{LIBRARY.stem}_wrap_{name}{LIBRARY.suffix}"


@functools.lru_cache(1024)
def is_ours(path: str) -> bool:
    return path.rpartition("/")[2].startswith(LIBRARY.stem) and path.endswith(LIBRARY.suffix)


def program_environment(
    environment: Mapping[bytes, bytes], preloaded: Sequence[Path], address: Address
) -> dict[bytes, bytes]:
    """The runtime is the first of `preloaded`. The rest stand before what the user preloads."""

    def extended(name: bytes, addition: bytes) -> bytes:
        return b":".join(filter(None, [environment.get(name), addition]))

    added = {COLLECTOR_VARIABLE.encode(): str(address).encode()}
    if preloaded:
        added[b"LD_PRELOAD"] = b":".join(
            [*map(bytes, preloaded[1:]), extended(b"LD_PRELOAD", bytes(preloaded[0]))]
        )
        # AddressSanitizer otherwise ends a program whose first library is not its own.
        added[b"ASAN_OPTIONS"] = extended(b"ASAN_OPTIONS", _ANY_ORDER)
        if not environment.keys() & {b"KOKKOS_TOOLS_LIBS", b"KOKKOS_PROFILE_LIBRARY"}:
            added[b"KOKKOS_TOOLS_LIBS"] = bytes(preloaded[0])
    return {**environment, **added}


def without_preloading(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Takes out what program_environment() has put in on another node."""
    cleaned = dict(environment)
    for name in (b"LD_PRELOAD", b"ASAN_OPTIONS", b"KOKKOS_TOOLS_LIBS"):
        parts = cleaned.get(name, b"").split(b":")
        kept = [part for part in parts if part != _ANY_ORDER and not is_ours(os.fsdecode(part))]
        if not kept:
            del cleaned[name]
        elif kept != parts:
            cleaned[name] = b":".join(kept)
    return cleaned
