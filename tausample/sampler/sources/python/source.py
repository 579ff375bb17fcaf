"""Provides the store's service for Python frames. The walkers belong to other sources."""

from tausample.backend.events import Batch
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.python.service import PythonService
from tausample.sampler.sources.python.settings import PythonSettings
from tausample.sampler.store.store import Store


class PythonSource(Source):
    """The source of Python frames, unless there is `--no-python`."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return PythonSettings.of(store.options).is_on

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        store.python = self._service = PythonService(store, PythonSettings.of(store.options))

    def after_batch(self, batch: Batch) -> None:
        for process in self.store.processes.changed:
            self._service.interpreter_of(process)  # which notes one that cannot be read

    def after_exit(self, process: Process) -> None:
        self._service.forget(process)
