"""The time from a library's descriptor to its unwind table."""

from pathlib import Path

from benchmarks import common
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch

_LIBRARIES = ("libc.so.6", "liblammps.so.0", "libopenblas.so.0", "libLLVM-*.so.1")


def _row_count(path: Path) -> int:
    with path.open("rb") as file:
        return len(Binary(file.fileno(), str(path), DebugSearch()).unwind_table.rows)


def measure() -> common.Rows:
    rows = [["Library", "Rows", "Milliseconds"]]
    for path in (max(Path("/usr/lib/x86_64-linux-gnu").glob(name)) for name in _LIBRARIES):
        count = _row_count(path)
        times = [1e3 * common.seconds(_row_count, path) for _ in range(5)]
        rows.append([path.name, f"{count:,}", common.spread(times, 0)])
    return rows
