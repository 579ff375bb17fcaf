"""The run summary's line on `--memory`."""

from dataclasses import dataclass
from typing import Any, Self

from tausample.catalog import heap
from tausample.catalog.events import EventType
from tausample.loaders.summary.topics import Topic
from tausample.text.printable import counted


@dataclass
class Totals(Topic):
    """The blocks that were allocated on the heap, and their bytes."""

    key = "heap"
    label = "heap"
    kinds = (
        heap.ALLOCATE,
        heap.FREE,
        heap.NEVER_FREED,
        heap.STILL_IN_USE,
        heap.AT_PEAK,
    )

    allocations: int = 0
    bytes_allocated: int = 0

    def add_event(self, event: EventType, *, count: int, total: float) -> None:
        if event.is_a(heap.ALLOCATE):
            self.allocations += count
            self.bytes_allocated += round(total)

    def add(self, other: Self) -> None:
        self.allocations += other.allocations
        self.bytes_allocated += other.bytes_allocated

    def line(self) -> str | None:
        if not self.allocations:
            return None
        blocks = counted(self.allocations, "allocation")
        return f"{self.bytes_allocated:,} bytes in {blocks}; see --view memory"

    def as_json(self) -> dict[str, Any] | None:
        return dict(vars(self)) if self.allocations else None
