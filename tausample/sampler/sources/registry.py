"""The list of sources. Adding a source edits this file and no other shared one of the sampler.

Every rank imports this module as it starts, so only its functions may import the sources.
"""

from typing import TYPE_CHECKING

from tausample.sampler.settings.source_settings import SourceSettings
from tausample.sampler.sources.gauges.settings import GaugeSettings
from tausample.sampler.sources.heap.settings import HeapSettings
from tausample.sampler.sources.io.settings import IoSettings
from tausample.sampler.sources.kernel.settings import KernelSettings
from tausample.sampler.sources.python.settings import PythonSettings

if TYPE_CHECKING:
    from tausample.sampler.sources.base import Preparation, Source

# Of the sources that declare flags or TAU settings of their own, in the order of --help.
SETTINGS: list[type[SourceSettings]] = [
    KernelSettings,
    IoSettings,
    HeapSettings,
    GaugeSettings,
    PythonSettings,
]


def preparation_types() -> "list[type[Preparation]]":
    """Returns the sources' preparations. They are needed before the sources are imported."""
    from tausample.sampler.sources.kernel.preparation import KernelPreparation

    return [KernelPreparation]


def source_types() -> "list[type[Source]]":
    """Returns all sources, in the order in which the collector calls them at every step.

    A source that only adds events can go last. For the others, the comments give the reasons.
    """
    from tausample.sampler.sources.bpf_totals import BpfTotalsSource
    from tausample.sampler.sources.contention.source import ContentionSource
    from tausample.sampler.sources.counters.source import CounterSource
    from tausample.sampler.sources.coverage import CoverageSource
    from tausample.sampler.sources.crashes import CrashSource
    from tausample.sampler.sources.gauges.source import GaugeSource
    from tausample.sampler.sources.heap.source import HeapSource
    from tausample.sampler.sources.io.bpf_source import BpfIoSource
    from tausample.sampler.sources.io.runtime_source import RuntimeIoSource
    from tausample.sampler.sources.kernel.source import KernelSource
    from tausample.sampler.sources.linked_tables import LinkedTablesSource
    from tausample.sampler.sources.lock_holders import LockHolderSource
    from tausample.sampler.sources.messages import MessageSource
    from tausample.sampler.sources.python.call_sites import PythonCallSiteSource
    from tausample.sampler.sources.python.source import PythonSource
    from tausample.sampler.sources.runtime.source import RuntimeSource
    from tausample.sampler.sources.samples.source import SampleSource
    from tausample.sampler.sources.short_threads.source import ShortThreadSource
    from tausample.sampler.sources.trace.source import TraceSource
    from tausample.sampler.sources.uprobes.source import UprobeSource
    from tausample.sampler.sources.usage import UsageSource
    from tausample.sampler.sources.waiting.calls import BlockingCallSource
    from tausample.sampler.sources.waiting.delays import DelaySource
    from tausample.sampler.sources.waits.polled import PolledWaitSource
    from tausample.sampler.sources.waits.source import WaitSource

    return [
        # First, so that the others find its service in the store when they are made.
        PythonSource,
        # BPF should get new unwind tables before uprobes, which are slow, are attached.
        SampleSource,
        # Before the sources of timers: a context is defined before any row can refer to it, so
        # reading the timers afterwards defines the contexts of all rows that were read here.
        BpfIoSource,
        # It reads the arenas, and so hands the next seven their rows before their own flush.
        RuntimeSource,
        MessageSource,
        BlockingCallSource,
        PythonCallSiteSource,
        HeapSource,
        RuntimeIoSource,
        LockHolderSource,
        TraceSource,
        CounterSource,
        KernelSource,
        UprobeSource,
        # After the runtime, whose timers are the usual parents of BPF's.
        BpfTotalsSource,
        # After both sources of timers. A fatal signal needs its context's id, and coverage must
        # know all that was timed before it says that something was not.
        CrashSource,
        CoverageSource,
        GaugeSource,
        WaitSource,
        PolledWaitSource,
        ShortThreadSource,
        LinkedTablesSource,
        # After the sources of samples and waits, by which these two decide what to read.
        UsageSource,
        ContentionSource,
        # After all sources of samples and of timers, which it only reads.
        DelaySource,
    ]
