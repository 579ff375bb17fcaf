"""The gauge `load`: the node's load average."""

import os
from collections.abc import Iterator

from tausample.sampler.sources.gauges.gauge import Gauge, Reading


class Load(Gauge):
    """The mean number of tasks that were running or ready to run, over the last minute."""

    def of_node(self) -> Iterator[Reading]:
        yield Reading("System load", os.getloadavg()[0])


GAUGE = Load
