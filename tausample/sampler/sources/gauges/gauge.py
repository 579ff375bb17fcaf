"""The base class of gauges."""

from collections.abc import Iterable
from typing import NamedTuple

from tausample.catalog.notes import Note
from tausample.sampler.processes.tracker import Process


class Reading(NamedTuple):
    """One value of a gauge. It is recorded as an event."""

    name: str  # as reports show it. As in TAU, it ends with any unit: "Energy (J)"
    value: float
    unit: str = ""
    is_increase: bool = False  # it is what has accrued since the last reading, and not a level


class Gauge:
    """A quantity that the collector reads once in each slice.

    A gauge's module subclasses this, overrides one of the first two methods, and gives the subclass
    the name GAUGE.
    """

    def of_process(self, tid: int) -> Iterable[Reading]:
        """Returns readings of one process, whose files are in /proc/TID.

        The process may end at any moment, or be closed to us. An OSError only skips the readings.
        """
        return ()

    def of_node(self) -> Iterable[Reading]:
        """Returns readings of the whole node. As in TAU, every process is given them."""
        return ()

    def at_exit(self, process: Process) -> Iterable[Reading]:
        """Returns last readings of a process that has ended, and so has left /proc."""
        return ()

    def notes(self) -> Iterable[Note]:
        """Returns what the user should know, such as why there will be no readings."""
        return ()
