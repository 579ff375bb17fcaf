"""Reads tracefs. If that is not mounted, it uses a mount of its own that is attached nowhere."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tausample.linux import syscalls

_USUAL_PLACES = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_FIELD = re.compile(r"field:([^;]*?)(\w+);\s*offset:(\d+);\s*size:([1248]);\s*signed:(\d);")


class Field(NamedTuple):
    """Where a numeric field lies in a tracepoint's record."""

    offset: int
    size: int
    is_signed: bool


@contextlib.contextmanager
def opened() -> Iterator[Path]:
    """Gives the path of tracefs's root."""
    for place in _USUAL_PLACES:
        if os.path.isdir(f"{place}/events"):
            yield Path(place)
            return
    fd = syscalls.detached_mount(b"tracefs")
    try:
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def tracepoints(root: Path) -> list[str]:
    return (root / "available_events").read_text().split()


def describe(root: Path, tracepoint: str) -> tuple[int, dict[str, Field]]:
    """Returns a tracepoint's id and its numeric fields.

    Pointers are left out, because they would show kernel addresses.
    """
    folder = root.joinpath("events", *tracepoint.split(":"))
    fields = {
        name: Field(int(offset), int(size), is_signed == "1")
        for kind, name, offset, size, is_signed in _FIELD.findall((folder / "format").read_text())
        if not name.startswith("common_") and not re.search(r"\*|__(data|rel)_loc", kind)
    }
    return int((folder / "id").read_text()), fields


def kernel_functions(root: Path) -> list[str]:
    """Returns the names of the functions that can be probed, once for each function."""
    try:
        listing = (root / "available_filter_functions").read_text()
        names = (line.partition(" ")[0] for line in listing.splitlines())
    except OSError:  # no ftrace; the kernel will say whether it can probe them
        lines = (line.split() for line in Path("/proc/kallsyms").read_text().splitlines())
        names = (words[2] for words in lines if words[1] in "tT")
    return [name for name in names if not name.startswith(("__ftrace_invalid", "__pfx_"))]
