"""Builds a profile from stacks and timers that a test writes down."""

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns import moments
from tausample.profile.measurements import Measurements
from tausample.profile.threads import THREAD_COLUMNS, ThreadTable, metadata_table
from tausample.profile.tree import ROOT, SAMPLE, TIMER, UNWIND, Site, Tree

SECOND = 10**9
SAMPLES_A_SECOND = 1000
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"


def frame(function, module, file=None, line=0, group=Group.USER):
    """A frame. One with no function has an address instead."""
    return Site(UNWIND, group, function, file, line, module, None if function else 0x4D50)


def timer(name, group=Group.MPI):
    return Site(TIMER, group, name)


class StackProfile:
    """Threads with timers and samples. A timer's seconds are its own, without its callees'."""

    def __init__(self, program="/home/ann/app"):
        self.program, self.tree = program, Tree()
        self._threads, self._rows = [], []

    def thread(self, seconds, **columns):
        """Adds a thread, to which what follows belongs. `columns` are those of `threads`."""
        given = {"executable": self.program, "start": 0, "end": seconds, "launcher": False}
        zeros = {name: 0 for name, kind in THREAD_COLUMNS.items() if kind == "int64"}
        self._threads.append(zeros | given | {"location": "thread", "cpu_time": seconds} | columns)
        self._add(ROOT, 1, seconds)
        return self

    def _add(self, node, calls, seconds):
        self._rows.append((0, len(self._threads) - 1, node, calls, round(seconds * SECOND)))

    def _under(self, node, sites):
        for site in sites:
            node = self.tree.child(node, site)
        return node

    def timed(self, seconds, *timers):
        self._add(self._under(ROOT, timers), 1, seconds)
        self._add(ROOT, 0, -seconds)
        return self

    def sampled(self, seconds, *frames, timers=()):
        top = self.tree.context(self._under(ROOT, timers))
        leaf = self._under(top, [*frames[:-1], frames[-1]._replace(kind=SAMPLE)])
        self._add(leaf, round(seconds * SAMPLES_A_SECOND), seconds)
        return self

    def measurements(self):
        threads = ThreadTable.numbered(
            {name: [each.get(name) for each in self._threads] for name in THREAD_COLUMNS}
        )
        names = ("slice", "thread", "node", "calls", "exclusive")

        def empty(*columns):
            return {name: np.zeros(0, np.int64) for name in (*names[:3], *columns)}

        return Measurements(
            tree=self.tree,
            threads=threads,
            metadata=metadata_table([]),
            rows=dict(zip(names, np.array(self._rows, np.int64).T, strict=True)),
            slices=np.array([[0, round(threads["end"].max() * SECOND)]]),
            has_ranks=bool(threads["rank"].any()),
            built={},
            events=empty("event", *moments.COLUMNS),
            event_names=[],
            call_sites=empty("caller", "calls", "subcalls", "exclusive", "inclusive"),
            callers=[],
            presentation={},
            metrics=[],
            sampled_on=None,
            has_waits=True,
            has_clock_samples=bool(self.tree.is_kind(SAMPLE).any()),
        )
