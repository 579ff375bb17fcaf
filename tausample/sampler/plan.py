"""Works out what options mean on this machine, and so refuses before the program starts."""

from collections.abc import Sequence

from tausample.bpf.core import Core
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.request import Request
from tausample.errors import TausampleError
from tausample.sampler import libraries, metrics
from tausample.sampler.backend import Backend, uses_daemon
from tausample.sampler.kernel_events import KernelEvents
from tausample.sampler.options import Options
from tausample.sampler.site_probe import SiteProbe


class Plan:
    def __init__(self, options: Options, command: Sequence[str]) -> None:
        """`command` is empty when attaching."""
        if options.site_probe and uses_daemon():
            from tausample.daemon.vetting import NO_SITE_PROBES

            raise TausampleError(*NO_SITE_PROBES)
        source = options.sample_source if options.is_sampling else None
        self.metrics = metrics.choose(options.metrics, source)
        self.kernel = KernelEvents(KernelChoice())
        self.site_probe = SiteProbe(options.site_probe) if options.site_probe else None
        self.is_preloaded = bool(command) and options.preloads
        self.library_paths = libraries.expected_in(command, self.is_preloaded)
        probes_libraries = bool(self.library_paths) or not self.is_preloaded
        period = options.period
        if self.metrics.source:
            period = options.events_in_period or metrics.default_period(self.metrics.source)
        self.request = Request(
            period,
            self.metrics.source,
            tuple(self.metrics.counters),
            with_probes=options.wants_uprobes or probes_libraries,
            probes_libraries=probes_libraries,
            tracks_heap=options.tracks_memory,
            measures_waits=options.measures_waits,
            times_kernel=options.times_kernel or bool(options.kprobes),
            tracks_io=options.tracks_io,
            tracepoints=options.tracepoints,
            kernel_functions=options.kprobes,
            has_site_probe=bool(self.site_probe),
            holds_root=bool(command),
            traces=options.traces,
        )

    def complete(self, backend: Backend) -> None:
        site_probe = self.site_probe
        self.kernel = KernelEvents(backend.kernel_choice, site_probe.events if site_probe else [])
        if site_probe and isinstance(backend, Core):
            site_probe.start(backend.site_probe_maps())

    def close(self) -> None:
        if self.site_probe:
            self.site_probe.close()
