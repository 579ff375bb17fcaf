"""The header of a collector's file."""

import os
import socket
import time
from collections.abc import Sequence

from tausample import __version__
from tausample.backend.interface import Backend
from tausample.linux import cpusets
from tausample.recording import schema
from tausample.sampler.backends.metrics import unprivileged
from tausample.sampler.collector.plan import Plan
from tausample.sampler.settings.options import Options
from tausample.sampler.system import procfs, ranks
from tausample.text.ranges import as_ranges


def describe(
    *,
    backend: Backend,
    options: Options,
    plan: Plan,
    command: Sequence[str],
    pid: int,
    joined: bool,
) -> schema.Header:
    """Returns the header of a recording that starts now. The arguments are the collector's."""
    return schema.Header(
        host=socket.gethostname(),
        started=time.time(),
        tool_version=__version__,
        backend=backend.name,
        command=list(command),
        attached_pid=None if command else pid,
        period=plan.request.period,
        probes=list(options.probes),
        rank_variables=ranks.rank_variables(options.rank_variable),
        machine=procfs.describe_machine(),
        metadata=options.metadata,
        presentation=options.presentation,
        counters=[each.name for each in plan.metrics.counters],
        metrics=plan.metrics.sums,
        user_mode_metrics=[] if backend.bpf else unprivileged.user_mode_metrics(plan.metrics),
        sample_source=options.sample_source if plan.metrics.source else None,
        measures_waits=options.measures_waits,
        cores=procfs.cores(),
        usable_cpus=as_ranges(cpusets.usable_cpus(os.getpid())),
        joined=joined,
        through_daemon=backend.through_daemon,
    )
