"""Builds the unwind tables of the libraries that a rank links directly, while the rank starts.

Any other table is built when a sample first needs it. But a rank is sure to run in these, and by
then the ranks compute in step: whatever the collector takes from one, it takes from all.
"""

import os
from weakref import WeakKeyDictionary

from tausample.backend.events import Batch
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store
from tausample.symbolize.elf import dynamic

# The unwind data that a recording reads ahead in all. It takes about 0.1 s.
_MOST_BYTES = 3 << 20


class LinkedTablesSource(Source):
    """It measures nothing. The samples' source finds the tables in each file's Binary."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.options.is_sampling

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._bytes_left = _MOST_BYTES
        # By executable: the names of its libraries that no rank has mapped yet.
        self._awaited: WeakKeyDictionary[MappedFile, list[str]] = WeakKeyDictionary()

    def after_batch(self, batch: Batch) -> None:
        for process in self.store.processes.changed:
            if process.record.rank is not None and process.live_threads:
                self._look_at(process)

    def _look_at(self, process: Process) -> None:
        executable = self.store.reach.of(process).executable
        if not (executable and executable.binary):
            return
        if executable not in self._awaited:
            self._awaited[executable] = dynamic.needed(executable.binary.elf)
        awaited = self._awaited[executable]
        for name in list(awaited):
            # The name is that of a link, to a file with a longer version as a rule.
            files = (mapping.file for mapping in process.space.mappings)
            if file := next((f for f in files if os.path.basename(f.path).startswith(name)), None):
                awaited.remove(name)
                self._build(file)

    def _build(self, file: MappedFile) -> None:
        binary = None if file.was_overwritten else file.binary
        section = binary.elf.section(".eh_frame") if binary else None
        if binary and section and section.size <= self._bytes_left:
            self._bytes_left -= section.size
            _ = binary.unwind_table  # which the binary keeps
