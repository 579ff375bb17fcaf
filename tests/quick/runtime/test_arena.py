"""The arena's table of sections, as the runtime finds it, and the text of the requests."""

import mmap
import os

import numpy as np
import pytest

from tausample.runtime import Requests
from tausample.runtime.reader import layouts
from tausample.runtime.reader.arena import LOG_BYTES, Arena


def test_a_section_lies_where_the_table_says():
    sizes = {"a": 100, "b": 3 * mmap.PAGESIZE}
    arena = Arena({"log_count": 2}, sizes)
    in_process = mmap.mmap(arena.fd, arena.size)
    os.close(arena.fd)
    table = np.frombuffer(in_process, layouts.ARENA, 1)["sections"][0].tolist()

    assert [(chr(kind), size) for kind, _, size in table if kind] == list(sizes.items())
    end = layouts.ARENA.itemsize + 2 * LOG_BYTES
    for kind, offset, size in table[: len(sizes)]:
        assert offset >= end and offset % mmap.PAGESIZE == 0
        end = offset + size
        in_process[offset:end] = bytes([kind]) * size
        assert bytes(arena.section(chr(kind))) == bytes([kind]) * size


@pytest.mark.parametrize(
    ("requests", "letters"),
    [
        (Requests(), ""),
        (Requests(wraps_mpi=True), "m"),
        (Requests(waits_for_probes=True, features="gh"), "ghr"),
    ],
)
def test_requests_are_letters(requests, letters):
    assert str(requests) == letters and Requests.parse(letters) == requests
