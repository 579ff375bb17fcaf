"""Names the timers that the runtime reports: functions by address, the rest by their text."""

import re

from tausample.recording import schema
from tausample.sampler import address_space
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.choosing import Chooser
from tausample.sampler.files import MappedFile
from tausample.sampler.probe_plan import name_and_group
from tausample.sampler.probes import Probes
from tausample.sampler.select_file import Candidate
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import HIDDEN, OPENERS_CALLER, WORKER, TimerTree

# As runtime/openmp.c has them.
_OPENMP, _NOTE = "TAU_OPENMP", "TAUSAMPLE_NOTE"
_LEVELS = {"TAUSAMPLE_WORKER": WORKER, "TAUSAMPLE_OPENER": OPENERS_CALLER}
_IMPLICIT_TASK = "OpenMP_Implicit_Task"

# As PerfStubs and TAU's source instrumentor write it: `f [{a.c} {12}]`, `f [{a.c} {12,1}-{20,1}]`.
_POSITION = re.compile(r"(.+?) +\[\{(.*)\} \{(\d{1,9})(?:, ?\d+)?\}(?:-\{\d+, ?\d+\})?\]")
_TRIAL_GROUP, _CALL_GROUP = "TAUSAMPLE_TRIAL", "|TAUSAMPLE_CALL"
_WRAPPER_COST = 2  # in timers started by hand


class RuntimeTimers:
    def __init__(
        self, tree: TimerTree, stacks: Stacks, chooser: Chooser, probes: Probes | None
    ) -> None:
        self._tree, self._stacks, self._chooser, self._probes = tree, stacks, chooser, probes
        self._ids: dict[str | tuple[MappedFile, int], int] = {}

    def _wrapped(self, name: str, group: str, tau_groups: str | None, cost: int) -> int:
        """A select file's include lists are about the program's own routines."""
        chosen = self._chooser.select_file
        if chosen and chosen.excludes(Candidate(name)):
            return HIDDEN
        timer = self._tree.new_timer(name, group, 0, "wrapper")
        timer.cost, timer.tau_groups = _WRAPPER_COST * cost, tau_groups
        return timer.id

    def _of_library(self, name: str, library: str, cost: int) -> int:
        if library in ("MPI", "SHMEM"):
            return self._wrapped(name, library.lower(), None, cost)
        return self._wrapped(name, "library", library, cost)

    def named(self, text: str, groups: str, cost: int) -> int:
        if groups.endswith(_CALL_GROUP) and text not in self._ids:
            self._ids[text] = self._of_library(text, groups.removesuffix(_CALL_GROUP), cost)
        if groups != _TRIAL_GROUP and text not in self._ids:
            if groups in (_OPENMP, _NOTE, *_LEVELS):
                return self._ids.setdefault(text, self._of_openmp(text, groups, cost))
            match = _POSITION.fullmatch(text.rstrip())
            timer = self._new(
                Candidate(text, match and match[2], is_by_hand=True),
                *(
                    match[1] if match else text or "[no name]",
                    "phase" if "TAU_PHASE" in groups else "manual",
                ),
                *(0, cost),
            )
            self._ids[text] = timer.id if timer else HIDDEN
            if timer:
                timer.tau_groups = "|".join(re.findall(r"\w+", groups)) or None
            if timer and match:
                timer.file, timer.line = match[2], int(match[3])
        return self._ids.get(text, HIDDEN)

    def _of_openmp(self, text: str, group: str, cost: int) -> int:
        if _LEVELS.get(group) == WORKER:
            self._tree.workers_timer = self.named(_IMPLICIT_TASK, _OPENMP, cost)
        elif group == _NOTE:
            self._tree.notes.append(text)
        elif group == _OPENMP:
            return self._wrapped(text, "openmp", group, cost)
        return _LEVELS.get(group, HIDDEN)

    def function(self, space: AddressSpace, address: int, cost: int) -> int:
        mapping = address_space.find(space.mappings, address)
        file, own = (
            (mapping.file, mapping.own_address(address)) if mapping else (self._stacks.nowhere, 0)
        )
        if (file, own) not in self._ids:
            symbol = file.binary.symbols.starting_at(own) if file.binary else None
            name, group = name_and_group(symbol.name) if symbol else ("", "function")
            candidate = self._chooser.candidate(file, symbol) if symbol else Candidate("")
            # A function that has a uprobe as well would appear inside itself.
            is_probed = self._probes and self._probes.is_timed(file, own)
            frame = self._stacks.frame_in(file, own)
            timer = None if is_probed else self._new(candidate, name, group, frame, cost)
            self._ids[file, own] = timer.id if timer else HIDDEN
        return self._ids[file, own]

    def _new(
        self, candidate: Candidate, name: str, group: str, frame: int, cost: int
    ) -> schema.Timer | None:
        chosen = self._chooser.select_file
        if chosen and not chosen.admits(candidate):
            return None
        timer = self._tree.new_timer(name, group, frame, "compiler" if frame else "api")
        timer.cost, timer.shows_loops = cost, bool(chosen and chosen.shows_loops(candidate))
        return timer
