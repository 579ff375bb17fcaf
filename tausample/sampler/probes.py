"""Turns chosen functions and markers into timers, events and probe sites, once for each file."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tausample import runtime
from tausample.bpf import layouts, uprobes
from tausample.bpf.hit_costs import HitCosts
from tausample.bpf.layouts import SiteFlag
from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.sampler import libraries, marker_sites, throttling
from tausample.sampler.choosing import Chooser
from tausample.sampler.files import Files, MappedFile
from tausample.sampler.marker_sites import MarkerPattern
from tausample.sampler.probe_plan import Site, distinct_functions, make_plan
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import TimerTree
from tausample.symbolize.binary import Binary
from tausample.symbolize.markers import Argument
from tausample.symbolize.symbols import Symbol
from tausample.tables import Array

MAX_FUNCTIONS_IN_A_FILE = 5000
# Without uprobe_multi each takes a descriptor, and a tenth of a second or so to remove.
MAX_SINGLE_SITES = 512
_MOST_REFUSALS = 4


class _Planned(NamedTuple):
    offset: int
    site: Site
    owner: schema.Timer | schema.Event | None
    semaphore: int = 0
    argument: Argument | None = None


class Probes:
    def __init__(
        self,
        chooser: Chooser,
        markers: Sequence[MarkerPattern],
        kernel: uprobes.Uprobes,
        stacks: Stacks,
        tree: TimerTree,
        show_progress: Callable[[str, float], None],
    ) -> None:
        self._chooser, self._markers, self._kernel = chooser, markers, kernel
        self._stacks, self._tree, self._show_progress = stacks, tree, show_progress
        self._seconds_spent = 0.0
        self._ready: dict[MappedFile, Array] = {}  # of layouts.PROBE
        self._timed: set[tuple[MappedFile, int]] = set()
        self._library_timers: dict[str, schema.Timer] = {}
        self._matched_markers: set[MarkerPattern] = set()
        self.sites: dict[int, _Planned] = {}
        self.named_files: list[MappedFile] = []
        self.refusals: list[str] = []
        try:
            self.hit_costs = kernel.hit_costs()
        except OSError:  # the first real probe will say why
            self.hit_costs = HitCosts(0, 0)

    def open_named_files(self, files: Files) -> None:
        """A module given by its path is probed even before it is mapped."""
        for pattern in self._chooser.patterns:
            if not pattern.module_path:
                continue
            file = files.at_path(pattern.module_path)
            if file is None or file.binary is None:
                raise TausampleError(
                    f"--probe '{pattern.text}': {pattern.module_path} is no readable ELF file.",
                    "Give the path of an executable or library, or only a library's name.",
                )
            self.prepare(file)
            if not pattern.select(file.binary):
                raise pattern.no_match([file.binary], [file.binary])
            self.named_files.append(file)

    def expect(self, paths: Sequence[str], files: Files) -> None:
        """Preparing takes a while, and a program that cannot report in does not wait."""
        opened = filter(None, map(files.at_path, paths))
        self.named_files += [file for file in opened if len(self.prepare(file))]

    @property
    def times_libraries(self) -> bool:
        return bool(self._library_timers)

    @property
    def probed_files(self) -> list[MappedFile]:
        return [file for file, ready in self._ready.items() if len(ready)]

    def prepare(self, file: MappedFile) -> Array:
        """The probes that a process which maps this file should have."""
        if file not in self._ready:
            started = time.monotonic()
            self._ready[file] = self._store(file, self._plan(file))
            self._seconds_spent += time.monotonic() - started
            if len(self._ready[file]):
                self._show_progress(
                    f"preparing {len(self._tree.timers):,} timers", self._seconds_spent
                )
        return self._ready[file]

    def is_timed(self, file: MappedFile, address: int) -> bool:
        return bool(len(self.prepare(file))) and (file, address) in self._timed

    def _plan(self, file: MappedFile) -> list[_Planned]:
        if file.kind != "file" or file.binary is None:
            return []
        if runtime.is_ours(file.path):
            offset = throttling.settle_offset(file.binary)
            return [_Planned(offset, Site(0, SiteFlag.SETTLES), None)] if offset else []
        return self._plan_timers(file, file.binary) + self._plan_markers(file.binary)

    def _plan_timers(self, file: MappedFile, binary: Binary) -> list[_Planned]:
        functions = distinct_functions(self._chooser.functions(file))
        if len(functions) > MAX_FUNCTIONS_IN_A_FILE:
            self._refuse(file, f"{len(functions):,} functions match", MAX_FUNCTIONS_IN_A_FILE)
            return []

        def new_timer(name: str, group: str, symbol: Symbol) -> int:
            if symbol.address in libraries.functions_of(binary):
                return self._library_timer(name, group).id
            frame = self._stacks.frame_in(file, symbol.address)
            timer = self._tree.new_timer(name, group, frame, "uprobe")
            timer.shows_loops = self._chooser.shows_loops(file, symbol)
            return timer.id

        plan, timers = make_plan(binary, functions, new_timer), self._tree.timers
        self.refusals += [f"{refusal}." for refusal in plan.refusals]
        if functions and libraries.is_unknown_mpi(binary):
            self.refusals.append(libraries.UNKNOWN_MPI.format(file.path))
        self._timed |= {(file, address) for address in plan.functions}
        for timer, hits in plan.hits.items():
            timers[timer].cost = sum(self.hit_costs[is_stepped] for is_stepped in hits)
        return [_Planned(offset, site, timers[site.timer]) for offset, site in plan.sites.items()]

    def _library_timer(self, name: str, api: str) -> schema.Timer:
        """Fortran's entry and C's share it, so that BPF can tell that they are one call."""
        if name not in self._library_timers:
            self._library_timers[name] = self._tree.new_timer(name, api, 0, "uprobe")
        return self._library_timers[name]

    def _plan_markers(self, binary: Binary) -> list[_Planned]:
        planned = {}
        for pattern in self._markers:
            for marker in pattern.select(binary):
                self._matched_markers.add(pattern)
                name, argument = (
                    f"{marker.provider}:{marker.name}",
                    marker_sites.readable_argument(marker),
                )
                if marker.first_argument and not argument:
                    name += " (count only)"
                if (offset := binary.elf.offset_of(marker.address)) is not None:
                    semaphore = marker.semaphore and binary.elf.offset_of(marker.semaphore)
                    event = self._tree.event(name, has_context=True)
                    event.cost = self.hit_costs.emulated
                    site = marker_sites.site_for(argument)
                    planned[offset, name] = _Planned(offset, site, event, semaphore or 0, argument)
        return list(planned.values())

    def _store(self, file: MappedFile, planned: list[_Planned]) -> Array:
        limit = uprobes.MAX_SITES if self._kernel.has_multi else MAX_SINGLE_SITES
        sites = np.array([dataclasses.astuple(each.site) for each in planned], layouts.SITE)
        indices = self._kernel.add_sites(sites) if 0 < len(sites) <= limit else None
        if indices is None:
            if planned:
                self._refuse(file, f"its functions have {len(sites):,} entries and exits", limit)
            return np.zeros(0, layouts.PROBE)
        self.sites.update(zip(indices.tolist(), planned, strict=True))
        # The kernel allows one semaphore for an instruction, however many probes it has.
        semaphores = {each.offset: each.semaphore for each in planned if each.semaphore}
        offsets = [each.offset for each in planned]
        rows = [
            (at, semaphores.get(at, 0), site) for at, site in zip(offsets, indices, strict=True)
        ]
        return np.array(rows, layouts.PROBE)

    def _refuse(self, file: MappedFile, amount: str, limit: int) -> None:
        self.refusals.append(
            f"Nothing in {file.path} is timed: {amount}, past the limit of {limit:,}. "
            "Narrow the pattern, as in --probe 'MODULE:GLOB'."
        )

    def owners(self, sites: Sequence[int]) -> list[schema.Timer | schema.Event]:
        found = (self.sites[site].owner for site in sites)
        return list({id(owner): owner for owner in found if owner}.values())

    def retire(self, is_throttled: Callable[[schema.Timer | schema.Event], bool]) -> list[int]:
        """Ends the counting at these sites, and leaves them out of later links. Returns them."""
        sites = [
            site for site, each in self.sites.items() if each.owner and is_throttled(each.owner)
        ]
        for site in sites:
            # Calls that are under way can still end, until the probes themselves are gone.
            planned = self.sites[site].site
            planned.flags &= ~(SiteFlag.ENTERS | SiteFlag.MARKS)
            self._kernel.change_site(site, np.array([dataclasses.astuple(planned)], layouts.SITE))
        for file, probes in self._ready.items():
            self._ready[file] = probes[~np.isin(probes["site"], sites)]
        return sites

    def warnings(self) -> list[str]:
        rest = len(self.refusals) - _MOST_REFUSALS
        more = [f"{rest:,} more matches are not timed, for reasons like these."] * (rest > 0)
        return [*self.refusals[:_MOST_REFUSALS], *more, *map(str, self.unmatched())]

    def unmatched(self) -> list[TausampleError]:
        binaries = [
            file.binary for file in self._ready if file.binary and not runtime.is_ours(file.path)
        ]
        markers = [m.no_match(binaries) for m in self._markers if m not in self._matched_markers]
        return self._chooser.unmatched(binaries) + markers

    def insist_on_matches(self) -> None:
        if unmatched := self.unmatched():
            raise unmatched[0]
        if self.refusals and not self.owners(list(self.sites)):
            raise TausampleError(self.refusals[0])
