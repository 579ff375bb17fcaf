"""The names of the events of I/O: TAU's, and one more for the time in the calls."""

import re
from typing import NamedTuple

# For reading and for writing.
_NAMES = {
    "bytes": ("Bytes Read", "Bytes Written"),
    "bandwidth": ("Read Bandwidth (MB/s)", "Write Bandwidth (MB/s)"),
    "time": ("Read Time (us)", "Write Time (us)"),
}
_MEANINGS = {
    name: (quantity, bool(is_write))
    for quantity, names in _NAMES.items()
    for is_write, name in enumerate(names)
}
_FORM = re.compile(
    rf"(MPI-IO )?({'|'.join(map(re.escape, _MEANINGS))})(?: <file=(.*)>)?", re.DOTALL
)


class IoEvent(NamedTuple):
    quantity: str  # "bytes", "bandwidth" or "time"
    is_write: bool
    file: str | None = None  # None for all files together
    is_mpi: bool = False

    @property
    def name(self) -> str:
        name = "MPI-IO " * self.is_mpi + _NAMES[self.quantity][self.is_write]
        return name if self.file is None else f"{name} <file={self.file}>"


def parse(name: str) -> IoEvent | None:
    match = _FORM.fullmatch(name)
    return IoEvent(*_MEANINGS[match[2]], match[3], bool(match[1])) if match else None
