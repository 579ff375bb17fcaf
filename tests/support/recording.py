"""Reads a recording through the public interfaces, in the forms that tests compare."""

import functools
import json
from collections import Counter
from pathlib import Path

import tausample as library
from support import retries
from support.commands import tausample
from support.stacks import name_of
from support.tau_files import TauProfile
from tausample.recording import reader

_USUAL_UNDER_PERF = ("backends.perf_chosen", "backends.perf_fallback", "loss.samples_lost")
_USUAL_UNDER_PERF += ("loss.fault_samples_lost", "loss.samples_skipped")
# A collector that other tests keep from a CPU loses these. Under BPF, the rings of mappings also
# get those of every other process on the machine.
_OF_AN_OVERLOADED_MACHINE = (
    "caveats.context_unknown",
    "loss.mapping_records_lost",
    "loss.switches_lost",
)


def backend_of(path):
    """The backend that has made a recording. It is far quicker to get than `Recording.info`."""
    return reader.read_file(next(iter(reader.sizes_of_files(path))), skims=True).header.backend


class Recording:
    """A recording on disk. `result` and `stolen` (seconds) are of the run that made it."""

    def __init__(self, path, result=None, stolen=0):
        self.path, self.result, self.stolen = Path(path), result, stolen

    @functools.cached_property
    def info(self):
        return json.loads(tausample("info", self.path, "--json").stdout)

    @functools.cached_property
    def info_text(self):
        """All the lines on the recording, of which the run summary prints only some."""
        return tausample("info", self.path).stdout

    @functools.cached_property
    def summary(self):
        return json.loads(tausample("report", self.path, "--json").stdout)

    @functools.cached_property
    def profile(self):
        return library.load(self.path).select()

    @functools.cached_property
    def table(self):
        profile = self.profile
        return profile.values.join(profile.nodes, on="node").join(profile.threads, on="thread")

    @functools.cached_property
    def samples(self):
        return self.table[self.table["kind"] == "sample"]

    @functools.cached_property
    def _nodes(self):
        return {node.Index: node for node in self.profile.nodes.itertuples()}

    def ancestry(self, node):
        """The nodes from the root down to this one."""
        path = []
        while node >= 0:
            path.append(self._nodes[node])
            node = path[-1].parent
        return path[::-1]

    def frames(self, node):
        return [each for each in self.ancestry(node) if each.kind in ("unwind", "sample")]

    @functools.cached_property
    def stacks(self):
        """Counts by tuples of function names, with "?" for a function that has none."""
        counts = Counter()
        for node, calls in zip(self.samples["node"], self.samples["calls"], strict=True):
            counts[tuple(name_of(frame) for frame in self.frames(node))] += calls
        return counts

    def through(self, function):
        return Counter({stack: n for stack, n in self.stacks.items() if function in stack})

    def calls(self, **where):
        """Counts by tuples of timer names, without the root."""
        timers = self.table[(self.table["kind"] == "timer") & (self.table["node"] > 0)]
        for column, value in where.items():
            timers = timers[timers[column] == value]
        counts = Counter()
        for node, calls in zip(timers["node"], timers["calls"], strict=True):
            counts[tuple(each.function for each in self.ancestry(node)[1:])] += calls
        return counts

    def times(self, column="inclusive"):
        """Seconds by timer name, over all paths and threads."""
        return self.table[self.table["kind"] == "timer"].groupby("function")[column].sum()

    def contexts_of(self, function):
        """Samples in a function, by the innermost timer."""
        samples, counts = self.samples[self.samples["function"] == function], Counter()
        for node, calls in zip(samples["node"], samples["calls"], strict=True):
            counts[next(e.function for e in self.ancestry(node) if e.kind == "context")] += calls
        return counts

    @functools.cached_property
    def complaints(self):
        """The warnings, but for those that a busy machine causes.

        An ordinary user's rings hold few stack copies, so a busy machine may cost some samples.
        All such losses are reported at the end of the test run, and have a budget.
        """
        if self.info["backend"] == "perf":
            retries.tolerate_losses(self)
        rare = [note for note in self.info["notes"] if note["code"] in _OF_AN_OVERLOADED_MACHINE]
        for note in rare:
            retries.tolerate_warning(note["code"])
        excused = {note["text"] for note in rare}
        return [each for each in self.complaints_besides_losses if each not in excused]

    @property
    def complaints_besides_losses(self):
        """`complaints` for a test that loses samples on purpose, and so is outside the budget."""
        excused = {note["text"] for note in self.info["notes"] if self._is_excused(note)}
        return [each for each in self.info["warnings"] if each not in excused]

    def _is_excused(self, note):
        if self.info["backend"] != "perf":
            return False
        if note["code"] == "caveats.unsampled_time":
            # While the hypervisor stalls a CPU, perf's task clock runs on and no sample is taken.
            return round(note["values"]["seconds"], 2) <= self.stolen
        return note["code"] in _USUAL_UNDER_PERF

    def warning(self, text):
        (found,) = (each for each in self.info["warnings"] if text in each)
        return found

    def tau_profile(self, *options):
        folder = Path(f"{self.path.name}-tau")
        tausample("export", self.path, "--format", "tau", "-o", folder, *options)
        return TauProfile(folder / "profile.0.0.0")
