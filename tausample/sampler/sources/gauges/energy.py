"""The gauge `energy`: the joules that each RAPL zone has used."""

from collections.abc import Iterator
from pathlib import Path

from tausample.catalog.gauges import NO_ENERGY
from tausample.catalog.notes import Note
from tausample.sampler.sources.gauges.gauge import Gauge, Reading
from tausample.sampler.system import procfs


def _number(path: Path) -> int | None:
    text = procfs.read(str(path)).strip()
    return int(text) if text.isdigit() else None


class Energy(Gauge):
    """The energy used since the last reading. RAPL counts whole packages, whoever runs on them."""

    def __init__(self, zones: Path = Path("/sys/class/powercap")) -> None:
        self._microjoules = {
            zone: _number(zone / "energy_uj") for zone in sorted(zones.glob("intel-rapl:*"))
        }

    def notes(self) -> Iterator[Note]:
        if all(value is None for value in self._microjoules.values()):
            yield NO_ENERGY()

    def of_node(self) -> Iterator[Reading]:
        for zone, before in self._microjoules.items():
            now = self._microjoules[zone] = _number(zone / "energy_uj")
            if now is None or before is None:
                continue
            used = now - before
            if used < 0:  # the counter has wrapped around
                used += _number(zone / "max_energy_range_uj") or 0
            name = procfs.read(str(zone / "name")).decode(errors="replace").strip()
            yield Reading(
                f"Energy of {name} ({zone.name}) (J)", used / 1e6, unit="J", is_increase=True
            )


GAUGE = Energy
