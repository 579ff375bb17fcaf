"""Counts the samples at each address, so that the hot code can be told when it is named."""

from collections import defaultdict

import numpy as np

from tausample.columns.tables import Table
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.store.stacks import Stacks
from tausample.symbolize.names.hot_code import Heat

# A file is looked at again once its samples have grown by this factor.
_GROWTH = 1.2


class SampleCounts:
    """The samples of each stack since the start."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._counts = np.zeros(0, np.int64)
        self._handed_out: dict[MappedFile, int] = {}

    def add(self, samples: Table) -> None:
        if len(self._counts) <= (highest := int(samples["stack"].max(initial=0))):
            self._counts = np.append(self._counts, np.zeros(highest + 1, np.int64))
        np.add.at(self._counts, samples["stack"], samples["count"])

    def take_hot_files(self) -> dict[MappedFile, Heat]:
        """Returns the files that may have hot code which earlier calls did not show."""
        by_file: dict[MappedFile, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for file, address, count in self._stacks.by_innermost_address(self._counts):
            by_file[file][address] += count
        total, found = int(self._counts.sum()), {}
        for file, samples in by_file.items():
            heat, own = Heat(samples, total), sum(samples.values())
            if own >= max(heat.least, _GROWTH * self._handed_out.get(file, 0)):
                found[file], self._handed_out[file] = heat, own
        return found
