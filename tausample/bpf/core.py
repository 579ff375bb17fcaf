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

from tausample.bpf import (
    counters,
    events,
    io_rows,
    kernel_choice,
    kernel_hooks,
    layouts,
    libbpf,
    perf_events,
    timer_rows,
    unwind_maps,
    uprobes,
)
from tausample.bpf.decoder import Decoder
from tausample.bpf.kernel_chains import KernelChains
from tausample.bpf.kernel_symbols import KernelSymbols
from tausample.bpf.membership import Membership
from tausample.bpf.perf_events import Flag, PerfRing, Record
from tausample.bpf.request import Owner, Request
from tausample.bpf.rings import Ring
from tausample.bpf.slots import MAX_SLOTS, Slots
from tausample.bpf.wait_rows import WaitRows
from tausample.errors import TausampleError
from tausample.tables import Array, Table

_MEMBERSHIP_PROGRAMS = ("ts_free", "ts_exit", "ts_exec", "ts_fork", "ts_signal")
_MAPPING_RING_BYTES = 256 << 10
_MARKER_RING_BYTES = 16 << 20
_TRACE_RING_BYTES = 32 << 20
_MOST_MEMOS, _MOST_CALLERS = 1 << 17, 1 << 13
# Each CPU sets this many of an LRU map's entries aside, and the map evicts once all are set aside.
_LRU_ENTRIES_OF_A_CPU = 128
_BUFFERED_SECONDS = 8
_MOST_HELD_CHAINS = 4096  # between batches
_HIGH_RATE = 4000  # samples a second on a CPU, where the rate is not ours to choose
PRIVILEGE_CURE = (
    "Run as root (sudo tausample ...) or with CAP_BPF and CAP_PERFMON, "
    "or have the site run `tausample daemon`."
)


def _power_of_two(at_least: float, low: int, high: int) -> int:
    return min(max(1 << int(at_least).bit_length(), low), high)


def _map_sizes(cpu_count: int, request: Request, has_owner: bool) -> dict[str, int]:
    rate = 0 if not request.period else _HIGH_RATE if request.source else 1e9 / request.period
    sample_bytes = layouts.sample_with(len(request.counters)).itemsize + 8
    buffered = cpu_count * (rate + _HIGH_RATE * request.measures_waits / 8) * sample_bytes
    rows = timer_rows.MAX_ROWS if request.has_timers else 1
    wait_rows = layouts.MAX_WAIT_ROWS if request.measures_waits else 1
    has_markers = request.has_timers or request.has_site_probe
    set_aside = cpu_count * _LRU_ENTRIES_OF_A_CPU
    return {
        "ts_samples": _power_of_two(buffered * _BUFFERED_SECONDS, 1 << 18, 1 << 28),
        "ts_events": _power_of_two(cpu_count * (1 << 20), 16 << 20, 1 << 28),
        "ts_markers": _MARKER_RING_BYTES if has_markers else 1 << 16,
        "ts_trace_ring": _TRACE_RING_BYTES if request.traces else 1 << 12,
        **dict.fromkeys(("ts_scratch", "ts_cpus"), libbpf.possible_cpus()),
        "ts_counters": libbpf.possible_cpus() * layouts.MAX_COUNTERS,
        "ts_rows": unwind_maps.MAX_ROWS if request.period else 1,
        "ts_rules": unwind_maps.MAX_RULES,
        **dict.fromkeys(("ts_slots", "ts_threads", "ts_free_slots"), MAX_SLOTS),
        "ts_processes": MAX_SLOTS if has_owner else 1,
        "ts_sites": uprobes.MAX_SITES if request.with_probes else 1,
        **dict.fromkeys(("ts_timer_rows", "ts_timer_index", "ts_free_rows"), rows),
        "ts_memos": _MOST_MEMOS + set_aside if request.probes_libraries else 1,
        "ts_callers": _MOST_CALLERS + set_aside if request.probes_libraries else 1,
        "ts_row_counts": rows if request.counters else 1,
        **dict.fromkeys(("ts_wait_rows", "ts_wait_index", "ts_free_waits"), wait_rows),
        **io_rows.map_sizes(request.tracks_io),
    }


def _in_time_order(*parts: Array) -> Array:
    """As plain bytes, since numpy copies records field by field."""
    kind = parts[0].dtype
    whole = np.concatenate([part.view(f"V{kind.itemsize}") for part in parts])
    ordered: Array = whole.take(np.argsort(whole.view(kind)["time"], kind="stable")).view(kind)
    return ordered


def _explain(error: OSError) -> TausampleError:
    if isinstance(error, libbpf.LibraryMissingError):
        return TausampleError(
            "libbpf.so.1 is not installed.", "Install libbpf1 (Debian, Ubuntu) or libbpf (RHEL)."
        )
    if error.errno == errno.EPERM:
        return TausampleError("This user may not load BPF programs.", PRIVILEGE_CURE)
    if error.errno == errno.EMFILE:
        return perf_events.explain(error)
    if os.environ.get("TAUSAMPLE_DEBUG"):
        os.write(2, "".join(libbpf.warnings).encode())
    return TausampleError(
        f"The kernel refused the BPF programs ({error.strerror}).",
        "They need BTF (/sys/kernel/btf/vmlinux) and the BPF features of Linux 6.1; "
        "TAUSAMPLE_DEBUG=1 shows libbpf's log.",
    )


class Core:
    """The `bpf` backend."""

    name, is_served = "bpf", False
    unwind_maps: unwind_maps.LocalUnwindMaps | None
    uprobes: uprobes.LocalUprobes | None
    slots_fd: int | None
    io: io_rows.LocalIoRows | None
    failure: str | None = None

    def __init__(self, cpus: Sequence[int], request: Request, owner: Owner | None = None) -> None:
        self._request, self._owner = request, owner
        self.kernel_choice = kernel_choice.choose(request, owner)
        self._cleanup = contextlib.ExitStack()
        self._clocks = self._cleanup.enter_context(contextlib.ExitStack())
        self._queue = events.EventQueue()
        self._later_samples = np.zeros(0, layouts.sample_with(len(request.counters)))
        self._overflows = counters.Overflows(request.period or 0)
        self._perf_losses = Counter(clock_throttled=0)  # the daemon adds to it from a thread
        self._attached = [*["ts_rename"] * bool(owner), *_MEMBERSHIP_PROGRAMS]
        self._attached += [*["ts_wake"] * request.measures_waits, "ts_switch"]
        try:
            self._start(cpus)
        except OSError as error:
            self._cleanup.close()
            raise _explain(error) from error
        except TausampleError:
            self._cleanup.close()
            raise

    def _start(self, cpus: Sequence[int]) -> None:
        # Both spend tens of milliseconds in the kernel, so they go side by side.
        with ThreadPoolExecutor(1) as beside:
            kernel_symbols = beside.submit(KernelSymbols, None if self._request.period else b"")
            self._load(len(cpus))
        shows_names = not self._owner or self._owner.sees_kernel_frames
        self._kernel_chains = KernelChains(kernel_symbols.result(), shows_names)
        self._decoder = Decoder(self._kernel_chains, self._slots, len(self._request.counters))
        self.members = Membership(self._slots, bool(self._owner))
        try:
            self._mapping_rings = [self._open_cpu(cpu) for cpu in cpus]
        except OSError as error:
            raise perf_events.explain(error) from error
        for program in self._attached:
            self._programs.attach(program)
        self._iterator = self._programs.attach("ts_adopt")
        if self.io:
            self.io.attach()
        self._hooks = kernel_hooks.KernelHooks(self._programs, self._request, cpus)
        self._cleanup.callback(self._hooks.close)
        self._hooks.attach(self.kernel_choice)

    def _load(self, cpu_count: int) -> None:
        programs, request = libbpf.Object(), self._request
        self._programs = programs
        self._cleanup.callback(programs.close)
        for name, entries in _map_sizes(cpu_count, request, bool(self._owner)).items():
            programs.resize(name, entries)
        identity = 0, 0, 0, 0
        if owner := self._owner:
            owner.reserve_memory(programs.most_bytes() + cpu_count * _MAPPING_RING_BYTES)
            identity = owner.capabilities, 1, owner.uid, owner.gid
        programs.set_constants(np.array((*identity, request.traces), layouts.OWNER).tobytes())
        programs.set_attach_type(request.probe_programs[0], uprobes.MULTI_ATTACH_TYPE)
        programs.load_only(
            [*self._attached, "ts_adopt", *["ts_sample"] * bool(request.period)]
            + [*request.probe_programs] * request.with_probes
            + kernel_hooks.programs_for(request)
            + io_rows.PROGRAMS * request.tracks_io
        )
        programs.load()
        state = self._state = programs.map("ts_state").view(layouts.STATE)
        state["holds_root"], state["measures_waits"] = request.holds_root, request.measures_waits
        state["takes_stacks"], state["samples_a_counter"] = (
            bool(request.period),
            bool(request.source),
        )
        state["counter_count"], state["tracks_heap"] = len(request.counters), request.tracks_heap
        self._samples, self._events, self._markers, self._traced = (
            self._cleanup.enter_context(
                contextlib.closing(Ring(programs.map(name), name != "ts_events"))
            )
            for name in ("ts_samples", "ts_events", "ts_markers", "ts_trace_ring")
        )
        self.slots_fd = programs.map("ts_slots").fd
        self._slots = Slots(programs, state)
        self._multiplexing = counters.Multiplexing(
            programs.map("ts_cpus").view(layouts.CPU)["missed"]
        )
        self._timers = timer_rows.TimerRows(programs, state, self._slots)
        self._waits = WaitRows(programs, state, self._slots)
        self.io = io_rows.LocalIoRows(programs) if request.tracks_io else None
        if self.io:
            self._cleanup.callback(self.io.close)
        self.unwind_maps = unwind_maps.LocalUnwindMaps(programs) if request.period else None
        self.uprobes = (
            uprobes.LocalUprobes(programs, *request.probe_programs) if request.with_probes else None
        )
        if self.uprobes:
            self._cleanup.callback(self.uprobes.close)

    def _open_cpu(self, cpu: int) -> PerfRing:
        flags, request = perf_events.REPORT_MAPPINGS | perf_events.TIMED, self._request
        fd = perf_events.Attributes(
            perf_events.DUMMY, flags, wake_after_bytes=1, read_format=perf_events.with_losses()
        ).open(-1, cpu)
        self._cleanup.callback(os.close, fd)
        ring = PerfRing(fd, _MAPPING_RING_BYTES)
        self._cleanup.callback(ring.close)
        ring.watch_losses(fd)
        for index, counter in enumerate(request.counters):
            fd = counters.open_on(counter, -1, cpu, read_format=counters.WITH_TIMES)
            self._cleanup.callback(os.close, fd)
            if counter.type != perf_events.TYPE_SOFTWARE:
                self._multiplexing.watch(fd, cpu, index)
            key = struct.pack("I", cpu * layouts.MAX_COUNTERS + index)
            if not self._programs.map("ts_counters").update(key, struct.pack("I", fd)):
                raise counters.UnavailableError(f"BPF cannot read {counter.name}.", "Leave it out.")
        if request.period:
            flags = perf_events.TIMED | (0 if request.source else Flag.EXCLUDE_IDLE)
            clock = counters.open_on(
                request.source or counters.CLOCK, -1, cpu, flags, period=request.period
            )
            self._clocks.callback(os.close, clock)
            if request.source:
                self._overflows.watch(clock)
            perf_events.attach_program(clock, self._programs.program_fd("ts_sample"))
            ring.receive_from(clock)  # only to hear of throttling: the program drops the samples
        return ring

    def site_probe_maps(self) -> dict[str, int]:
        return {
            name: self._programs.map(f"ts_{name}").fd
            for name in ("members", "state", "slots", "markers")
        }

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        """Nothing is measured before `begin`."""
        self._state["starts_paused"], self._state["by_call_site"] = starts_paused, by_call_site
        self._slots.begin_at(begin)
        self._multiplexing.update()

    def adopt(self, pid: int) -> None:
        """Makes a process and all its descendants members."""
        self._state["root_pid"], self._state["is_root_refused"] = pid, 0
        self._state["collector_pid"] = self._owner.pid if self._owner else os.getpid()
        seen = -1
        while seen != self._state["threads_adopted"][0]:
            seen = int(self._state["threads_adopted"][0])
            self._programs.run_iterator(self._iterator)
            if self._state["threads_lost"][0]:
                break
        self._programs.map("ts_cpus").view(layouts.CPU)["outsider"] = 0
        if self._state["is_root_refused"][0]:
            raise TausampleError(
                f"You may not observe process {pid}: it is another user's, or privileged.",
                "Run tausample as its owner or with sudo.",
            )

    def set_traced(self, thread: int, is_traced: bool) -> None:
        """For the thread's whole process, until its next exec."""
        self._slots.set_traced(thread, is_traced)

    def stop_tracing(self) -> None:
        self._state["trace_is_stopped"] = 1

    def keep_rate_under(self, highest: int) -> None:
        """For sampling on a counter, whose rate nobody knows beforehand."""
        self._perf_losses["clock_throttled"] += self._overflows.slow_down(highest)

    @property
    def wake_fds(self) -> list[int]:
        rings = (self._samples, self._events, self._markers, self._traced)
        return [ring.fd for ring in rings] + [ring.fd for ring in self._mapping_rings]

    @property
    def has_members(self) -> bool:
        return bool(self._state["threads_ended"][0] != self._state["threads_started"][0])

    def has_news(self) -> bool:
        """Whether a wake-up is worth a batch, for the mappings of every process cause one."""
        waiting, rings = self._queue.waiting, (self._samples, self._markers, self._traced)
        is_behind = len(self._decoder.chains) > _MOST_HELD_CHAINS
        if waiting or is_behind or any(ring.is_filling for ring in rings):
            return True
        self._read_mappings(time.monotonic_ns())
        self._read_events()  # second, so that it has the fork of any new member that has mapped
        if not all(map(self.members.is_outsiders, waiting)):
            return True
        waiting.clear()
        return False

    def drain(self) -> events.Batch:
        # Before the time is taken, so that the batch has the threads and stacks that they name.
        traced = self._traced.take_fixed(layouts.TRACED) if self._request.traces else None
        now = time.monotonic_ns()
        # Samples first: a chain is in its ring before any sample that refers to it.
        samples = self._samples.take_fixed(self._later_samples.dtype)
        self._read_events()
        samples["kernel_chain"] = self._kernel_chains.numbers_of(samples["kernel_chain"])
        samples = _in_time_order(self._later_samples, samples)
        self._read_mappings(now)
        due = int(samples["time"].searchsorted(np.uint64(now), "right"))
        self._later_samples = samples[due:]
        batch = events.Batch(
            now,
            self.members.follow(self._queue.until(now)),
            samples[:due],
            self._decoder.chains,
            self._kernel_chains.take_new(),
            self._markers.take_fixed(layouts.MARKER),
            traced,
        )
        self._decoder.chains = {}
        return batch

    def _read_events(self) -> None:
        self._queue.waiting += filter(None, map(self._decoder.decode, self._events.take()))

    def _read_mappings(self, now: int) -> None:
        for ring in self._mapping_rings:
            self._read_mappings_of(ring)
        lost = sum(ring.count_lost() for ring in self._mapping_rings)
        if lost > self._perf_losses["mapping_records_lost"]:
            self._perf_losses["mapping_records_lost"] = lost
            self._queue.waiting.append(events.MappingsMissed(now))

    def _read_mappings_of(self, ring: PerfRing) -> None:
        for kind, misc, body in ring.take():
            if kind == Record.MMAP2:
                self._queue.waiting.append(perf_events.parse_mapping(body))
            elif kind == Record.COMM and misc & perf_events.MISC_COMM_EXEC:
                pid = int.from_bytes(body[:4], "little")
                self._queue.waiting.append(events.MappingsDropped(perf_events.time_of(body), pid))
            elif kind == Record.THROTTLE:
                self._perf_losses["clock_throttled"] += 1

    def read_totals(self) -> tuple[Table, Table]:
        """What the rows of timers and of waits have grown by."""
        totals = self._timers.read_growth(), self._waits.read_growth()
        self._slots.recycle()
        self._multiplexing.update()
        return totals

    def counts_of(self, thread: int) -> Array:
        return self._slots.counts(self._slots.of_thread.get(thread, (0, 0))[0])

    @property
    def estimated_counters(self) -> list[int]:
        return sorted(self._multiplexing.scaled)

    def stop(self) -> None:
        """Ends sampling, and has the threads that are left report their state."""
        self._overflows.forget()
        self._clocks.close()
        self._state["census"] = 1
        self._programs.run_iterator(self._iterator)

    def counters(self) -> dict[str, int]:
        names = (*layouts.LOSS_COUNTERS, *(layouts.TRACE_LOSSES if self._request.traces else ()))
        counts = {name: int(self._state[name][0]) for name in names}
        counts["events_lost"] += sum(map(self._programs.recursion_misses, self._attached))
        optional = kernel_hooks.programs_for(self._request)
        counts["kernel_events_skipped"] = sum(map(self._programs.recursion_misses, optional))
        counts["waits_not_walked"] = self._slots.waits_not_walked
        return counts | +self._perf_losses | (self.io.losses() if self.io else {})

    def close(self) -> None:
        self._cleanup.close()
        # A map lives for as long as it is mapped.
        del self._state, self._timers, self._waits, self._slots, self._decoder, self._multiplexing
        del self.members
