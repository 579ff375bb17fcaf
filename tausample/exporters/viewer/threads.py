"""The threads, their metadata, and where in the machine they ran."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.text.printable import listed, printable

_MOST_CHARACTERS = 4_000_000
_COORDINATES = re.compile(r"\(?\s*-?\d{1,9}(\s*,\s*-?\d{1,9}){0,7}\s*\)?")
_CRAY_AXES = ("CRAY_PMI_X", "CRAY_PMI_Y", "CRAY_PMI_Z")
_CORE_KEYS = ("CRAY_CORE_ID", "CPUs Used List", "CPUs Allowed List")

# By name: the distinct values, and each thread's index in them or -1.
Metadata = dict[str, tuple[list[str], Array]]


def _metadata(data: Measurements) -> Metadata:
    found: Metadata = {}
    for name, rows in pd.DataFrame(data.metadata).groupby("name", observed=True):
        codes, values = pd.factorize(rows["value"])
        indices = np.full(len(data.threads), -1)
        places = data.threads.positions(rows["thread"].to_numpy())
        indices[places[places >= 0]] = codes[places >= 0]
        found[str(name)] = list(map(str, values)), indices
    return found


def _numbers(values: list[str], indices: Array, width: int) -> Array:
    """Returns the first `width` whole numbers in each thread's value, or NaN if it has none."""
    rows = [[*map(float, re.findall(r"-?\d{1,9}", value)), *[0.0] * width] for value in values]
    return np.array([*(row[:width] for row in rows), [math.nan] * width])[indices]


def _in_three_dimensions(points: Array) -> Array:
    """Returns three axes for the points.

    With more dimensions, neighbouring ones share an axis, as when TAU folds a Blue Gene's torus.
    """
    axes = []
    for dimensions in np.array_split(points.T, 3):
        axis = dimensions[0]
        for inner in dimensions[1:]:
            axis = axis * (np.nanmax(inner) + 1) + inner
        axes.append(axis)
    return np.array(axes)


def _topologies(data: Measurements, metadata: Metadata) -> list[dict[str, Any]]:
    """Returns the ways to arrange the threads in 3D: those in TAU's metadata, then by host."""
    found = []
    for name, (values, indices) in metadata.items():
        machine, _, word = name.rpartition(" ")
        is_topology = word in ("Coords", "Coordinates") and indices.max(initial=-1) >= 0
        if is_topology and all(map(_COORDINATES.fullmatch, values)):
            width = max(3, *(value.count(",") + 1 for value in values))
            axes = _in_three_dimensions(_numbers(values, indices, width))
            found.append((f"{machine} topology", list("xyz"), axes))
    if all(key in metadata for key in _CRAY_AXES):
        axes = np.array([_numbers(*metadata[key], 1)[:, 0] for key in _CRAY_AXES])
        found.append(("Cray topology", list("xyz"), axes))
    cores = np.zeros(len(data.threads))
    for key in reversed(_CORE_KEYS):
        if key in metadata:
            first = _numbers(*metadata[key], 1)[:, 0]
            cores = np.where(np.isnan(first), cores, first)
    hosts, names = pd.factorize(data.threads["host"])
    row = max(math.ceil(math.sqrt(len(names))), 8)
    titles = ["core", "host", "row"]
    found.append(("Hosts and cores", titles, np.array([cores, hosts % row, hosts // row])))

    def of_ranks(axes: Array) -> list[Array]:
        """Gives a thread with no coordinates its rank's, since TAU may store them only once."""
        places = pd.DataFrame(axes.T)
        places = places.fillna(places.groupby(data.threads["rank"]).transform("first"))
        return list(places.to_numpy(np.float32).T)

    return [
        {"name": printable(name), "titles": titles, "axes": of_ranks(axes)}
        for name, titles, axes in found
    ]


def _within_budget(metadata: Metadata, notes: list[str]) -> Metadata:
    """Returns the metadata without its longest entries if it is too large, and notes those."""
    sizes = {name: sum(map(len, values)) + len(values) for name, (values, _) in metadata.items()}
    room, left_out = _MOST_CHARACTERS, []
    for name in sorted(sizes, key=lambda name: sizes[name]):
        if (room := room - sizes[name]) < 0:
            left_out.append(name)
    if left_out:
        notes.append(printable(f"The longest metadata is left out: {listed(left_out)}."))
    return {name: each for name, each in metadata.items() if name not in left_out}


def described(data: Measurements, idle_threads: list[int], notes: list[str]) -> dict[str, Any]:
    """Returns the threads' columns, topologies and metadata, in the order of `data.threads`."""
    threads, metadata = data.threads, _metadata(data)
    hosts, host_names = pd.factorize(threads["host"])
    return {
        **{name: threads[name] for name in ("rank", "process", "number")},
        "isIdle": np.isin(threads.ids, idle_threads),
        "host": hosts,
        "hostNames": [printable(str(name)) for name in host_names],
        "topologies": _topologies(data, metadata),
        "metadata": [
            {"name": printable(name), "values": values, "indices": indices}
            for name, (values, indices) in _within_budget(metadata, notes).items()
        ],
    }
