"""Owns the programs, links, perf events and rings of one recording."""

import contextlib
import errno
import os
import struct
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tausample.bpf import events, layouts, libbpf, perf_events, timer_rows, unwind_maps, uprobes
from tausample.bpf.decoder import Decoder
from tausample.bpf.kernel_symbols import KernelSymbols
from tausample.bpf.perf_events import Flag, PerfRing, Record
from tausample.bpf.rings import Ring
from tausample.errors import TausampleError
from tausample.tables import Table

_MEMBERSHIP_PROGRAMS = ("ts_free", "ts_exit", "ts_exec", "ts_fork")
_MAPPING_RING_BYTES = 256 << 10
_MARKER_RING_BYTES = 16 << 20
_BUFFERED_SECONDS = 8
PRIVILEGE_CURE = "Run as root (sudo tausample ...), or with CAP_BPF and CAP_PERFMON."


def _power_of_two(at_least: float, low: int, high: int) -> int:
    return min(max(1 << int(at_least).bit_length(), low), high)


def _map_sizes(cpu_count: int, period: int | None, with_probes: bool) -> dict[str, int]:
    sample_bytes = cpu_count * 1e9 / period * (layouts.SAMPLE.itemsize + 8) if period else 0
    rows = timer_rows.MAX_ROWS if with_probes else 1
    return {
        "ts_samples": _power_of_two(sample_bytes * _BUFFERED_SECONDS, 1 << 18, 1 << 28),
        "ts_events": _power_of_two(cpu_count * (1 << 20), 16 << 20, 1 << 28),
        "ts_scratch": libbpf.possible_cpus(),
        "ts_rows": unwind_maps.MAX_ROWS if period else 1,
        "ts_rules": unwind_maps.MAX_RULES,
        "ts_slots": timer_rows.MAX_SLOTS,
        "ts_free_slots": timer_rows.MAX_SLOTS,
        "ts_markers": _MARKER_RING_BYTES if with_probes else 1 << 16,
        "ts_sites": uprobes.MAX_SITES if with_probes else 1,
        "ts_timer_rows": rows,
        "ts_timer_index": rows,
        "ts_free_rows": rows,
    }


def _explain(error: OSError) -> TausampleError:
    if isinstance(error, libbpf.LibraryMissingError):
        return TausampleError(
            "libbpf.so.1 is not installed.", "Install libbpf1 (Debian, Ubuntu) or libbpf (RHEL)."
        )
    if error.errno == errno.EPERM:
        return TausampleError("This user may not load BPF programs.", PRIVILEGE_CURE)
    if os.environ.get("TAUSAMPLE_DEBUG"):
        os.write(2, "".join(libbpf.warnings).encode())
    return TausampleError(
        f"The kernel refused the BPF programs ({error.strerror}).",
        "They need BTF (/sys/kernel/btf/vmlinux) and the BPF features of Linux 6.1; "
        "TAUSAMPLE_DEBUG=1 shows libbpf's log.",
    )


class Core:
    """The `bpf` backend. `period` is in nanoseconds, or None for no sampling."""

    name = "bpf"
    unwind_maps: unwind_maps.UnwindMaps | None
    uprobes: uprobes.Uprobes | None
    slots_fd: int | None

    def __init__(self, cpus: Sequence[int], period: int | None, with_probes: bool) -> None:
        self._cleanup = contextlib.ExitStack()
        self._clocks = self._cleanup.enter_context(contextlib.ExitStack())
        self._queue = events.EventQueue()
        self._later_samples = np.zeros(0, layouts.SAMPLE)
        self._pid_of_thread: dict[int, int] = {}
        self._thread_counts: Counter[int] = Counter()
        self._perf_losses: Counter[str] = Counter()
        try:
            # Both spend tens of milliseconds in the kernel, so they go side by side.
            with ThreadPoolExecutor(1) as beside:
                kernel_symbols = beside.submit(KernelSymbols, None if period else b"")
                self._load(len(cpus), period, with_probes)
            self._decoder = Decoder(kernel_symbols.result())
            self._mapping_rings = [self._open_cpu(cpu, period) for cpu in cpus]
            for program in _MEMBERSHIP_PROGRAMS:
                self._programs.attach(program)
            self._iterator = self._programs.attach("ts_adopt")
        except OSError as error:
            self._cleanup.close()
            raise _explain(error) from error

    def _load(self, cpu_count: int, period: int | None, with_probes: bool) -> None:
        programs = self._programs = libbpf.Object()
        self._cleanup.callback(programs.close)
        for name, entries in _map_sizes(cpu_count, period, with_probes).items():
            programs.resize(name, entries)
        programs.set_attach_type("ts_probe_multi", uprobes.MULTI_ATTACH_TYPE)
        if not with_probes:
            programs.leave_out("ts_probe_multi")
            programs.leave_out("ts_probe_single")
        programs.load()
        self._state = programs.map("ts_state").view(layouts.STATE)
        self._samples = Ring(programs.map("ts_samples"))
        self._cleanup.callback(self._samples.close)
        self._events = Ring(programs.map("ts_events"))
        self._cleanup.callback(self._events.close)
        self._markers = Ring(programs.map("ts_markers"))
        self._cleanup.callback(self._markers.close)
        self.slots_fd = programs.map("ts_slots").fd
        self._timers = timer_rows.TimerRows(programs, self._state)
        self.unwind_maps = unwind_maps.UnwindMaps(programs) if period else None
        self.uprobes = uprobes.Uprobes(programs) if with_probes else None
        if self.uprobes:
            self._cleanup.callback(self.uprobes.close)

    def _open_cpu(self, cpu: int, period: int | None) -> PerfRing:
        flags = perf_events.REPORT_MAPPINGS | perf_events.TIMED
        fd = perf_events.Attributes(perf_events.DUMMY, flags, wake_after_bytes=1).open(-1, cpu)
        self._cleanup.callback(os.close, fd)
        ring = PerfRing(fd, _MAPPING_RING_BYTES)
        self._cleanup.callback(ring.close)
        if period:
            flags = Flag.EXCLUDE_IDLE | perf_events.TIMED
            clock = perf_events.Attributes(perf_events.CPU_CLOCK, flags, period=period).open(
                -1, cpu
            )
            self._clocks.callback(os.close, clock)
            perf_events.attach_program(clock, self._programs.program_fd("ts_sample"))
            ring.receive_from(clock)  # only to hear of throttling: the program drops the samples
        return ring

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        """Nothing is measured before `begin`."""
        self._state["starts_paused"], self._state["by_call_site"] = starts_paused, by_call_site
        self._timers.begin_at(begin)

    def adopt(self, pid: int) -> None:
        """Makes a process and all its descendants members."""
        self._state["root_pid"], self._state["collector_pid"] = pid, os.getpid()
        seen = -1
        while seen != self._state["last_thread"][0]:
            seen = int(self._state["last_thread"][0])
            self._programs.run_iterator(self._iterator)
            if self._state["threads_lost"][0]:
                break

    @property
    def wake_fds(self) -> list[int]:
        rings = (self._samples, self._events, self._markers)
        return [ring.fd for ring in rings] + [ring.fd for ring in self._mapping_rings]

    @property
    def has_members(self) -> bool:
        return bool(self._state["threads_ended"][0] != self._state["threads_started"][0])

    def drain(self) -> events.Batch:
        now = time.monotonic_ns()
        # Samples first: a chain is in its ring before any sample that refers to it.
        samples = np.concatenate([self._later_samples, self._samples.take_fixed(layouts.SAMPLE)])
        self._queue.waiting += filter(None, map(self._decoder.decode, self._events.take()))
        for ring in self._mapping_rings:
            self._read_mappings(ring)
        samples = samples[np.argsort(samples["time"], kind="stable")]
        due = int(samples["time"].searchsorted(np.uint64(now), "right"))
        self._later_samples = samples[due:]
        batch = events.Batch(
            now,
            list(filter(self._concerns_members, self._queue.until(now))),
            samples[:due],
            self._decoder.chains,
            self._decoder.kernel_chains,
            self._markers.take_fixed(layouts.MARKER),
        )
        self._decoder.chains, self._decoder.kernel_chains = {}, {}
        return batch

    def _read_mappings(self, ring: PerfRing) -> None:
        for kind, misc, body in ring.take():
            if kind == Record.MMAP2:
                self._queue.waiting.append(perf_events.parse_mapping(body))
            elif kind == Record.COMM and misc & perf_events.MISC_COMM_EXEC:
                pid = int.from_bytes(body[:4], "little")
                self._queue.waiting.append(events.MappingsDropped(perf_events.time_of(body), pid))
            elif kind == Record.LOST:
                self._perf_losses["mapping_records_lost"] += struct.unpack_from("QQ", body)[1]
                self._queue.waiting.append(events.MappingsMissed(perf_events.time_of(body)))
            elif kind == Record.THROTTLE:
                self._perf_losses["clock_throttled"] += 1

    def _concerns_members(self, event: events.Event) -> bool:
        """Follows membership in time order; the kernel reports every process's mappings."""
        if isinstance(event, events.Mapped | events.MappingsDropped):
            return event.pid in self._thread_counts
        if isinstance(event, events.ThreadStarted):
            self._pid_of_thread[event.thread] = event.pid
            self._thread_counts[event.pid] += 1
        elif isinstance(event, events.ThreadStatus) and event.ended:
            pid = self._pid_of_thread.pop(event.thread, 0)
            self._thread_counts[pid] -= 1
            slots = list(self._decoder.slots.pop(event.thread, ()))
            if self._thread_counts[pid] <= 0:
                del self._thread_counts[pid]
            self._timers.thread_ended(
                event.thread, slots[:1] if self._thread_counts[pid] else slots
            )
        return True

    def read_timers(self) -> Table:
        return self._timers.read_growth()

    def stop(self) -> None:
        """Ends sampling, and has the threads that are left report their state."""
        self._clocks.close()
        self._state["census"] = 1
        self._programs.run_iterator(self._iterator)

    def counters(self) -> dict[str, int]:
        counts = {name: int(self._state[name][0]) for name in layouts.LOSS_COUNTERS}
        counts["events_lost"] += sum(map(self._programs.recursion_misses, _MEMBERSHIP_PROGRAMS))
        return counts | self._perf_losses

    def close(self) -> None:
        self._cleanup.close()
        # A map lives for as long as it is mapped.
        del self._state, self._timers
