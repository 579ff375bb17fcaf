"""What the profile knows about particular kinds of event, with one module for each topic.

Most events need none: they are listed under their type's name. A module is for events whose stacks
must be interpreted, or that comparisons use. It defines `TOPIC`, and is found by listing this
folder, so a new topic edits no other file.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tausample.catalog.events import EventKind
from tausample.profile.measurements import EventName, Measurements
from tausample.profile.tree import Site

if TYPE_CHECKING:
    import pandas as pd

TableMaker = Callable[[Measurements], "pd.DataFrame"]


class MemoryUse(NamedTuple):
    """The use of one class of memory, in bytes."""

    allocated: float  # by all ranks together
    peak: float  # in any one process; NaN if it is not known


class Topic:
    """The rules for some kinds of event. The defaults are those of an event with no topic."""

    kinds: Sequence[EventKind] = ()  # those to which `listed_as` and `from_tau` apply
    memory_flag: str | None = None  # the option of `run` without which `memory_use` finds little

    def listed_as(self, event: EventName) -> list[EventName]:
        """Returns the event under which outputs list this one's values, and then any totals."""
        return [event]

    def from_tau(self, event: EventName, timer: Site, *, is_ours: bool) -> EventName:
        """Returns the event for a row of TAU's files, with what is known of its stack.

        `timer` is the one that it happened under. `is_ours` says that the file is tausample's
        export, whose rows `listed_as` has made.
        """
        return event

    def memory_use(self, data: Measurements) -> dict[str, MemoryUse]:
        """Returns the use of each class of memory that this topic's events measure."""
        return {}

    def data_frames(self) -> dict[str, TableMaker]:
        """Returns the tables that this topic adds to the Python API, by their attribute's name."""
        return {}


@functools.cache
def every_topic() -> list[Topic]:
    """Returns the `TOPIC` of each module in this folder."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(name).TOPIC for name in names]


@functools.cache
def topic_of(kind: str) -> Topic:
    """Returns the topic that has rules for a kind of event, or else one with the defaults."""
    found = (topic for topic in every_topic() if any(each.kind == kind for each in topic.kinds))
    return next(found, Topic())
