"""The events and notes of `--gauges`."""

from tausample.catalog.events import EventType, named
from tausample.catalog.notes import NoteKind

GAUGE = "gauge"


def gauge(name: str, unit: str = "") -> EventType:
    """Returns the type of a gauge's readings. As in TAU, `name` should end with the unit."""
    return named(name, kind=GAUGE, unit=unit)


NO_ENERGY = NoteKind(
    "gauges.no_energy", "No energy is recorded: RAPL is absent here, or only root may read it."
)
