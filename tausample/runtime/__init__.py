"""libtausample, the part that runs inside the profiled program."""

from collections.abc import Mapping, Sequence
from pathlib import Path

LIBRARY = Path(__file__).with_name("libtausample.so")
MEMORY_LIBRARY = LIBRARY.with_name("libtausample_memory.so")
EMPTY_DEFAULTS = LIBRARY.with_name("tausample_defaults.o")
# The part that generated wrappers need, for programs that nothing can be preloaded into.
LINKED_IN = LIBRARY.with_name("tausample_linked.o")
INCLUDE_DIRECTORY = LIBRARY.with_name("include")
COLLECTOR_VARIABLE = "TAUSAMPLE_COLLECTOR"
# Added to the collector's name, it names the socket that hands out arenas.
ARENA_SOCKET = "-timers-1"
SETTLE_FUNCTION = "tausample_settle"
FORWARDING_SECTION = "tausample_forwards"


def wrapper_library(name: str) -> str:
    return f"{LIBRARY.stem}_wrap_{name}{LIBRARY.suffix}"


def is_ours(path: str) -> bool:
    return path.rpartition("/")[2].startswith(LIBRARY.stem) and path.endswith(LIBRARY.suffix)


def program_environment(
    environment: Mapping[bytes, bytes], preloaded: Sequence[Path], socket_name: str
) -> dict[bytes, bytes]:
    """The runtime is the first of `preloaded`. The rest stand before what the user preloads."""

    def extended(name: bytes, addition: bytes) -> bytes:
        return b":".join(filter(None, [environment.get(name), addition]))

    added = {COLLECTOR_VARIABLE.encode(): socket_name.encode()}
    if preloaded:
        added[b"LD_PRELOAD"] = b":".join(
            [*map(bytes, preloaded[1:]), extended(b"LD_PRELOAD", bytes(preloaded[0]))]
        )
        # AddressSanitizer otherwise ends a program whose first library is not its own.
        added[b"ASAN_OPTIONS"] = extended(b"ASAN_OPTIONS", b"verify_asan_link_order=0")
        if not environment.keys() & {b"KOKKOS_TOOLS_LIBS", b"KOKKOS_PROFILE_LIBRARY"}:
            added[b"KOKKOS_TOOLS_LIBS"] = bytes(preloaded[0])
    return {**environment, **added}
