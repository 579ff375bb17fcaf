"""Works out what the options mean on this machine, and so refuses before the program starts."""

import re
from collections.abc import Sequence

from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.sampler.backends import metrics
from tausample.sampler.selection import libraries
from tausample.sampler.settings.options import Options
from tausample.sampler.sources import registry
from tausample.sampler.sources.python.settings import PythonSettings

_NAMES_PYTHON = re.compile(r"\bpython[\d.t]*(\s|$)|\.py\b")


class Plan:
    """All that is settled before the backend opens. `command` is empty when attaching."""

    def __init__(self, options: Options, command: Sequence[str], expected_roots: int = 1) -> None:
        source = options.sample_source if options.is_sampling else None
        self.metrics = metrics.choose(options.metrics, source)
        self.is_preloaded = bool(command) and options.preloads
        self.expected_libraries = libraries.expected_in(command, self.is_preloaded)
        families = {family for _, family in self.expected_libraries}
        probes_libraries = options.probes_libraries and (
            libraries.Family.MPI in families or not self.is_preloaded
        )
        period = options.period
        if self.metrics.source:
            period = options.events_in_period or metrics.default_period(self.metrics.source)
        self.request = Request(
            period=period,
            source=self.metrics.source,
            counters=tuple(self.metrics.counters),
            features=frozenset(options.needs.bpf_features),
            with_probes=options.wants_uprobes or probes_libraries or bool(families),
            probes_libraries=probes_libraries,
            may_probe_libraries=options.probes_libraries,
            measures_waits=options.measures_waits,
            holds_root=bool(command),
            expected_roots=expected_roots,
            traces=options.traces,
            expects_python=PythonSettings.of(options).is_on
            and any(map(_NAMES_PYTHON.search, command)),
        )
        self.command = command
        self.preparations = [each(options) for each in registry.preparation_types()]
        for preparation in self.preparations:
            self.request = preparation.complete_request(self.request)

    def complete(self, backend: Backend) -> None:
        """Lets the sources' preparations use the backend that has just opened."""
        for preparation in self.preparations:
            preparation.on_backend(backend)

    def close(self) -> None:
        for preparation in self.preparations:
            preparation.close()
