"""Reads BPF ring buffers straight from their memory (Documentation/bpf/ringbuf.rst)."""

import mmap
import os
import struct
from typing import Any

import numpy as np

from tausample.bpf.libbpf import Map
from tausample.columns.tables import Array

_HEADER_BYTES = 8
_BUSY = 1 << 31


class Ring:
    """The reading end of a ring buffer. It relies on the programs never discarding a record."""

    def __init__(self, ring: Map, has_fixed_size: bool) -> None:
        """For records of one size the data is mapped twice in a row, to form one array."""
        self.fd = ring.fd
        self._size = ring.entries
        self._consumer_page = mmap.mmap(ring.fd, mmap.PAGESIZE)
        size = mmap.PAGESIZE + (1 + has_fixed_size) * self._size
        self._pages = mmap.mmap(ring.fd, size, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        # numpy loads and stores a whole word at once, which struct does not promise.
        self._consumer = np.frombuffer(self._consumer_page, np.uint64, 1)
        self._producer = np.frombuffer(self._pages, np.uint64, 1)

    def _offset(self, position: int) -> int:
        return mmap.PAGESIZE + position % self._size

    @property
    def is_filling(self) -> bool:
        """Whether the ring is an eighth full, which is well before the programs send a wake-up."""
        return int(self._producer[0]) - int(self._consumer[0]) > self._size // 8

    def take_fixed(self, dtype: np.dtype[Any]) -> Array:
        """Empties a ring whose records are all one `dtype`."""
        framed = np.dtype([("size", "u4"), ("page", "u4"), ("record", f"V{dtype.itemsize}")])
        start = int(self._consumer[0])
        count = (int(self._producer[0]) - start) // framed.itemsize
        records = np.frombuffer(self._pages, framed, count, self._offset(start))
        while (records["size"] >= _BUSY).any():  # another CPU is microseconds from done
            os.sched_yield()
        taken = records["record"].copy().view(dtype)
        self._consumer[0] = start + count * framed.itemsize
        return taken

    def take(self) -> list[bytes]:
        """Empties a ring whose records vary in size."""
        position, end = int(self._consumer[0]), int(self._producer[0])
        taken = []
        while position < end:
            offset = self._offset(position)
            (size,) = struct.unpack_from("I", self._pages, offset)
            if size >= _BUSY:
                os.sched_yield()
                continue
            record = self._pages[offset + _HEADER_BYTES : offset + _HEADER_BYTES + size]
            taken.append(record + self._pages[mmap.PAGESIZE : mmap.PAGESIZE + size - len(record)])
            position += _HEADER_BYTES + (size + 7) // 8 * 8
        self._consumer[0] = position
        return taken

    def close(self) -> None:
        del self._consumer, self._producer
        self._consumer_page.close()
        self._pages.close()
