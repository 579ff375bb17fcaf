"""libtausample, the part that runs inside the profiled program."""

from collections.abc import Mapping
from pathlib import Path

LIBRARY = Path(__file__).with_name("libtausample.so")


def preload_environment(
    environment: Mapping[bytes, bytes], library: Path, socket_name: str
) -> dict[bytes, bytes]:
    def extended(name: bytes, addition: bytes) -> bytes:
        return b":".join(filter(None, [environment.get(name), addition]))

    return {
        **environment,
        b"TAUSAMPLE_COLLECTOR": socket_name.encode(),
        b"LD_PRELOAD": extended(b"LD_PRELOAD", bytes(library)),
        # AddressSanitizer otherwise ends a program whose first library is not its own.
        b"ASAN_OPTIONS": extended(b"ASAN_OPTIONS", b"verify_asan_link_order=0"),
    }
