"""Folded stacks, as flame graph tools read them."""

from collections import Counter
from pathlib import Path

import numpy as np

from tausample.exporters import files
from tausample.exporters.names import function_name
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, UNWIND

_SUFFIXES = {"kernel": "_[k]", "inlined": "_[i]"}


def export(data: Measurements, path: Path) -> None:
    tree = data.tree
    calls = np.bincount(data.rows["node"], data.rows["calls"], len(tree)).astype(np.int64)
    names = {
        site: function_name(site).replace(";", ":") + _SUFFIXES.get(site.group, "")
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
