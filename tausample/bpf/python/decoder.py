"""Gathers the records about Python frames from BPF's event ring."""

import struct

from tausample.backend.events import PythonChain, PythonRecords, PythonSite
from tausample.bpf.layouts import EVENT, EventKind

KINDS = frozenset(
    (
        EventKind.PYTHON_CHAIN,
        EventKind.JOINED_CHAIN,
        EventKind.PYTHON_SITE,
        EventKind.DESCRIPTION_PIECE,
    )
)
# What follows `struct ts_event` in each record of programs/python/records.h, up to its array.
CHAIN = struct.Struct("QQ")
JOINED = struct.Struct("QQQ")
SITE = struct.Struct("QQQII")
PIECE = struct.Struct("QII")
# A description stays unfinished if the ring was full. Each CPU sends one at a time.
_MOST_UNFINISHED = 512


class PythonDecoder:
    """Keeps those records until the next batch, and puts descriptions together."""

    def __init__(self) -> None:
        self._records: PythonRecords | None = None
        self._unfinished: dict[int, bytes] = {}  # by key, oldest first
        self.bytes_held = 0

    def keep(self, kind: int, record: bytes) -> None:
        """Takes a record of one of KINDS."""
        records = self._records = self._records or PythonRecords([], {}, {}, {})
        body = record[EVENT.itemsize :]
        self.bytes_held += len(record)
        if kind == EventKind.PYTHON_CHAIN:
            name, is_whole = CHAIN.unpack_from(body)
            records.chains[name] = PythonChain(body[CHAIN.size :], bool(is_whole))
        elif kind == EventKind.JOINED_CHAIN:
            name, callers, python_chain = JOINED.unpack(body)
            records.joined[name] = callers, python_chain
        elif kind == EventKind.PYTHON_SITE:
            name, return_address, key, instruction, _ = SITE.unpack(body)
            records.sites[name] = PythonSite(return_address, key, instruction)
        elif description := self._add_piece(body):
            records.descriptions.append(description)

    def _add_piece(self, body: bytes) -> bytes | None:
        """Returns the description that a piece completes.

        Two CPUs may send one description at once. Its key is a hash of its contents, so their
        pieces are equal, and whichever comes first serves.
        """
        key, offset, total = PIECE.unpack_from(body)
        so_far = self._unfinished.pop(key, b"")
        if offset <= len(so_far):
            so_far += body[PIECE.size + len(so_far) - offset :]
        if len(so_far) >= total:
            return so_far
        if so_far:
            self._unfinished[key] = so_far
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None

    def take(self) -> PythonRecords | None:
        """Returns the records since the last call, if there are any."""
        records, self._records, self.bytes_held = self._records, None, 0
        return records
