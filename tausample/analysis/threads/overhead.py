"""OpenMP's overhead, split as TALP does: serial idling, imbalance and scheduling."""

from dataclasses import dataclass

import numpy as np

from tausample.analysis.threads.regions import Regions
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements


@dataclass(frozen=True, kw_only=True)
class Overhead:
    """Where the time of OpenMP's threads went, in seconds for the mean thread of the mean rank.

    A process has as many threads as its largest team, for as long as their opener lives. So the
    parts add up to the mean rank's wall time. Only processes with a parallel region count.
    """

    threads: float  # of the mean process
    useful: float  # the work in regions, and all that the opener does outside them and MPI
    mpi: float
    serial: float  # idling outside regions, and beside a team that is smaller than the largest
    imbalance: float  # waiting at barriers for the slowest thread
    locks: float  # waiting for locks and critical sections
    scheduling: float  # starting and ending regions, handing out work, and the barriers' own cost
    serial_in_mpi: float  # the part of `serial` in which the opener was in MPI

    @property
    def seconds(self) -> float:
        """The whole overhead."""
        return self.serial + self.imbalance + self.locks + self.scheduling

    @property
    def wall(self) -> float:
        return self.useful + self.mpi + self.seconds

    @property
    def efficiencies(self) -> dict[str, float]:
        """TALP's three factors, and their product as "parallel". Locks count as scheduling."""
        active = self.useful + self.mpi
        with_serial = active + self.serial
        with_imbalance = with_serial + self.imbalance
        return {
            "parallel": active / self.wall,
            "serialisation": active / with_serial,
            "load_balance": with_serial / with_imbalance,
            "scheduling": with_imbalance / self.wall,
        }


def of_regions(data: Measurements, regions: Regions) -> Overhead | None:
    """Returns the overhead, or None if no region had several threads or did anything."""
    inside, outside = regions.inside, regions.outside
    if inside["threads"].max(initial=0) <= 1:
        return None
    team = np.zeros(max(inside["process"].max(), outside["process"].max(initial=0)) + 1)
    np.maximum.at(team, inside["process"], inside["threads"])
    weight = np.divide(1, team, out=np.zeros_like(team), where=team > 0)
    ranks = len(np.unique(data.owners()[inside["thread"]]))

    def in_regions(times: Array) -> float:
        return float(times @ weight[inside["process"]]) / ranks / 1e9

    def between_regions(times: Array) -> float:
        return float(times @ weight[outside["process"]]) / ranks / 1e9

    workers, left_out = team[outside["process"]] - 1, team[inside["process"]] - inside["threads"]
    found = Overhead(
        threads=float(team[team > 0].mean()),
        useful=in_regions(inside["work"]) + between_regions(outside["time"] - outside["mpi"]),
        mpi=in_regions(inside["mpi"]) + between_regions(outside["mpi"]),
        serial=in_regions(left_out * inside["wall"]) + between_regions(workers * outside["time"]),
        imbalance=in_regions(inside["imbalance"]),
        locks=in_regions(inside["lock"]),
        scheduling=in_regions(inside["scheduling"]),
        serial_in_mpi=between_regions(workers * outside["mpi"]),
    )
    return found if found.useful + found.mpi > 0 else None
