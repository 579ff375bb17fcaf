"""Folded stacks, as flame graph tools read them."""

from collections import Counter
from pathlib import Path

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.exporters import files
from tausample.exporters.names import function_name
from tausample.exporters.python_names import FileTags
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, UNWIND

_SUFFIXES = {Group.KERNEL: "_[k]", Group.INLINED: "_[i]", Group.PYTHON: "_[p]"}
_TOLERATED_SHARE = 0.01  # of the CPU time, in rows that have no samples


def _left_out(data: Measurements, calls: Array) -> list[str]:
    """Returns a warning if estimated CPU time, which no count of samples shows, is missing."""
    times = np.bincount(data.rows["node"], data.rows["exclusive"], len(data.tree))
    times = times * data.tree.is_kind(SAMPLE)
    missing, whole = times[calls == 0].sum(), times.sum()
    if missing <= _TOLERATED_SHARE * whole:
        return []
    return [
        f"Folded stacks count samples, so they leave out {missing / 1e9:,.2f} CPU s "
        f"({missing / whole:.0%}) that were estimated, as for page faults, the kernel and short "
        "threads. The formats flamegraph and pprof include that time."
    ]


def export(data: Measurements, path: Path) -> list[str]:
    """Writes a line for each sampled stack: its functions from the root, and its count.

    Returns warnings.
    """
    tree = data.tree
    calls = np.bincount(data.rows["node"], data.rows["calls"], len(tree)).astype(np.int64)
    tags = FileTags(tree)
    names = {
        site: (function_name(site) + tags.of(site)).replace(";", ":")
        + _SUFFIXES.get(site.group, "")
        for site in set(tree.sites)
    }
    counts: Counter[str] = Counter()
    for sample in np.flatnonzero(tree.is_kind(SAMPLE) & (calls > 0)).tolist():
        node, frames = sample, []
        while tree.sites[node].kind in (SAMPLE, UNWIND):
            frames.append(names[tree.sites[node]])
            node = tree.parents[node]
        counts[";".join(reversed(frames))] += int(calls[sample])
    with files.text_file(path) as file:
        file.writelines(f"{stack} {count}\n" for stack, count in sorted(counts.items()))
    return _left_out(data, calls)
