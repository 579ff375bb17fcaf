"""The list of gauges, and the flags and TAU settings that choose among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from tausample.sampler.settings.source_settings import Flag, SourceSettings

if TYPE_CHECKING:
    from tausample.sampler.settings.tau_settings import TauSettings

# Each name is a module of this folder and a choice of --gauge. Its value is the variable by which
# TAU switches the gauge on, or None if TAU has no such gauge.
GAUGES: dict[str, str | None] = {
    "memory": "TAU_TRACK_MEMORY_FOOTPRINT",
    "load": "TAU_TRACK_LOAD",
    "energy": "TAU_TRACK_POWER",
}


@dataclass(frozen=True, kw_only=True)
class GaugeSettings(SourceSettings):
    """Which gauges to read."""

    name = "gauges"
    flags = (
        Flag("--gauges", "Record every gauge, such as memory and system load."),
        Flag("--gauge", "Record this gauge. Repeats.", choices=tuple(GAUGES), repeats=True),
    )

    chosen: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: "TauSettings") -> Self:
        by_tau = [name for name, variable in GAUGES.items() if variable and tau.switch(variable)]
        wanted = GAUGES if given["gauges"] else [*by_tau, *given["gauge"]]
        return cls(chosen=[name for name in GAUGES if name in wanted])
