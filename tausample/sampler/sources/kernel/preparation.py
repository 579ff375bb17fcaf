"""Asks the backend for tracepoints and kprobes, and keeps the program of --bcc loaded."""

import dataclasses
from pathlib import Path

from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.errors import TausampleError
from tausample.sampler.backends.opening import uses_daemon
from tausample.sampler.settings.options import Options
from tausample.sampler.sources.base import Preparation
from tausample.sampler.sources.kernel.bcc import BccProbe
from tausample.sampler.sources.kernel.settings import KernelSettings


class KernelPreparation(Preparation):
    """The kernel source's work before the recording begins. Compiling for BCC takes seconds."""

    def __init__(self, options: Options) -> None:
        self._settings = KernelSettings.of(options)
        self.bcc_probe: BccProbe | None = None
        if self._settings.bcc_file is not None:
            if uses_daemon():
                from tausample.daemon.validation import NO_BCC

                raise TausampleError(*NO_BCC)
            self.bcc_probe = BccProbe(Path(self._settings.bcc_file))

    def complete_request(self, request: Request) -> Request:
        return dataclasses.replace(
            request,
            tracepoints=tuple(self._settings.tracepoints),
            kernel_functions=tuple(self._settings.kprobes),
            has_bcc_probe=self.bcc_probe is not None,
        )

    def on_backend(self, backend: Backend) -> None:
        if self.bcc_probe:
            from tausample.bpf.backend import BpfBackend  # the perf backend need not import it

            if isinstance(backend, BpfBackend):
                self.bcc_probe.start(backend.site_probe_maps())

    def close(self) -> None:
        if self.bcc_probe:
            self.bcc_probe.close()
