"""Empties the perf backend's rings on a thread of its own.

An ordinary user's rings hold only a few stack copies, far less than arrives while the collector
reads a large library's unwind table.
"""

import os
import select
import struct
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from tausample.bpf.perf_events import PerfRing, Record

# Where the stack's size stands in a sample that has 17 registers.
STACK_SIZE_OFFSET = 32 + 17 * 8
_POLL_SECONDS = 0.05
_MOST_HELD_BYTES = 256 << 20
_WAKE_AT_BYTES = 4 << 20

RawRecord = tuple[int, int, bytes]


class Losses(NamedTuple):
    """The records dropped so far, by kind of ring."""

    samples: int
    news: int
    switches: int


def _trimmed(sample: bytes) -> bytes:
    """Leaves out the unfilled end of the stack copy, and the word that says how much is filled."""
    if len(sample) < STACK_SIZE_OFFSET + 16:
        return sample
    (filled,) = struct.unpack_from("Q", sample, len(sample) - 8)
    return sample[: STACK_SIZE_OFFSET + 8 + filled]


class PerfReader:
    def __init__(
        self,
        sample_rings: Sequence[PerfRing],
        news_rings: Sequence[PerfRing],
        switch_rings: Sequence[PerfRing],
    ) -> None:
        self._switch_rings, self._switches = switch_rings, list[bytes]()
        self._rings, self._news_rings = [*sample_rings, *news_rings], set(news_rings)
        self._kinds = sample_rings, news_rings, switch_rings
        self._records: list[RawRecord] = []
        self._held_bytes = 0
        self._lock = threading.Lock()
        self._is_closing = False
        self._poller = select.epoll()
        self.wake_fd = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._run, name="perf-rings", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with self._poller as poller:
            for ring in (*self._rings, *self._switch_rings):
                poller.register(ring.fd, select.EPOLLIN | select.EPOLLET)
            while not self._is_closing:
                poller.poll(_POLL_SECONDS)
                with self._lock:
                    is_urgent = self._read(self._held_bytes < _MOST_HELD_BYTES)
                if is_urgent or self._held_bytes > _WAKE_AT_BYTES:
                    os.eventfd_write(self.wake_fd, 1)

    def _read(self, with_samples: bool = True) -> bool:
        """Whether there was news. Unread samples fill their rings, and the kernel counts that."""
        has_news = False
        for data in filter(
            None, (ring.take_bytes() for ring in self._switch_rings if with_samples)
        ):
            self._switches.append(data)
            self._held_bytes += len(data)
        for ring in self._rings if with_samples else self._news_rings:
            for kind, misc, body in ring.take():
                has_news |= ring in self._news_rings
                self._records.append(
                    (kind, misc, _trimmed(body) if kind == Record.SAMPLE else body)
                )
                self._held_bytes += len(self._records[-1][2])
        return has_news

    def take(self) -> tuple[int, list[RawRecord], list[bytes], Losses]:
        """A time, and at least the records and switches from before it."""
        now = time.monotonic_ns()
        with self._lock:
            self._read()
            records, self._records, self._held_bytes = self._records, [], 0
            switches, self._switches = self._switches, []
            lost = Losses(*(sum(map(PerfRing.count_lost, rings)) for rings in self._kinds))
        return now, records, switches, lost

    def close(self) -> None:
        self._is_closing = True
        self._thread.join()
        os.close(self.wake_fd)
