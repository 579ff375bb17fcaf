"""Notes how much data the busiest processes hold, which tells whether a cache can hold it all."""

import contextlib
import mmap

import numpy as np

from tausample.columns.tables import Table
from tausample.sampler.processes.tracker import Processes
from tausample.sampler.system import procfs

# Of a process's resident files and shared memory, this much is taken to be code.
_CODE_BYTES = 32 << 20


class DataSizes:
    """Reads one process in each slice, so that its cost does not grow with the ranks."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self.largest: int | None = None  # in bytes

    def read(self, samples: Table) -> None:
        """Reads the process of the thread that has most of these samples."""
        threads, rows = np.unique(samples["thread"], return_inverse=True)
        if not len(threads):
            return
        busiest = int(threads[np.bincount(rows, samples["count"]).argmax()])
        thread = self._processes.threads.get(busiest)
        if thread and (tid := thread.process.live_threads.get(busiest)):
            with contextlib.suppress(ValueError):  # it has ended
                pages = procfs.read_line(f"/proc/{tid}/statm").split()[1:3]
                resident, shared = (int(each) * mmap.PAGESIZE for each in pages)
                if resident:
                    self.largest = max(self.largest or 0, resident - min(shared, _CODE_BYTES))
