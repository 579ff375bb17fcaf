"""What the patterns of --tracepoint and --kprobe have matched in the running kernel."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tausample.catalog.notes import Note


class Tracepoint(NamedTuple):
    """A tracepoint to count, and optionally one field of it whose values are recorded."""

    name: str
    event: str | None  # the name of the event that gets the field's values
    is_signed: bool
    id: int
    field_offset: int
    field_size: int  # 0 if no field is recorded


@dataclass
class KernelChoice:
    """The matched tracepoints and functions. BPF's timers refer to them by their positions here."""

    tracepoints: list[Tracepoint] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
