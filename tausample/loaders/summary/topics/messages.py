"""The run summary's line on the messages of MPI and OpenSHMEM."""

from dataclasses import dataclass
from typing import Any, Self

from tausample.catalog import messages
from tausample.catalog.events import EventType
from tausample.loaders.summary.topics import Topic


@dataclass
class Totals(Topic):
    """The point-to-point messages that were sent, and their bytes."""

    key = "messages"
    label = "messages"
    kinds = (
        messages.SENT,
        messages.RECEIVED,
        messages.RECEIVED_IN_WAIT,
        messages.COLLECTIVE,
        messages.SENT_TO,
        messages.FETCHED_FROM,
        messages.WAITED_FOR,
    )

    sent: int = 0
    bytes_sent: int = 0

    def add_event(self, event: EventType, *, count: int, total: float) -> None:
        if event.is_a(messages.SENT):
            self.sent += count
            self.bytes_sent += round(total)

    def add(self, other: Self) -> None:
        self.sent += other.sent
        self.bytes_sent += other.bytes_sent

    def line(self) -> str | None:
        return f"{self.sent:,} sent; see --view mpi and --view matrix" if self.sent else None

    def as_json(self) -> dict[str, Any] | None:
        return dict(vars(self)) if self.sent else None
