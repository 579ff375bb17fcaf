"""An archive's global definitions. Each is made when an event first needs it."""

import functools
from collections.abc import Collection
from typing import Any

import _otf2

from tausample.catalog.groups import Group
from tausample.exporters.names import frame_name
from tausample.exporters.python_names import FileTags
from tausample.exporters.timeline import trace_events
from tausample.exporters.timeline.otf2 import roles
from tausample.exporters.timeline.trace_events import Process
from tausample.profile.timeline import Timeline
from tausample.profile.tree import SAMPLE, TIMER, Site
from tausample.text.printable import printable

NONE = 0xFFFFFFFF  # an undefined reference
_LONGEST_TEXT = 100_000  # a definition has to fit in a chunk
# In the order that they are written: each refers only to earlier ones.
_KINDS = (
    "SystemTreeNode",
    "LocationGroup",
    "Location",
    "Region",
    "Group",
    "Comm",
    "RmaWin",
    "MetricMember",
    "MetricClass",
    "SourceCodeLocation",
    "CallingContext",
    "InterruptGenerator",
)
_PARADIGMS = {
    "MPI": ("MPI", _otf2.PARADIGM_CLASS_PROCESS),
    "SHMEM": ("OpenSHMEM", _otf2.PARADIGM_CLASS_PROCESS),
    "OPENMP": ("OpenMP", _otf2.PARADIGM_CLASS_THREAD_FORK_JOIN),
}


def _paradigm(name: str) -> Any:
    return getattr(_otf2, f"PARADIGM_{name}")


class Definitions:
    """Gathers an archive's definitions, and gives each its number."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._tree = timeline, timeline.profile.tree
        self._names, self._tags = trace_events.Names(timeline), FileTags(self._tree)
        self._strings = {"": 0}
        self._made: dict[str, list[tuple[Any, ...]]] = {kind: [] for kind in _KINDS}
        self._paradigms: set[str] = set()
        self._rank_locations: list[int] = []
        self._shared = functools.cache(self._add)
        self._region = functools.cache(self._new_region)
        self._group = functools.cache(self._new_group)
        self._frame = functools.cache(self._new_frame)
        self.context = functools.cache(self._new_context)
        self.communicator = functools.cache(self._new_communicator)
        self.window = functools.cache(self._new_window)
        self.metric = functools.cache(self._new_metric)
        self.parents: dict[int, int] = {}  # of calling contexts
        self.depths = {NONE: 0}

    def _string(self, text: str | None) -> int:
        return self._strings.setdefault(printable(text or "")[:_LONGEST_TEXT], len(self._strings))

    def _add(self, kind: str, *fields: Any) -> int:
        self._made[kind].append(fields)
        return len(self._made[kind]) - 1

    def add_system(self, processes: list[Process], ranks: int) -> None:
        """Defines hosts, processes and threads. The first `ranks` processes are the ranks."""
        top = self._add("SystemTreeNode", self._string("job"), self._string("machine"), NONE)
        firsts = []
        for process in processes:
            names = self._string(process.host), self._string("node")
            host = self._shared("SystemTreeNode", *names, top)
            kind = _otf2.LOCATION_GROUP_TYPE_PROCESS
            group = self._add("LocationGroup", self._string(process.name), kind, host, NONE)
            firsts.append(len(self._made["Location"]))
            for thread in process.threads:
                self._add("Location", self._string(thread.name), group)
        self._rank_locations = firsts[:ranks]

    def _new_region(self, name: str, site: Site) -> int:
        self._paradigms.add(paradigm := roles.paradigm(site))
        return self._add(
            "Region",
            self._string(name),
            self._string(site.function or name),  # the canonical name
            self._string(site.module),  # the description
            getattr(_otf2, f"REGION_ROLE_{roles.role(site)}"),
            _paradigm(paradigm),
            _otf2.REGION_FLAG_PHASE if site.group == Group.PHASE else _otf2.REGION_FLAG_NONE,
            self._string(site.file) if site.file else NONE,
            site.line,
            0,  # the last line
        )

    def _child(self, parent: int, region: int, position: int) -> int:
        context = self._shared("CallingContext", region, position, parent)
        self.parents[context], self.depths[context] = parent, self.depths[parent] + 1
        return context

    def _new_frame(self, site: Site) -> tuple[int, int]:
        """Returns a frame's region, which a function's lines share, and its source position."""
        group = Group.USER if site.group == Group.INLINED else site.group
        whole = Site(SAMPLE, group, site.function, site.file, 0, site.module)
        region = self._region(frame_name(site) + self._tags.of(site), whole)
        if not site.file:
            return region, NONE
        return region, self._shared("SourceCodeLocation", self._string(site.file), site.line)

    def _new_context(self, parent: int, node: int) -> int:
        """Returns a node's calling context. A stack is beneath the timers, and a wait below it."""
        for frame in trace_events.frames(self._tree, node):
            parent = self._child(parent, *self._frame(frame))
        site = self._tree.sites[trace_events.span_node(self._tree, node)]
        if site.kind == TIMER or site.group == Group.CAUSE:
            return self._child(parent, self._region(self._names.of(node)[0], site), NONE)
        return parent

    def _new_group(self, paradigm: str) -> int:
        self._paradigms.add(paradigm)
        for kind, members in (
            (_otf2.GROUP_TYPE_COMM_LOCATIONS, self._rank_locations),
            (_otf2.GROUP_TYPE_COMM_GROUP, list(range(len(self._rank_locations)))),
        ):
            group = self._add("Group", 0, kind, _paradigm(paradigm), _otf2.GROUP_FLAG_NONE, members)
        return group

    def _new_communicator(self, name: str, paradigm: str = "MPI") -> int:
        """Defines a communicator. It has all the ranks, because peers are the recording's ranks."""
        group = self._group(paradigm)
        return self._add("Comm", self._string(name), group, NONE, _otf2.COMM_FLAG_NONE)

    def _new_window(self, paradigm: str) -> int:
        name = "symmetric heap" if paradigm == "SHMEM" else "all windows"
        members = self.communicator("all PEs" if paradigm == "SHMEM" else "all ranks", paradigm)
        return self._add("RmaWin", self._string(name), members, _otf2.RMA_WIN_FLAG_NONE)

    def _new_metric(self, gauge: int) -> int:
        name, unit = self._timeline.gauges[gauge]
        member = self._add(
            "MetricMember",
            self._string(name),
            0,  # no description
            _otf2.METRIC_TYPE_OTHER,
            _otf2.METRIC_ABSOLUTE_POINT,
            _otf2.TYPE_DOUBLE,
            _otf2.BASE_DECIMAL,
            0,  # the exponent
            self._string(unit or "#"),
        )
        return self._add(
            "MetricClass", [member], _otf2.METRIC_ASYNCHRONOUS, _otf2.RECORDER_KIND_CPU
        )

    def add_sampler(self, period: int) -> None:
        """Defines the source of samples, as number 0. `period` is a clock's, in nanoseconds."""
        if counter := self._timeline.profile.sampled_on:
            fields = counter, _otf2.INTERRUPT_GENERATOR_MODE_COUNT, 0, 0
        else:
            fields = "CPU time", _otf2.INTERRUPT_GENERATOR_MODE_TIME, -9, period
        name, mode, *size = fields
        self._add("InterruptGenerator", self._string(name), mode, _otf2.BASE_DECIMAL, *size)

    def write(self, archive: Any, event_counts: dict[int, int], times: Collection[int]) -> None:
        """Writes all the definitions. `times` includes those of the first and the last event."""
        writer = _otf2.Archive_GetGlobalDefWriter(archive)
        first, last = min(times, default=0), max(times, default=0)
        started = round(self._timeline.started * 1e9) + first
        _otf2.GlobalDefWriter_WriteClockProperties(writer, 10**9, first, last - first, started)
        paradigms = [
            (_paradigm(key), self._string(name), kind)
            for key, (name, kind) in _PARADIGMS.items()
            if key in self._paradigms
        ]
        for text, number in self._strings.items():
            _otf2.GlobalDefWriter_WriteString(writer, number, text)
        for paradigm in paradigms:
            _otf2.GlobalDefWriter_WriteParadigm(writer, *paradigm)
        locations = [
            (name, _otf2.LOCATION_TYPE_CPU_THREAD, event_counts[number], group)
            for number, (name, group) in enumerate(self._made["Location"])
        ]
        for kind, made in (self._made | {"Location": locations}).items():
            for number, fields in enumerate(made):
                getattr(_otf2, f"GlobalDefWriter_Write{kind}")(writer, number, *fields)
        for node in range(len(self._made["SystemTreeNode"])):
            domain = (
                _otf2.SYSTEM_TREE_DOMAIN_SHARED_MEMORY if node else _otf2.SYSTEM_TREE_DOMAIN_MACHINE
            )
            _otf2.GlobalDefWriter_WriteSystemTreeNodeDomain(writer, node, domain)
