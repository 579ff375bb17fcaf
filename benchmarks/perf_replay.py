"""Whether one collector, on one core, takes the perf backend's records from 384 busy cores.

A rank of LAMMPS is recorded for two seconds, and then stopped. On the other core, ring_feeder.c
writes its samples and switches into rings for 384 CPUs, each time as those of another process.
Those processes exist, so that reading /proc costs what it would, and each has an address space of
its own in the collector. The rings are those that an ordinary user gets by default.
"""

import ctypes
import json
import mmap
import os
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import common
from tausample.cli.main import main
from tausample.linux import perf_events, special_files
from tausample.linux.perf_events import PerfRing, Record
from tausample.sampler.backends.perf import reader, roles, sizing
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.backends.perf.reader import RingKind
from tausample.sampler.backends.perf.tasks import TaskRecord
from tausample.sampler.collector import affinity
from tausample.sampler.collector.collector import Collector
from tausample.sampler.system import procfs

_CPUS, _BEGINS, _CAPTURED_SECONDS, _REPLAYED_SECONDS = 384, 2, 2, 20
_LOCKABLE_FOR_A_CPU = 516 << 10
_FEEDER, _RESULT = Path("ring_feeder.so"), Path("replayed.json")
_SIZES = next(s for s in sizing.sizes_for_cpus(_CPUS) if s.locked_bytes <= _LOCKABLE_FOR_A_CPU)
_KINDS = RingKind.SAMPLE, RingKind.SWITCH


def _capture(backend: PerfBackend, pid: int) -> list[tuple[int, bytes]]:
    """Returns a thread's samples and switches for a while, each after its time."""
    wanted = [r for r in _SIZES.all_roles(backend._request) if r.purpose == roles.Purpose.SWITCHES]
    wanted += [role for role in _SIZES.all_roles(backend._request) if not role.is_largest]
    switches, samples = fds = [role.for_a_thread(0).open(pid, -1) for role in wanted]
    ring = PerfRing(samples, 16 << 20)
    perf_events.set_output(switches, samples)
    perf_events.set_enabled(samples, True)
    clock = next(i for i, r in enumerate(backend._opener.roles) if r.periods == 1 and r.period)
    backend._reader.name_event(samples, clock)
    time.sleep(_CAPTURED_SECONDS)
    records = [
        (
            struct.unpack_from("Q", body, 16 if kind == Record.SAMPLE else 8)[0],
            struct.pack("IHH", kind, misc, len(body) + 8) + body,
        )
        for kind, misc, body in ring.take()
        if kind in (Record.SAMPLE, Record.SWITCH)
    ]
    ring.close()
    for fd in fds:
        os.close(fd)
    return records


class _Replay:
    """The stand-ins for a node's processes and rings, and the child that feeds those rings."""

    def __init__(self, collector: Collector, backend: PerfBackend) -> None:
        processes = collector.processes.by_pid
        self._ranks = [pid for pid, each in processes.items() if each.record.rank is not None]
        records = _capture(backend, self._ranks[0])
        for pid in self._ranks:
            os.kill(pid, signal.SIGSTOP)
        self._idle = [subprocess.Popen(["sleep", "1000"]) for _ in range(_CPUS)]
        collector.take_batch()
        for each in self._idle:
            fork = struct.pack("IIII", each.pid, self._ranks[0], each.pid, self._ranks[0])
            backend._tasks.translate(TaskRecord(time.monotonic_ns(), Record.FORK, 0, fork))
        collector.take_batch()

        self._library = ctypes.CDLL(str(_FEEDER.resolve()))
        self._library.feeder_wake_fd()
        self._pages: list[mmap.mmap] = []
        rings = [[self._ring(backend, kind) for kind in _KINDS] for _ in range(_CPUS)]
        self._counts = np.frombuffer(mmap.mmap(-1, 32), np.uint64)
        self.end = time.monotonic_ns() + _REPLAYED_SECONDS * 1_000_000_000
        if not (pid := os.fork()):
            os.sched_setaffinity(0, {1})
            self._feed(records, rings)
            os._exit(0)
        self._feeder, self._began = pid, time.process_time()
        affinity.move_to({0})
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh

    def _ring(self, backend: PerfBackend, kind: RingKind) -> tuple[int, int, int]:
        fd, size = special_files.memfd_create("ring"), _SIZES.rings[kind]
        os.ftruncate(fd, mmap.PAGESIZE + size)
        backend._reader.map_ring(fd, kind, size)
        self._pages.append(mmap.mmap(fd, 0))
        return np.frombuffer(self._pages[-1], np.uint8).ctypes.data, size, 0

    def _feed(
        self, records: list[tuple[int, bytes]], rings: list[list[tuple[int, int, int]]]
    ) -> None:
        arrays = [np.frombuffer(data, np.uint64) for _, data in records]
        times = np.array([moment for moment, _ in records]) - records[0][0]
        table = np.array([times, [each.ctypes.data for each in arrays]], np.uint64).T.copy()
        for pages in self._pages:  # a kernel's rings need no page faults
            pages[mmap.PAGESIZE :] = bytes(len(pages) - mmap.PAGESIZE)
        now, cpus = time.monotonic_ns(), []
        for index, (samples, switches) in enumerate(rings):
            first = index * len(records) // _CPUS  # each CPU is at another place in the records
            cpus.append([*samples, *switches, self._idle[index].pid, first, now - times[first]])
        arguments = [np.array(cpus, np.uint64), table]
        span = _CAPTURED_SECONDS * 1_000_000_000
        words = [arguments[0].ctypes.data, _CPUS, table.ctypes.data, len(table), span, self.end]
        self._library.feed(*map(ctypes.c_uint64, [*words, self._counts.ctypes.data]))

    def finish(self) -> None:
        seconds, status = time.process_time() - self._began, procfs.fields("/proc/self/status")
        os.waitpid(self._feeder, 0)
        peak, rings = (int(status[name].split()[0]) / 1024 for name in ("VmHWM", "RssShmem"))
        _RESULT.write_text(json.dumps([*self._counts.tolist(), seconds, peak, rings]))
        for each in self._idle:
            each.kill()
        for pid in self._ranks:
            os.kill(pid, signal.SIGCONT)


def _run_with_replay() -> None:
    """Takes tausample's own arguments."""
    write_slice, replays = Collector.write_slice, list[_Replay]()

    def write_and_replay(collector: Collector) -> None:
        write_slice(collector)
        seconds = (time.monotonic_ns() - collector.origin) / 1e9
        if seconds > _BEGINS and not replays and isinstance(collector.backend, PerfBackend):
            replays.append(_Replay(collector, collector.backend))
        elif replays and time.monotonic_ns() > replays[0].end and not _RESULT.exists():
            replays[0].finish()

    Collector.write_slice = write_and_replay  # type: ignore[method-assign, assignment]
    reader._CPUS_FOR_A_THREAD = 1  # as on a large node, it has several threads
    main()


def measure() -> common.Rows:
    source = str(common.HERE / "ring_feeder.c")
    common.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", str(_FEEDER)])
    ours = common.profilers(293)["tausample, perf backend"][len(common.TAUSAMPLE) : -1]
    settings = [f"PYTHONPATH={common.HERE.parent}", f"LD_PRELOAD={_FEEDER.resolve()}"]
    start = ["env", *settings, sys.executable, "-m", __name__, *ours, "--collector-cpus=0,1", "--"]
    common.record(start, common.lammps_for(_BEGINS + _CAPTURED_SECONDS + _REPLAYED_SECONDS))
    written, lost, switches, switches_lost, seconds, peak, rings = json.loads(_RESULT.read_text())
    facts = common.our_facts()
    skipped = facts["counters"].get("samples_skipped", 0)
    figures = {
        "Samples a second": f"{(written + lost) / _REPLAYED_SECONDS:,.0f}",
        "Switches a second": f"{(switches + switches_lost) / _REPLAYED_SECONDS:,.0f}",
        "Records lost": f"{lost + switches_lost + facts['samples']['lost']:,}",
        "Samples skipped": f"{skipped:,}",
        "Whole stacks": f"{facts['samples']['walk_ends']['root'] / facts['samples']['taken']:.2%}",
        "Share of a core": f"{seconds / _REPLAYED_SECONDS:.0%}",
        "Microseconds a sample": f"{1e6 * seconds / written:.1f}",
        "Peak MB": f"{peak:.0f}",
        "MB of that in rings": f"{rings:.0f}",
    }
    return [list(figures), list(figures.values())]


if __name__ == "__main__":
    _run_with_replay()
