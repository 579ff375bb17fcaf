"""Counts a recording's samples: in all, and by the function that they were taken in."""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import numpy as np

from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.catalog.estimates import UNSAMPLED_KERNEL
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording.nodes import frame_sites, is_estimate
from tausample.profile.tree import SAMPLE, Site
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import SampleFlag

_NO_STACK = Site(SAMPLE, Group.NOTE, UNSAMPLED_KERNEL)
_NO_STACK_FRAME = -1


@dataclass(kw_only=True)
class SampleTotals:
    """The samples of all threads, with those of launchers. Times are in nanoseconds."""

    lost: int = 0
    time: int = 0  # the CPU time that they stand for
    estimated_kernel_time: int = 0  # a part of `time`
    estimated_thread_time: int = 0  # another: that which is given to start routines
    whole: int = 0  # those whose stack reaches the root
    with_guessed_frames: int = 0  # among the whole ones
    with_python: int = 0  # those with a Python frame
    with_estimated_python: int = 0  # among those
    deferred: int = 0  # those that were unwound from a copy of the stack
    by_end: Counter[int] = field(default_factory=Counter)  # by `schema.End`

    @property
    def taken(self) -> int:
        return self.by_end.total()

    def add(self, other: "SampleTotals") -> None:
        self.lost += other.lost
        self.time += other.time
        self.estimated_kernel_time += other.estimated_kernel_time
        self.estimated_thread_time += other.estimated_thread_time
        self.whole += other.whole
        self.with_guessed_frames += other.with_guessed_frames
        self.with_python += other.with_python
        self.with_estimated_python += other.with_estimated_python
        self.deferred += other.deferred
        self.by_end.update(other.by_end)


def taken(samples: Table) -> Array:
    """How many samples each row has. The perf backend's estimates have none."""
    return np.where(samples["flags"] & SampleFlag.ESTIMATED.value, 0, samples["count"])


def _with_any(file: CollectorFile, frames: set[int]) -> int:
    """Counts the samples that have one of these frames in their stack."""
    if not frames:
        return 0
    stacks = set()
    for stack, (caller, frame) in sorted(file.stacks.items()):
        if frame in frames or caller in stacks:
            stacks.add(stack)
    rows = file.whole("samples", "stack", "flags", "count")
    return int(taken(rows)[tables.is_in(rows["stack"], stacks)].sum())


def of_file(file: CollectorFile) -> SampleTotals:
    """Adds up all of a file's samples."""
    totals = SampleTotals(lost=file.status.counters.get("samples_lost", 0))
    sums = tables.sum_by(file.whole("samples", "end", "flags", "count", "time"), ["end", "flags"])
    for end, flags, count, time in zip(*(each.tolist() for each in sums.values()), strict=True):
        totals.time += time
        if flags & SampleFlag.BY_START_ROUTINE:
            totals.estimated_thread_time += time
            continue
        if flags & SampleFlag.ESTIMATED:
            totals.estimated_kernel_time += time
            continue
        totals.by_end[end] += count
        if flags & SampleFlag.LATE:
            totals.deferred += count
        if end in schema.WHOLE_ENDS:
            totals.whole += count
            if flags & SampleFlag.GUESSED:
                totals.with_guessed_frames += count
    python = {frame for frame, row in file.frames.items() if row[-1] == schema.FrameKind.PYTHON}
    totals.with_python = _with_any(file, python)
    totals.with_estimated_python = _with_any(file, {f for f in python if is_estimate(file, f)})
    return totals


def _function_key(file: CollectorFile, frame: int) -> Hashable:
    """Returns a key that only frames of the same function and source line share."""
    if frame not in file.frames:
        return frame
    module, _, _, kind = file.frames[frame]
    return module, kind, *file.names.get(frame, ())


def by_function(file: CollectorFile, launcher_threads: Collection[int]) -> SampledFunctions:
    """Adds up a file's samples by function, without those of launchers."""
    rows = file.whole("samples", "thread", "stack", "flags", "count", "time")
    samples = {"stack": rows["stack"], "count": taken(rows), "time": rows["time"]}
    samples["is_launcher"] = tables.is_in(rows["thread"], launcher_threads)
    sums = tables.sum_by(samples, ["stack", "is_launcher"])
    sums = tables.take(sums, ~sums.pop("is_launcher"))
    # Labelling a frame is slow, and a function has many. So one of each stands for the rest.
    examples: dict[Hashable, int] = {}
    frames = []
    for stack in sums["stack"].tolist():
        frame = file.stacks.get(stack, (0, 0))[1] if stack else _NO_STACK_FRAME
        frames.append(examples.setdefault(_function_key(file, frame), frame))
    by_frame = {"frame": np.array(frames, np.int64), "count": sums["count"], "time": sums["time"]}
    sums, functions = tables.sum_by(by_frame, ["frame"]), SampledFunctions()
    for frame, count, time in zip(*(each.tolist() for each in sums.values()), strict=True):
        site = _NO_STACK if frame == _NO_STACK_FRAME else frame_sites(file, frame)[-1]
        functions.add(site, count, time)
    return functions
