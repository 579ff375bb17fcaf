"""Makes the captures anew from real runs. It needs root and an idle machine.

Run it with `make update-captures`.
"""

import dataclasses
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from support import stolen_seconds, without_stolen_time
from support.paths import ROOT
from support.replay import capture
from support.replay.backend import PendingSums
from tausample.backend import events, records
from tausample.cli.output.console import Console
from tausample.daemon.protocol import Drained
from tausample.sampler.backends.opening import open_backend
from tausample.sampler.session import launch, lifecycle
from tausample.sampler.settings.options import Options
from tausample.sampler.sources.io.settings import IoSettings
from tausample.symbolize.unwind import native

_PERF = Options(backend="perf", sample_period=2_003_000, preloads=False)
_BPF = IoSettings(is_on=True).added_to(
    dataclasses.replace(_PERF, backend="bpf", probes=("solve", "step", "rest"))
)
# For each capture: its options, and whether the collector is stopped until the program has ended.
SCENARIOS = {
    "bpf": (_BPF, False),
    "bpf-stalled": (_BPF, True),
    "perf": (_PERF, False),
    "perf-stalled": (_PERF, True),
}
_COMMAND = ["./replayed"]
_BUILD_FLAGS = {"replayed": [], "helper": ["-DHELPER"]}
_STALL_AFTER, _STALL_SECONDS = 200_000_000, 4
_UNFINISHED = Path("unfinished.capture")


class _CapturingBpf(PendingSums):
    """Gives the collector the sums that were read with each batch, and passes on all else."""

    def __init__(self, real):
        super().__init__()
        self._real = real

    def __getattr__(self, name):
        return getattr(self._real, name)


class CapturingBackend:
    """Stands between a real backend and the collector, and saves a capture when it is closed.

    It reads the running sums with every batch, so that a replay may ask for them at any time.
    """

    def __init__(self, real, *, options, request, pid, stalls):
        self._real, self._features, self._stalls = real, request.features, stalls
        self.bpf = _CapturingBpf(real.bpf) if real.bpf else None
        self._started = None  # when the program did
        self._capture = capture.Capture(
            backend=real.name,
            reports_contexts=real.reports_contexts,
            options=options,
            command=_COMMAND,
            pid=pid + capture.PID_OFFSET,
            opened=time.monotonic_ns(),
            hit_costs=real.bpf.uprobes.hit_costs() if real.bpf and real.bpf.uprobes else None,
        )

    def __getattr__(self, name):
        return getattr(self._real, name)

    def adopt(self, pid):
        self._capture.opened = time.monotonic_ns()
        self._real.adopt(pid)

    def _stall_when_due(self):
        """Stops all of the collector's threads, so that the kernel's buffers really fill."""
        if self._stalls and self._started and time.monotonic_ns() > self._started + _STALL_AFTER:
            self._stalls = False
            script = f"kill -STOP $PPID; sleep {_STALL_SECONDS}; kill -CONT $PPID"
            subprocess.run(["/bin/sh", "-c", script], check=True)

    def drain(self):
        self._stall_when_due()
        batch = self._real.drain()
        if any(isinstance(each, events.MappingsDropped) for each in batch.events):
            self._started = self._started or batch.time
        stored = dataclasses.replace(
            batch,
            events=list(map(_portable, batch.events)),
            samples=batch.samples.copy(),  # the collector completes them in place
        )
        _offset_copied_tids(batch)
        reading = capture.Reading(
            drained=Drained.of(stored, self._real.has_traced_tasks), losses=self._real.losses()
        )
        if real := self._real.bpf:
            reading.timers, reading.waits = real.read_totals()
            reading.features = {name: real.read_feature(name) for name in self._features}
            self.bpf.add(reading)
        self._capture.readings.append(reading)
        return batch

    def close(self):
        self._real.close()
        self._capture.save(_UNFINISHED)


def _portable(event):
    """Returns a copy of an event that refers to no live process and to no folder."""
    event = capture.with_offset_pids(event)
    if isinstance(event, events.Mapped):
        event.path = event.path.removeprefix(os.getcwdb() + b"/")
    return event


def _offset_copied_tids(batch):
    """Keeps a replay from reading a live thread's stack to complete a copy."""
    for offset in batch.samples["leaf"][batch.samples["end"] == records.COPIED].tolist():
        native.Copy.from_buffer(batch.stack_copies, offset).tid += capture.PID_OFFSET


def _record(name, folder):
    """Does what `tausample run` does, with a CapturingBackend. Returns the exit status."""
    options, stalls = SCENARIOS[name]

    def open_capturing(options, request, pid):
        real, advice = open_backend(options, request, pid)
        backend = CapturingBackend(real, options=options, request=request, pid=pid, stalls=stalls)
        return backend, advice

    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with mock.patch.object(lifecycle, "open_backend", open_capturing):
        return launch.run(_COMMAND, options, Console())


def _build(folder):
    flags = ["-O2", "-g", "-static", "-nostdlib", "-fno-stack-protector"]
    flags += ["-fno-optimize-sibling-calls", f"-ffile-prefix-map={ROOT}=."]
    for name, own_flags in _BUILD_FLAGS.items():
        command = ["gcc", *flags, *own_flags, "tests/programs/replayed.c", "-o", folder / name]
        subprocess.run(command, cwd=ROOT, check=True)


def make(name):
    """Runs one scenario, and returns its capture."""
    with tempfile.TemporaryDirectory(prefix="capture-", dir="/tmp") as place:
        folder = Path(place)
        _build(folder)
        # Copies of stacks hold the environment, so the run gets an empty one.
        run = subprocess.run(
            [sys.executable, "-m", __spec__.name, "--record", name, folder],
            cwd=ROOT / "tests",
            env={},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        made = capture.load(folder / _UNFINISHED)
        made.output = run.stdout
        made.binaries = {each.encode(): (folder / each).read_bytes() for each in _BUILD_FLAGS}
    return made


def _update(name):
    """Stores a new capture, from a run that the hypervisor left alone if there is one.

    Stolen time is on none of the program's clocks, so the ledger would not add up.
    """

    def run():
        before = stolen_seconds()
        return SimpleNamespace(capture=make(name), stolen=stolen_seconds() - before)

    best = without_stolen_time(run, most_stolen=0.015)
    best.capture.save(capture.path_of(name))
    print(f"Stored {name}. The hypervisor took {best.stolen:.2f} s from its run.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        sys.exit(_record(*sys.argv[2:]))
    for scenario in sys.argv[1:] or SCENARIOS:
        _update(scenario)
