"""The BPF backend's part of --memory. programs/heap.h has the BPF code."""

import struct
from types import MappingProxyType

from tausample.bpf import timer_rows
from tausample.bpf.feature import Feature


class HeapFeature(Feature):
    """Reports the size of the heap at each entry and exit of a uprobe timer.

    It has no program of its own, because the timers' programs call it. Its values arrive as
    markers in a batch.
    """

    name = "heap"
    map_sizes = MappingProxyType({"ts_entry_heaps": timer_rows.MAX_ROWS})
    constants = MappingProxyType({".rodata.heap": struct.pack("I", 1)})
