"""Works out what options mean on this machine, and so refuses before the program starts."""

from collections.abc import Sequence

from tausample.bpf import kernel_hooks
from tausample.bpf.core import Core
from tausample.bpf.request import Request
from tausample.errors import TausampleError
from tausample.printable import listed
from tausample.sampler import libraries, metrics
from tausample.sampler.kernel_events import KernelEvents
from tausample.sampler.options import Options
from tausample.sampler.site_probe import SiteProbe

NO_FUNCTION_PROBES = (
    "This kernel has no kprobes (CONFIG_KPROBE_EVENTS), and refuses fentry programs.",
    "--kernel and --tracepoint work without them, and samples show the kernel's functions.",
)


class Plan:
    def __init__(self, options: Options, command: Sequence[str]) -> None:
        """`command` is empty when attaching."""
        source = options.sample_source if options.is_sampling else None
        self.metrics = metrics.choose(options.metrics, source)
        self.kernel = KernelEvents(options)
        self.site_probe = SiteProbe(options.site_probe) if options.site_probe else None
        self.kernel.site_events = self.site_probe.events if self.site_probe else []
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
            tracepoints=tuple(each.request for each in self.kernel.traced),
            kernel_functions=tuple(self.kernel.functions),
            has_site_probe=bool(self.site_probe),
            holds_root=bool(command),
        )

    def complete(self, core: Core) -> None:
        refused = core.refused_functions
        if refused and len(refused) == len(self.kernel.functions):
            if not kernel_hooks.has_kprobes():
                raise TausampleError(*NO_FUNCTION_PROBES)
            name, reason = next(iter(refused.items()))
            raise TausampleError(f"The kernel will not probe {name}: {reason}.", "Probe a caller.")
        if refused:
            self.kernel.warnings.append(f"The kernel will not probe {listed(list(refused))}.")
        if self.site_probe:
            self.site_probe.start(core.site_probe_maps())

    def close(self) -> None:
        if self.site_probe:
            self.site_probe.close()
