"""Turns chosen functions and markers into timers, events and probe points, once for each file."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tausample import runtime
from tausample.backend.uprobes import HitCosts, Uprobes
from tausample.bpf import layouts
from tausample.bpf.layouts import SiteFlag
from tausample.bpf.uprobes import links
from tausample.catalog import uprobes as notes
from tausample.catalog.events import named
from tausample.catalog.notes import Note
from tausample.catalog.timers import UNKNOWN_MPI
from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.recording.schema import ModuleKind, Provider, TimerGroup
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.selection import libraries, openmp_entries
from tausample.sampler.selection.libraries import Family
from tausample.sampler.selection.node_load import NodeLoad
from tausample.sampler.selection.probe_plan import (
    Plan,
    Site,
    distinct_functions,
    make_openmp_plan,
    make_plan,
)
from tausample.sampler.sources.uprobes import throttling, usdt
from tausample.sampler.sources.uprobes.usdt import MarkerPattern
from tausample.sampler.store.store import Store
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.markers import Argument
from tausample.symbolize.elf.symbols import Symbol

MAX_FUNCTIONS_IN_A_FILE = 5000
# Without uprobe_multi each takes a descriptor, and a tenth of a second or so to remove.
MAX_SINGLE_SITES = 512
_MOST_REFUSALS = 4


class ProbePoint(NamedTuple):
    """An instruction that gets a uprobe, and what BPF does when it is hit."""

    offset: int  # in its file
    site: Site
    owner: schema.Timer | schema.Event | None  # what it measures; None for the runtime's own
    semaphore: int = 0  # the file offset of a marker's
    argument: Argument | None = None  # a marker's


@dataclass(eq=False)
class ProbeSet:
    """Probes of one file that are attached to a process, and detached, together.

    Those that the options choose are the same for every process, and have no family. Those of a
    library family are fallback uprobes, which go only into processes that the runtime misses.
    """

    file: MappedFile
    family: Family | None
    probes: Array  # of layouts.PROBE
    refusal: Note | None = None  # why fallback uprobes miss some or all of their library

    @functools.cached_property
    def fd(self) -> int:
        """The file's descriptor. Each set has its own, as links are known by process and that."""
        assert self.file.fd is not None
        return os.dup(self.file.fd) if self.family else self.file.fd


class Probes:
    """The probe sets of all files. A file's are prepared when a process first needs them."""

    def __init__(self, store: Store, kernel: Uprobes) -> None:
        self._kernel, self._chooser, self._files = kernel, store.chooser, store.processes.files
        self._stacks, self._tree = store.stacks, store.tree
        self._show_progress = store.show_progress
        self._expected_paths = store.expected_libraries
        self._markers = list(map(MarkerPattern, store.options.markers))
        self._node_load = NodeLoad(store.options.may_slow_the_node, kernel.most_system_sites)
        # If not, no file is read and no BPF program loaded until a process needs fallback uprobes.
        self.are_wanted = store.request.with_probes
        self._seconds_spent = 0.0
        self._sets: dict[tuple[MappedFile, Family | None], ProbeSet] = {}
        self._chosen_of_mpi: dict[MappedFile, list[Symbol]] = {}
        self._timed: set[tuple[MappedFile, int]] = set()
        self._library_timers: dict[str, schema.Timer] = {}
        self._matched_markers: set[MarkerPattern] = set()
        self.points: dict[int, ProbePoint] = {}  # by BPF's number
        self.named_files: list[MappedFile] = []
        self.expected: list[libraries.Library] = []
        self.refusals: list[Note] = []
        if self.are_wanted:
            _ = self.hit_costs  # now, while the program does not yet disturb the measurement

    @functools.cached_property
    def hit_costs(self) -> HitCosts:
        """The nanoseconds that hitting a uprobe takes on this machine."""
        try:
            return self._kernel.hit_costs()
        except OSError:  # the first real probe will say why
            return HitCosts(0, 0)

    @functools.cached_property
    def _failure_to_load(self) -> Note | None:
        """Why the BPF programs for MPI's calls cannot be loaded; None once they are.

        They are loaded on first use, because verifying them is too slow for every run.
        """
        try:
            self._kernel.load_for_libraries()
        except OSError as error:
            return notes.FALLBACK_NOT_LOADED(error=error.strerror)
        return None

    def open_named_files(self) -> None:
        """Prepares the modules that --probe gives by path, which are probed before being mapped."""
        self._node_load.check_patterns(self._chooser.patterns, self._files)
        for pattern in self._chooser.patterns:
            if not pattern.module_path:
                continue
            file = self._files.at_path(pattern.module_path)
            if file is None or file.binary is None:
                raise TausampleError(
                    f"--probe '{pattern.text}': {pattern.module_path} is no readable ELF file.",
                    "Give the path of an executable or library, or only a library's name.",
                )
            self.prepare(file)
            if not pattern.select(file.binary):
                raise TausampleError(pattern.no_match([file.binary], [file.binary]).text)
            self.named_files.append(file)

    def prepare_expected_libraries(self) -> None:
        """Prepares fallback uprobes early: that is slow, and without a handshake nobody waits."""
        for path, family in self._expected_paths:
            file = self._files.at_path(path)
            for library in libraries.in_file(file) if file else ():
                if library.family == family:
                    self.prepare(library.file, family)
                    self.expected.append(library)

    def forget(self, file: MappedFile) -> None:
        """Stops probing a file before it is mapped."""
        self.named_files = [each for each in self.named_files if each is not file]
        self.expected = [each for each in self.expected if each.file is not file]

    @property
    def times_libraries(self) -> bool:
        return bool(self._library_timers)

    @property
    def probed_files(self) -> list[MappedFile]:
        return [each.file for each in self._sets.values() if len(each.probes)]

    def is_prepared(self, file: MappedFile, family: Family) -> bool:
        return (file, family) in self._sets

    def names_calls_in(self, file: MappedFile) -> bool:
        """Returns whether the options name some MPI or OpenSHMEM function of a prepared file."""
        return bool(self._chosen_of_mpi.get(file))

    def prepare(self, file: MappedFile, family: Family | None = None) -> ProbeSet:
        """Returns a file's fallback uprobes for `family`, or else the options' choice."""
        if (file, family) not in self._sets:
            if family and self.are_wanted:
                self.prepare(file)  # fallback uprobes depend on what the options have chosen
            started = time.monotonic()
            planned, refusal = self._plan(file, family)
            probes = self._register(file, planned)
            if planned and not len(probes):
                refusal = self.refusals[-1]
            self._sets[file, family] = ProbeSet(file, family, probes, refusal)
            self._seconds_spent += time.monotonic() - started
            if len(probes):
                self._show_progress(
                    f"preparing {len(self._tree.timers):,} timers", self._seconds_spent
                )
        return self._sets[file, family]

    def is_timed(self, file: MappedFile, address: int) -> bool:
        has_probes = self.are_wanted and len(self.prepare(file).probes) > 0
        return has_probes and (file, address) in self._timed

    def _plan(
        self, file: MappedFile, family: Family | None
    ) -> tuple[list[ProbePoint], Note | None]:
        """Returns the probe points, and why fallback uprobes lack some or all of theirs."""
        if file.kind != ModuleKind.FILE or (binary := file.binary) is None:
            return [], None
        if family is None:
            return self._plan_chosen(file, binary), None
        if (family == Family.MPI or not self.are_wanted) and self._failure_to_load:
            return [], self._failure_to_load
        if family == Family.OPENMP:
            if not self._kernel.has_multi:
                return [], notes.FALLBACK_NEEDS_MULTI()
            return self._plan_openmp(file, binary), None
        if libraries.has_linked_wrappers(binary):
            return [], notes.FALLBACK_LEFT_TO_WRAP()
        if not self._kernel.has_multi:
            chosen = self._chosen_of_mpi.get(file, [])
            return self._plan_timers(file, binary, chosen), notes.FALLBACK_NEEDS_NAMED_CALLS()
        return self._plan_timers(file, binary, self._chooser.library_functions(file)), None

    def _plan_chosen(self, file: MappedFile, binary: Binary) -> list[ProbePoint]:
        if runtime.is_ours(file.path):
            offset = throttling.settle_offset(binary)
            return [ProbePoint(offset, Site(0, SiteFlag.SETTLES), None)] if offset else []
        functions, self._chosen_of_mpi[file] = self._chooser.functions(file)
        functions = distinct_functions(functions)
        if refusal := self._node_load.refusal(file, len(functions)):
            self.refusals.append(refusal)
            functions = []
        return self._plan_timers(file, binary, functions) + self._plan_markers(binary)

    def _plan_timers(
        self, file: MappedFile, binary: Binary, functions: list[Symbol]
    ) -> list[ProbePoint]:
        functions = distinct_functions(functions)
        if len(functions) > MAX_FUNCTIONS_IN_A_FILE:
            self.refusals.append(
                notes.TOO_MANY_FUNCTIONS(
                    path=file.path, count=len(functions), limit=MAX_FUNCTIONS_IN_A_FILE
                )
            )
            return []

        def new_timer(name: str, group: str, symbol: Symbol) -> int:
            if symbol.address in libraries.functions_of(binary):
                return self._library_timer(name, TimerGroup(group)).id
            frame = self._stacks.frame_in(file, symbol.address)
            timer = self._tree.new_timer(
                name, group=TimerGroup(group), provider=Provider.UPROBE, frame=frame
            )
            timer.shows_loops = self._chooser.shows_loops(file, symbol)
            return timer.id

        plan = make_plan(binary, functions, new_timer)
        unknown = UNKNOWN_MPI(names=[file.path], count=1)
        if functions and libraries.is_unknown_mpi(binary) and unknown not in self.refusals:
            self.refusals.append(unknown)
        self._timed |= {(file, address) for address in plan.functions}
        return self._points_of(plan)

    def _plan_openmp(self, file: MappedFile, binary: Binary) -> list[ProbePoint]:
        timers = {}
        for symbol, name in self._chooser.openmp_functions(file).items():
            if (file, symbol.address) not in self._timed:  # a --probe has it under its own name
                timer = self._library_timer(name, TimerGroup.OPENMP)
                timer.tau_groups, timers[symbol] = openmp_entries.TAU_GROUP, timer.id
        return self._points_of(make_openmp_plan(binary, timers))

    def _points_of(self, plan: Plan) -> list[ProbePoint]:
        """Returns a plan's probe points, and takes over its refusals and its timers' costs."""
        timers = self._tree.timers
        self.refusals += plan.refusals
        for timer, hits in plan.hits.items():
            timers[timer].cost = sum(self.hit_costs[is_stepped] for is_stepped in hits)
        return [ProbePoint(offset, site, timers[site.timer]) for offset, site in plan.sites.items()]

    def _library_timer(self, name: str, group: TimerGroup) -> schema.Timer:
        """Returns a library call's timer. Fortran's and C's entries share it, as one call."""
        if name not in self._library_timers:
            self._library_timers[name] = self._tree.new_timer(
                name, group=group, provider=Provider.UPROBE
            )
        return self._library_timers[name]

    def _plan_markers(self, binary: Binary) -> list[ProbePoint]:
        planned = {}
        for pattern in self._markers:
            for marker in pattern.select(binary):
                self._matched_markers.add(pattern)
                name = f"{marker.provider}:{marker.name}"
                argument = usdt.readable_argument(marker)
                if marker.first_argument and not argument:
                    name += " (count only)"
                if (offset := binary.elf.offset_of(marker.address)) is not None:
                    semaphore = marker.semaphore and binary.elf.offset_of(marker.semaphore)
                    event = self._tree.event(named(name), has_context=True)
                    event.cost = self.hit_costs.emulated
                    site = usdt.site_for(argument)
                    planned[offset, name] = ProbePoint(
                        offset, site, owner=event, semaphore=semaphore or 0, argument=argument
                    )
        return list(planned.values())

    def _register(self, file: MappedFile, planned: list[ProbePoint]) -> Array:
        """Gives probe points to BPF, and returns their rows of PROBE; none if they are refused."""
        limit = links.MAX_SITES if self._kernel.has_multi else MAX_SINGLE_SITES
        sites = np.array([dataclasses.astuple(each.site) for each in planned], layouts.SITE)
        indices = self._kernel.add_sites(sites) if 0 < len(sites) <= limit else None
        if indices is None:
            if planned:
                self.refusals.append(
                    notes.TOO_MANY_POINTS(path=file.path, count=len(sites), limit=limit)
                )
            return np.zeros(0, layouts.PROBE)
        self.points.update(zip(indices.tolist(), planned, strict=True))
        # The kernel allows one semaphore for an instruction, however many probes it has.
        semaphores = {each.offset: each.semaphore for each in planned if each.semaphore}
        offsets = [each.offset for each in planned]
        rows = [
            (at, semaphores.get(at, 0), site) for at, site in zip(offsets, indices, strict=True)
        ]
        return np.array(rows, layouts.PROBE)

    def owners(self, numbers: Sequence[int]) -> list[schema.Timer | schema.Event]:
        """Returns the timers and events that these probe points measure, each once."""
        found = (self.points[number].owner for number in numbers)
        return list({id(owner): owner for owner in found if owner}.values())

    def retire(self, is_throttled: Callable[[schema.Timer | schema.Event], bool]) -> list[int]:
        """Ends the counting at throttled probe points, drops and returns them."""
        sites = [
            site for site, each in self.points.items() if each.owner and is_throttled(each.owner)
        ]
        for site in sites:
            # Calls that are under way can still end, until the probes themselves are gone.
            planned = self.points[site].site
            planned.flags &= ~(SiteFlag.ENTERS | SiteFlag.MARKS)
            self._kernel.change_site(site, np.array([dataclasses.astuple(planned)], layouts.SITE))
        for each in self._sets.values():
            each.probes = each.probes[~np.isin(each.probes["site"], sites)]
        return sites

    def notes(self) -> list[Note]:
        """Returns the first few refusals, and a note for each pattern that has matched nothing."""
        found = self.refusals[:_MOST_REFUSALS]
        if len(self.refusals) > _MOST_REFUSALS:
            found.append(notes.MORE_REFUSALS(count=len(self.refusals) - _MOST_REFUSALS))
        return found + self._unmatched()

    def _unmatched(self) -> list[Note]:
        files = (file for file, family in self._sets if family is None)
        binaries = [file.binary for file in files if file.binary and not runtime.is_ours(file.path)]
        markers = [m.no_match(binaries) for m in self._markers if m not in self._matched_markers]
        return self._chooser.unmatched(binaries) + markers

    def insist_on_matches(self) -> None:
        """Raises TausampleError if a pattern has matched nothing, or every match was refused."""
        if unmatched := self._unmatched():
            raise TausampleError(unmatched[0].text)
        if self.refusals and not self.owners(list(self.points)):
            raise TausampleError(self.refusals[0].text)
