"""Takes the part of sampler/session for a replay: opens a collector, and calls it on time."""

import contextlib
from unittest import mock

from support.replay.backend import ReplayBackend
from tausample.runtime.reader import ticks
from tausample.sampler.collector.collector import Collector
from tausample.sampler.collector.plan import Plan


class Clock:
    """Stands in for CLOCK_MONOTONIC. It jumps when told to, and gains 1 ns at each reading."""

    def __init__(self, now):
        self._now = now

    def __call__(self):
        self._now += 1
        return self._now

    def jump_to(self, moment):
        self._now = max(self._now, moment)


class Replay:
    """A collector that is fed from a capture. Make one with `replaying`."""

    def __init__(self, capture, clock, folder):
        self.path, binaries = folder / "recording", folder / "bin"
        self.path.mkdir()
        binaries.mkdir()
        self._clock, self._times = clock, [each.drained.time for each in capture.readings]
        self.backend = ReplayBackend(capture, clock, binaries)
        self.collector = Collector(
            backend=self.backend,
            options=capture.options,
            plan=Plan(capture.options, capture.command),
            directory=self.path,
            command=capture.command,
            pid=capture.pid,
            say=mock.Mock(spec=["say", "progress"]),
        )
        self.collector.begin()
        self._visit(self._times[0])
        if self.collector.has_uprobes:
            held = self.collector.processes.by_pid[capture.pid]
            self.collector.probe_before_exec(held, str(binaries / capture.command[0]))

    def _visit(self, moment):
        self._clock.jump_to(moment)
        self.collector.take_batch()
        if self._clock() >= self.collector.slice_end:
            self.collector.write_slice()

    def _times_until(self, seconds):
        """Returns the moments of the batches from now until so long after the recording's start."""
        now, origin = self._clock(), self.collector.origin
        return [each for each in self._times[:-1] if now < each <= origin + seconds * 1e9]

    def keep_up(self, until=float("inf")):
        """Takes each batch at the moment at which it was captured."""
        for moment in self._times_until(until):
            self._visit(moment)

    def come_late(self, seconds):
        """Takes nothing until so long after the recording's start, and then all that is due."""
        self._visit(self.collector.origin + round(seconds * 1e9))

    def write_slice_late(self, seconds):
        """Like `come_late`, for a collector that is held up between a batch and its slice."""
        self._clock.jump_to(self.collector.origin + round(seconds * 1e9))
        self.collector.write_slice()

    def finish(self):
        """Ends the recording as a session does when the program has ended."""
        self._clock.jump_to(self._times[-1])
        self.collector.stop("the program ended")
        self.collector.finish()


@contextlib.contextmanager
def replaying(capture, folder):
    """Gives a Replay that records into `folder`. Meanwhile time.monotonic_ns is the capture's."""
    clock = Clock(capture.opened)
    with (
        mock.patch("time.monotonic_ns", clock),
        mock.patch.object(ticks, "_tsc_is_sound", return_value=False),
    ):
        replay = Replay(capture, clock, folder)
        with contextlib.closing(replay.collector.processes.files):
            yield replay
