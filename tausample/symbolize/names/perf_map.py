"""Names generated code from the /tmp/perf-PID.map that its runtime writes."""

import bisect
import os
import re
import stat
from collections.abc import Iterable
from typing import NamedTuple

from tausample.scopes import Scope
from tausample.symbolize.elf.file import decode

_LINE = re.compile(rb"\s*(?:0x)?([0-9a-f]+)\s+(?:0x)?([0-9a-f]+)\s+(.*\S)\s*", re.IGNORECASE)
_BOM = b"\xef\xbb\xbf"


class PerfMap(NamedTuple):
    """One process's perf map. It is read only if root or the user `owner` owns it."""

    path: str
    owner: int
    not_before: float  # an older file is that of an earlier process with the same pid

    def resolve(self, addresses: Iterable[int]) -> dict[int, list[Scope]]:
        """Returns the function at each address for which the file has exactly one name."""
        wanted = sorted(addresses)
        names: dict[int, set[str]] = {}
        for line in self._lines():
            if entry := _LINE.fullmatch(line.removeprefix(_BOM)):
                start, size = int(entry[1], 16), int(entry[2], 16)
                first, last = (bisect.bisect_left(wanted, at) for at in (start, start + size))
                for address in wanted[first:last]:
                    names.setdefault(address, set()).add(decode(entry[3]))
        # The file has no times, so where code was replaced nothing says which of them ran.
        return {
            address: [Scope("function", found.pop(), None, 0)]
            for address, found in names.items()
            if len(found) == 1
        }

    def _lines(self) -> Iterable[bytes]:
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError:
            return
        found = os.fstat(fd)
        is_its_own = found.st_uid in (self.owner, 0) and found.st_mtime >= self.not_before
        if not (stat.S_ISREG(found.st_mode) and is_its_own):
            os.close(fd)
            return
        with open(fd, "rb") as file:
            for lines in file:
                yield from lines.splitlines()
