"""The loops of a binary's functions, which are kept in the disk cache.

Decoding machine code and searching it takes about a millisecond for each kilobyte. Without the
cache that is most of the time that names take at the end of a run.
"""

import functools
import json
import os
from typing import Any

from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.machine_code import exits, loops, x86_64
from tausample.symbolize.machine_code.loops import Loop, LoopNests
from tausample.symbolize.names import cache

# An entry is written only if so much code is new to it. Many nodes may share the cache's folder.
_LEAST_NEW_BYTES = 4 << 10

# A function's LoopNests as JSON: its starts, the index of each start's innermost loop or None, and
# for each loop its head, deciders and the index of the loop around it or None.
_Stored = list[Any]


def _stored(found: LoopNests) -> _Stored:
    indices: dict[Loop | None, int | None] = {None: None}
    rows: list[_Stored] = []

    def add(loop: Loop, outer: Loop | None) -> None:
        indices[loop] = len(rows)
        rows.append([loop.head, loop.deciders, indices[outer]])
        for inner in loop.inner:
            add(inner, loop)

    for nest in found.nests:
        if nest and nest[0] not in indices:
            add(nest[0], None)
    return [found.starts, [indices[nest[-1] if nest else None] for nest in found.nests], rows]


def _restored(stored: _Stored) -> LoopNests:
    starts, innermost, rows = stored
    nests: dict[int | None, list[Loop]] = {None: []}
    for index, (head, deciders, outer) in enumerate(rows):
        loop = Loop(head, deciders=deciders)
        nests[index] = [*nests[outer], loop]
        if outer is not None:
            nests[outer][-1].inner.append(loop)
    return LoopNests(starts, [nests[index] for index in innermost])


def _key_of(binary: Binary) -> str | None:
    """Returns a key that changes with the binary, its debug file, and the code that finds loops."""
    if not binary.elf.build_id:
        return None
    identity = [max(os.stat(each.__file__ or "").st_mtime_ns for each in (exits, loops, x86_64))]
    for found in (os.fstat(file.fd) for file in binary.files):
        if found.st_nlink:  # and not a memory file of embedded symbols, which is new each time
            identity += found.st_ino, found.st_size, found.st_ctime_ns
    return cache.key_of(binary.elf.build_id, identity) if identity[1:] else None


class LoopCache:
    """Gives the loops of one binary's functions, and searches only those that are not cached."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._key = binary, _key_of(binary)
        self._never_returns = functools.cache(functools.partial(exits.never_returns, binary))
        contents = cache.load(self._key, cache.LOOPS) if self._key else None
        self._known: dict[str, _Stored] = json.loads(contents or "{}")
        self._new_bytes = 0

    def of(self, function: Function) -> LoopNests:
        """Returns a function's loops. It has none if its code cannot be decoded."""
        name, size = f"{function.start:x}-{function.end:x}", function.end - function.start
        if name in self._known:
            return _restored(self._known[name])
        try:
            code = self._binary.elf.bytes_at(function.start, size)
            instructions = x86_64.decode_control_flow(code, function.start)
            found = loops.find(instructions, self._never_returns)
        except (ElfError, x86_64.UndecodableError):
            found = LoopNests([], [])
        self._known[name] = _stored(found)
        self._new_bytes += size
        return found

    def close(self) -> None:
        """Stores what has been found, if that is worth it."""
        if self._key and self._new_bytes >= _LEAST_NEW_BYTES:
            contents = json.dumps(self._known, separators=(",", ":")).encode()
            cache.store(self._key, contents, cache.LOOPS)
