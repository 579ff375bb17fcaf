"""The BPF backend, which owns the programs, links, perf events and rings of one recording."""

import contextlib
import mmap
import os
import struct
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tausample.backend import events, records
from tausample.backend.errors import UnavailableError
from tausample.backend.interface import ContextSlots, FeatureDeltas
from tausample.backend.request import LIBRARY_PROGRAMS, Owner, Request
from tausample.bpf import (
    counter_control,
    feature_list,
    layouts,
    libbpf,
    refusals,
    sizes,
    timer_rows,
    unwind_maps,
)
from tausample.bpf.event_decoder import EventDecoder
from tausample.bpf.feature import Feature
from tausample.bpf.kernel import choice, hooks
from tausample.bpf.kernel.chains import KernelChains
from tausample.bpf.kernel.symbols import KernelSymbols
from tausample.bpf.python.maps import TWINS, LocalPythonMaps
from tausample.bpf.rings import Ring
from tausample.bpf.slots import MAX_SLOTS, Slots
from tausample.bpf.traced_processes import TracedProcesses
from tausample.bpf.uprobes import links
from tausample.bpf.wait_rows import WaitRows
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.linux import counters, perf_events
from tausample.linux.perf_events import Flag, PerfRing, Record

_TASK_PROGRAMS = ("ts_free", "ts_exit", "ts_exec", "ts_fork", "ts_signal")
_MOST_HELD_CHAINS = 4096  # more than this many new chains are worth a batch
_MOST_HELD_PYTHON_BYTES = 1 << 20


def _in_time_order(*parts: Array) -> Array:
    """Merges arrays of records by time. It copies plain bytes, since numpy goes field by field."""
    kind = parts[0].dtype
    whole = np.concatenate([part.view(f"V{kind.itemsize}") for part in parts])
    ordered: Array = whole.take(np.argsort(whole.view(kind)["time"], kind="stable")).view(kind)
    return ordered


class BpfBackend:
    """The `Backend` and `BpfServices` that load the BPF programs into this process.

    With an `owner`, it records for the daemon's client, and traces only what that user may observe.
    """

    name = "bpf"
    through_daemon = False
    reports_contexts = True
    unwind_maps: unwind_maps.LocalUnwindMaps | None
    uprobes: links.LocalUprobes | None
    failure: str | None = None

    def __init__(self, cpus: Sequence[int], request: Request, owner: Owner | None = None) -> None:
        self._request, self._owner = request, owner
        self.kernel_choice = choice.choose(request, owner)
        self._feature_classes = feature_list.named(request.features)
        self._features: dict[str, Feature] = {}
        self._cleanup = contextlib.ExitStack()
        self._clocks = self._cleanup.enter_context(contextlib.ExitStack())
        self._queue = events.EventQueue()
        self._pending_samples = np.zeros(0, records.sample_with(len(request.counters)))
        self._overflows = counter_control.Overflows(request.period or 0)
        self._perf_losses = Counter(clock_throttled=0)  # the daemon adds to it from a thread
        self._attached = ["ts_rename", *_TASK_PROGRAMS] if owner else [*_TASK_PROGRAMS]
        self._attached += ["ts_wake", "ts_switch"] if request.measures_waits else ["ts_switch"]
        if request.expects_python:
            self._attached = [TWINS.get(name, name) for name in self._attached]
        try:
            self._start(cpus)
        except OSError as error:
            self._cleanup.close()
            raise refusals.explain(error) from error
        except TausampleError:
            self._cleanup.close()
            raise

    def _start(self, cpus: Sequence[int]) -> None:
        # Reading the kernel's symbols and loading the programs each spend tens of milliseconds in
        # the kernel, so they run side by side.
        with ThreadPoolExecutor(1) as beside:
            kernel_symbols = beside.submit(KernelSymbols, None if self._request.period else b"")
            self._load(len(cpus))
        shows_names = not self._owner or self._owner.sees_kernel_frames
        self._kernel_chains = KernelChains(kernel_symbols.result(), shows_names)
        self._decoder = EventDecoder(self._kernel_chains, self._slots, len(self._request.counters))
        self.processes = TracedProcesses(self._slots, bool(self._owner))
        try:
            self._mapping_rings = self._open_mapping_rings(cpus)
            for cpu, ring in zip(cpus, self._mapping_rings, strict=True):
                self._open_cpu(cpu, ring)
        except OSError as error:
            raise perf_events.explain(error) from error
        for program in self._attached:
            self._programs.attach(program)
        self._iterator = self._programs.attach("ts_adopt")
        for feature_class in self._feature_classes:
            feature = self._features[feature_class.name] = feature_class(self._programs, cpus)
            self._cleanup.callback(feature.close)
            feature.attach()
        self._hooks = hooks.KernelHooks(self._programs, cpus[0])
        self._cleanup.callback(self._hooks.close)
        self._hooks.attach(self.kernel_choice)

    def _load(self, cpu_count: int) -> None:
        """Sizes the maps, loads the programs that the request needs, and maps their memory."""
        programs, request = libbpf.Object(), self._request
        self._programs = programs
        self._cleanup.callback(programs.close)
        for name, entries in sizes.of_maps(cpu_count, request, bool(self._owner)).items():
            programs.resize(name, entries)
        identity = 0, 0, 0, 0
        if owner := self._owner:
            owner.reserve_memory(
                programs.most_bytes() + cpu_count * sizes.of_mapping_ring(cpu_count)
            )
            identity = owner.capabilities, 1, owner.uid, owner.gid
        constants = np.array((*identity, request.traces), layouts.OWNER)
        programs.set_constants(".rodata", constants.tobytes())
        wanted = [*self._attached, "ts_adopt", *hooks.programs_for(request)]
        if request.period:
            wanted.append("ts_sample")
        if request.with_probes:
            wanted += request.probe_programs
        for feature in self._feature_classes:
            wanted += feature.programs
            for section, contents in feature.constants.items():
                programs.set_constants(section, contents)
        programs.set_attach_type(request.probe_programs[0], links.MULTI_ATTACH_TYPE)
        programs.load_only(wanted)
        programs.load()
        state = self._state = programs.map("ts_state").view(layouts.STATE)
        state["holds_root"], state["measures_waits"] = request.holds_root, request.measures_waits
        state["takes_stacks"] = bool(request.period)
        state["samples_a_counter"] = bool(request.source)
        state["counter_count"] = len(request.counters)
        self._samples, self._events, self._markers, self._traced = (
            self._cleanup.enter_context(
                contextlib.closing(Ring(programs.map(name), has_fixed_size=name != "ts_events"))
            )
            for name in ("ts_samples", "ts_events", "ts_markers", "ts_trace_ring")
        )
        self.context_slots = ContextSlots(programs.map("ts_slots").fd, MAX_SLOTS)
        self._slots = Slots(programs, state)
        self._multiplexing = counter_control.Multiplexing(
            programs.map("ts_cpus").view(layouts.CPU)["missed"]
        )
        self._timers = timer_rows.TimerRows(programs, state, self._slots)
        self._waits = WaitRows(programs, state, self._slots)
        self.unwind_maps = unwind_maps.LocalUnwindMaps(programs) if request.period else None
        load_twins = None if request.expects_python else self._load_beside
        self.python_maps = LocalPythonMaps(programs, state, load_twins)
        self.uprobes = None
        if request.may_probe:
            self.uprobes = links.LocalUprobes(
                programs.map("ts_probe_points"), lambda: self._load_for_libraries(cpu_count)
            )
            self._cleanup.callback(self.uprobes.close)
            if request.with_probes:
                self.uprobes.use(programs, *request.probe_programs)

    def _load_beside(self, names: Collection[str]) -> libbpf.Object:
        """Loads more programs, in a second object that shares all the maps."""
        programs = libbpf.Object()
        self._cleanup.callback(programs.close)
        programs.share_maps_of(self._programs)
        programs.load_only(names)
        programs.load()
        return programs

    def _load_for_libraries(self, cpu_count: int) -> libbpf.Object:
        """Returns an object that has the programs for MPI and OpenSHMEM.

        An object can be loaded only once, so they may come in a second one that shares the maps.
        """
        if self._request.with_probes and self._request.probes_libraries:
            return self._programs
        programs, own_maps = libbpf.Object(), sizes.of_library_maps(cpu_count)
        self._cleanup.callback(programs.close)
        for name, entries in own_maps.items():
            programs.resize(name, entries)
        if self._owner:
            self._owner.reserve_memory(programs.most_bytes(own_maps))
        programs.share_maps_of(self._programs, but=own_maps)
        programs.set_attach_type(LIBRARY_PROGRAMS[0], links.MULTI_ATTACH_TYPE)
        programs.load_only(LIBRARY_PROGRAMS)
        programs.load()
        return programs

    def _open_mapping_rings(self, cpus: Sequence[int]) -> list[PerfRing]:
        """Opens each CPU's ring of mapping records. If memory is short, all are made smaller."""
        flags = perf_events.REPORT_MAPPINGS | perf_events.TIMED
        attributes = perf_events.Attributes(
            perf_events.DUMMY, flags, wake_after_bytes=1, read_format=perf_events.with_losses()
        )
        fds, size = [], sizes.of_mapping_ring(len(cpus))
        for cpu in cpus:
            fds.append(attributes.open(-1, cpu))
            self._cleanup.callback(os.close, fds[-1])
        while True:
            try:
                with contextlib.ExitStack() as mapped:
                    rings = [
                        mapped.enter_context(contextlib.closing(PerfRing(fd, size))) for fd in fds
                    ]
                    self._cleanup.enter_context(mapped.pop_all())
                    return rings
            except perf_events.NoLockedMemoryError:
                if (size := size // 2) < 2 * mmap.PAGESIZE:  # a record can have a page of path
                    raise

    def _open_cpu(self, cpu: int, ring: PerfRing) -> None:
        """Opens one CPU's counters and sampling clock."""
        request = self._request
        ring.watch_losses(ring.fd)
        for index, counter in enumerate(request.counters):
            fd = counters.open_on(counter, -1, cpu, read_format=counters.WITH_TIMES)
            self._cleanup.callback(os.close, fd)
            if counter.type != perf_events.TYPE_SOFTWARE:
                self._multiplexing.watch(fd, cpu, index)
            key = struct.pack("I", cpu * records.MAX_COUNTERS + index)
            if not self._programs.map("ts_counters").update(key, struct.pack("I", fd)):
                raise UnavailableError(f"BPF cannot read {counter.name}.", "Leave it out.")
        if request.period:
            flags = perf_events.TIMED | (0 if request.source else Flag.EXCLUDE_IDLE)
            clock = counters.open_on(
                request.source or counters.CLOCK, -1, cpu, flags, period=request.period
            )
            self._clocks.callback(os.close, clock)
            if request.source:
                self._overflows.watch(clock)
            perf_events.attach_program(clock, self._programs.program_fd("ts_sample"))
            # Only to hear of throttling: the program drops the samples.
            perf_events.set_output(clock, ring.fd)

    @property
    def bpf(self) -> "BpfBackend":
        return self

    def site_probe_maps(self) -> dict[str, int]:
        """Returns the descriptors of the maps that a program of --bcc uses."""
        names = ("tracees", "state", "slots", "markers")
        return {name: self._programs.map(f"ts_{name}").fd for name in names}

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        self._state["starts_paused"], self._state["by_call_site"] = starts_paused, by_call_site
        self._slots.begin_at(begin)
        self._multiplexing.update()

    def adopt(self, pid: int) -> None:
        """Traces a process and all its descendants, scanning the tasks until it finds no more."""
        self._state["root_pid"], self._state["is_root_refused"] = pid, 0
        self._state["collector_pid"] = self._owner.pid if self._owner else os.getpid()
        seen = -1
        while seen != self._state["threads_adopted"][0]:
            seen = int(self._state["threads_adopted"][0])
            self._programs.run_iterator(self._iterator)
            if self._state["threads_lost"][0]:
                break
        self._programs.map("ts_cpus").view(layouts.CPU)["untraced_task"] = 0
        if self._state["is_root_refused"][0]:
            raise TausampleError(
                f"You may not observe process {pid}: it is another user's, or privileged.",
                "Run tausample as its owner or with sudo.",
            )

    def set_traced(self, thread: int, is_traced: bool) -> None:
        self._slots.set_traced(thread, is_traced)

    def stop_tracing(self) -> None:
        self._state["trace_is_stopped"] = 1

    def keep_rate_under(self, highest: int) -> None:
        """Limits the rate of sampling on a counter, which nobody can know beforehand."""
        self._perf_losses["clock_throttled"] += self._overflows.slow_down(highest)

    @property
    def wake_fds(self) -> list[int]:
        rings = (self._samples, self._events, self._markers, self._traced)
        return [ring.fd for ring in rings] + [ring.fd for ring in self._mapping_rings]

    @property
    def has_traced_tasks(self) -> bool:
        return bool(self._state["threads_ended"][0] != self._state["threads_started"][0])

    def has_pending_events(self) -> bool:
        """Returns whether a wake-up is worth a batch.

        Mapping records come from the whole machine, so most wake-ups are for other programs. Those
        records are dropped here.
        """
        waiting, rings = self._queue.waiting, (self._samples, self._markers, self._traced)
        is_behind = len(self._decoder.chains) > _MOST_HELD_CHAINS
        is_behind |= self._decoder.python.bytes_held > _MOST_HELD_PYTHON_BYTES
        if waiting or is_behind or any(ring.is_filling for ring in rings):
            return True
        self._read_mappings(time.monotonic_ns())
        self._read_events()  # second, to have the fork of any new process whose mapping was read
        if not all(map(self.processes.is_of_untraced_process, waiting)):
            return True
        waiting.clear()
        return False

    def drain(self) -> events.Batch:
        # The events of --trace are read before the time is taken, so that the batch has the threads
        # and stacks that they refer to.
        traced = self._traced.take_fixed(records.TRACED) if self._request.traces else None
        now = time.monotonic_ns()
        # Samples first: a chain is in its ring before any sample that refers to it.
        samples = self._samples.take_fixed(self._pending_samples.dtype)
        self._read_events()
        samples["kernel_chain"] = self._kernel_chains.numbers_of(samples["kernel_chain"])
        samples = _in_time_order(self._pending_samples, samples)
        self._read_mappings(now)
        due = int(samples["time"].searchsorted(np.uint64(now), "right"))
        self._pending_samples = samples[due:]
        batch = events.Batch(
            time=now,
            events=self.processes.follow(self._queue.until(now)),
            samples=samples[:due],
            chains=self._decoder.chains,
            kernel_chains=self._kernel_chains.take_new(),
            markers=self._markers.take_fixed(records.MARKER),
            traced=traced,
            python=self._decoder.python.take(),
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
        totals = self._timers.read_deltas(), self._waits.read_deltas()
        self._slots.recycle()
        self._multiplexing.update()
        return totals

    def read_feature(self, name: str) -> FeatureDeltas:
        return self._features[name].read()

    def counts_of(self, thread: int) -> Array:
        return self._slots.counts(self._slots.of_thread.get(thread, (0, 0))[0])

    @property
    def estimated_counters(self) -> list[int]:
        return sorted(self._multiplexing.scaled)

    def stop(self) -> None:
        """Ends sampling, and runs the final thread scan, in which each reports its status."""
        self._overflows.forget()
        self._clocks.close()
        self._state["is_final_scan"] = 1
        self._programs.run_iterator(self._iterator)

    def losses(self) -> dict[str, int]:
        names = (*layouts.LOSS_COUNTERS, *(layouts.TRACE_LOSSES if self._request.traces else ()))
        counts = {name: int(self._state[name][0]) for name in names}
        counts["events_lost"] += sum(map(self._programs.recursion_misses, self._attached))
        optional = hooks.programs_for(self._request)
        counts["kernel_events_skipped"] = sum(map(self._programs.recursion_misses, optional))
        counts["waits_not_walked"] = self._slots.waits_not_walked
        if self.python_maps.lacks_twins:
            counts["python_twins_refused"] = 1
        for feature in self._features.values():
            for name, count in feature.losses().items():
                counts[name] = counts.get(name, 0) + count
        return counts | +self._perf_losses

    def close(self) -> None:
        self._cleanup.close()
        # The kernel keeps a map for as long as it is mapped, so these views must go too.
        del self._state, self._timers, self._waits, self._slots, self._decoder, self._multiplexing
        del self.processes, self.python_maps
