"""Reads the heap's section of an arena (layout.h). The program can write anything there."""

import enum

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table

SHARDS = 64
SITE_BITS = 18
SITES = 1 << SITE_BITS
SITE_BUCKETS = 16384
SITE_FRAMES = 8 << 20
LONGEST_PATH = 128
MARK_SHIFT = 48
CUT_FRAME = 1
TABLE_BITS = 63
_LARGEST_TABLE_ROOM = 4 << 30


class Value(enum.IntEnum):
    """What a row of the heap's holds: enum ts_memory_value, the low byte of its subject."""

    ALLOCATE = 0
    FREE = 1
    IN_USE = 2
    AT_ENTRY = 3
    AT_EXIT = 4
    INCREASE = 5
    DECREASE = 6
    CLASS = 7
    CLASS_IF_LISTED = 8
    CLASS_LIVE = 9
    NOT_TRACKED = 10


SITE = np.dtype(
    [
        *((name, "u8") for name in ("key", "context")),
        *((name, "i8") for name in ("bytes", "bytes_at_peak", "peak")),
        *((name, "u4") for name in ("first_frame", "depth")),
        ("next", "u4", 2),
        ("padding", "u8"),
    ]
)
BLOCK = np.dtype([("address", "u8"), ("word", "u8")])
SHARD = np.dtype([("table", "u8"), ("count", "u8"), ("lock", "u4"), ("padding", "u4", 11)])
_COUNTS = "in_use peak table_room table_bytes blocks_lost stacks_cut site_count frame_count"
HEAP = np.dtype(
    [
        *((name, "i8") for name in (*_COUNTS.split(), "has_exited", "last_traced")),
        ("padding", "u1", 4096 - 10 * 8),
        ("shards", SHARD, SHARDS),
        ("buckets", "u4", SITE_BUCKETS),
        ("sites", SITE, SITES),
        ("frames", "u8", SITE_FRAMES),
    ]
)


def size(address_space_limit: int | None) -> int:
    """Returns the bytes that the section needs. Only the pages that are used take memory."""
    room = address_space_limit // 64 & -4096 if address_space_limit else _LARGEST_TABLE_ROOM
    return HEAP.itemsize + min(room, _LARGEST_TABLE_ROOM)


class Heap:
    """One process's live blocks and allocation sites, in its section of the arena."""

    def __init__(self, memory: memoryview) -> None:
        self._whole = np.frombuffer(memory, HEAP, 1)
        self._sites, self._frames = self._whole["sites"][0], self._whole["frames"][0]
        self._cells = np.frombuffer(memory, BLOCK, offset=HEAP.itemsize)
        self._whole["table_room"] = self._cells.nbytes

    def count(self, name: str) -> int:
        """Returns one of the counters at the start of struct ts_heap."""
        return int(self._whole[name][0])

    def path_of(self, site: int) -> list[int]:
        """Returns the frames of an allocation site, innermost first."""
        first, depth = int(self._sites["first_frame"][site]), int(self._sites["depth"][site])
        frames: list[int] = self._frames[first : first + min(depth, LONGEST_PATH + 1)].tolist()
        return frames

    def contexts_of(self, sites: Array) -> Array:
        """Returns the context hash of each allocation site."""
        contexts: Array = self._sites["context"][sites]
        return contexts

    def at_peak(self) -> Table:
        """Returns what each site held at the heap's peak, in the columns site and bytes."""
        sites = self._sites[: max(self.count("site_count"), 0) + 1].copy()
        held = np.where(sites["peak"] == self.count("peak"), sites["bytes_at_peak"], sites["bytes"])
        return tables.take({"site": np.arange(len(sites)), "bytes": held}, held > 0)

    def blocks_in(self, shard: int) -> Table:
        """Returns a row for each live block of a shard, with the columns site and bytes."""
        word = int(self._whole["shards"]["table"][0, shard])
        first = (word & ~TABLE_BITS) // BLOCK.itemsize
        cells = self._cells[first : first + (1 << (word & TABLE_BITS) if word else 0)]
        blocks = cells[cells["address"] != 0]
        # A process that is killed while it moves a block leaves it in both cells.
        words = blocks["word"][np.unique(blocks["address"], return_index=True)[1]]
        return {
            "site": (words % SITES).astype(np.int64),
            "bytes": (words >> SITE_BITS).astype(np.int64) - 1,
        }
