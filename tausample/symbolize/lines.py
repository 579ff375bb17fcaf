"""Source lines and inlined frames from DWARF."""

import os
from typing import NamedTuple

from tausample.symbolize.binary import Binary


class SourceFrame(NamedTuple):
    function: str | None  # as the compiler wrote it, perhaps mangled
    file: str | None
    line: int


class LineTable:
    def __init__(self, binary: Binary | None) -> None:
        self._cache = None
        files = binary.files if binary else []
        elf = next((file for file in files if file.section(".debug_info")), None)
        if elf is None:
            return
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError

        # symbolic counts addresses from the first segment, which is not 0 outside PIE.
        self._base = elf.loads[0].address if elf.loads else 0
        try:
            archive = Archive.open(f"/proc/self/fd/{elf.fd}")
            self._cache = next(archive.iter_objects()).make_symcache()
        except (SymbolicError, StopIteration):
            elf.problems.append("its debug information is damaged")

    def frames_at(self, address: int) -> list[SourceFrame]:
        """Outermost first. Empty where DWARF says nothing."""
        if self._cache is None or address < self._base:
            return []
        found = self._cache.lookup(address - self._base)
        # With no line it is only the nearest symbol, which we look up more carefully ourselves.
        if not any(location.full_path for location in found):
            return []
        return [
            SourceFrame(
                location.symbol or None,
                os.path.normpath(location.full_path) if location.full_path else None,
                location.line,
            )
            for location in reversed(found)
        ]
