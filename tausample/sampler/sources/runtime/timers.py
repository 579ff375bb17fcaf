"""Names the timers that the runtime reports: functions by address, the rest by their text."""

import re

from tausample.catalog.notes import Note
from tausample.recording import schema
from tausample.recording.schema import Provider, TimerGroup
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.selection.libraries import Family
from tausample.sampler.selection.probe_plan import name_and_group
from tausample.sampler.settings.select_file import Candidate
from tausample.sampler.store.store import Store
from tausample.sampler.store.timer_tree import HIDDEN, OPENERS_CALLER, WORKER

# As runtime/openmp/openmp.c has them.
_OPENMP, _NOTE = "TAU_OPENMP", "TAUSAMPLE_NOTE"
_LEVELS = {"TAUSAMPLE_WORKER": WORKER, "TAUSAMPLE_OPENER": OPENERS_CALLER}
_IMPLICIT_TASK = "OpenMP_Implicit_Task"

# As PerfStubs and TAU's source instrumentor write it: `f [{a.c} {12}]`, `f [{a.c} {12,1}-{20,1}]`.
_POSITION = re.compile(r"(.+?) +\[\{(.*)\} \{(\d{1,9})(?:, ?\d+)?\}(?:-\{\d+, ?\d+\})?\]")
_TRIAL_GROUP, _CALL_GROUP = "TAUSAMPLE_TRIAL", "|TAUSAMPLE_CALL"
_WRAPPER_COST = 2  # as a multiple of the cost of a timer that is started by hand


def family_of(groups: str) -> Family | None:
    """Returns the library family that a timer with these groups shows to be timed, if any.

    A note counts as OpenMP's, because a note can say why OpenMP has no timers.
    """
    if groups in (_OPENMP, _NOTE):
        return Family.OPENMP
    return Family.MPI if groups in (f"MPI{_CALL_GROUP}", f"SHMEM{_CALL_GROUP}") else None


class RuntimeTimers:
    """The ids of the runtime's timers. One that is excluded has the id HIDDEN.

    `cost` is always the nanoseconds that measuring one call takes.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._tree, self._select_file = store, store.tree, store.options.select_file
        self._ids: dict[str | tuple[MappedFile, int], int] = {}

    def named(self, text: str, groups: str, cost: int) -> int:
        """Returns the id of a timer that has a name, and TAU's `groups` or one of the runtime's."""
        if text not in self._ids and groups != _TRIAL_GROUP:
            if groups.endswith(_CALL_GROUP):
                self._ids[text] = self._of_library(text, groups.removesuffix(_CALL_GROUP), cost)
            elif groups in (_OPENMP, _NOTE, *_LEVELS):
                self._ids.setdefault(text, self._of_openmp(text, groups, cost))
            else:
                self._ids[text] = self._of_program(text, groups, cost)
        return self._ids.get(text, HIDDEN)

    def function(self, space: AddressSpace, address: int, cost: int) -> int:
        """Returns the id of the compiler's timer for the function at a run-time address."""
        store, mapping = self._store, address_space.find(space.mappings, address)
        file = mapping.file if mapping else store.stacks.nowhere
        own = mapping.own_address(address) if mapping else 0
        if (file, own) not in self._ids:
            symbol = file.binary.symbols.starting_at(own) if file.binary else None
            name, group = name_and_group(symbol.name) if symbol else ("", TimerGroup.FUNCTION)
            candidate = store.chooser.candidate(file, symbol) if symbol else Candidate("")
            frame, timer = store.stacks.frame_in(file, own), None
            # A function that has a uprobe as well would appear inside itself.
            if not store.probing.is_timed(file, own):
                timer = self._new(candidate, name, group=TimerGroup(group), frame=frame, cost=cost)
            self._ids[file, own] = timer.id if timer else HIDDEN
        return self._ids[file, own]

    def _of_program(self, text: str, groups: str, cost: int) -> int:
        match = _POSITION.fullmatch(text.rstrip())
        timer = self._new(
            Candidate(text, match and match[2], is_by_hand=True),
            match[1] if match else text or "[no name]",
            group=TimerGroup.PHASE if "TAU_PHASE" in groups else TimerGroup.MANUAL,
            frame=0,
            cost=cost,
        )
        if timer is None:
            return HIDDEN
        timer.tau_groups = "|".join(re.findall(r"\w+", groups)) or None
        if match:
            timer.file, timer.line = match[2], int(match[3])
        return timer.id

    def _of_library(self, name: str, library: str, cost: int) -> int:
        if library in ("MPI", "SHMEM"):
            return self._of_wrapper(name, TimerGroup(library.lower()), None, cost)
        return self._of_wrapper(name, TimerGroup.LIBRARY, library, cost)

    def _of_openmp(self, text: str, group: str, cost: int) -> int:
        if _LEVELS.get(group) == WORKER:
            self._tree.workers_timer = self.named(_IMPLICIT_TASK, _OPENMP, cost)
        elif group == _NOTE:
            self._store.notes.add(Note(code=text))  # see catalog/libtausample.py
        elif group == _OPENMP:
            return self._of_wrapper(text, TimerGroup.OPENMP, group, cost)
        return _LEVELS.get(group, HIDDEN)

    def _of_wrapper(self, name: str, group: TimerGroup, tau_groups: str | None, cost: int) -> int:
        """Only exclude lists apply: a select file's include lists are about the program's code."""
        if self._select_file and self._select_file.excludes(Candidate(name)):
            return HIDDEN
        timer = self._tree.new_timer(name, group=group, provider=Provider.WRAPPER)
        timer.cost, timer.tau_groups = _WRAPPER_COST * cost, tau_groups
        return timer.id

    def _new(
        self, candidate: Candidate, name: str, *, group: TimerGroup, frame: int, cost: int
    ) -> schema.Timer | None:
        """Returns a new timer of the program's own; None if the select file does not admit it."""
        chosen = self._select_file
        if chosen and not chosen.admits(candidate):
            return None
        provider = Provider.COMPILER if frame else Provider.API
        timer = self._tree.new_timer(name, group=group, provider=provider, frame=frame)
        timer.cost, timer.shows_loops = cost, bool(chosen and chosen.shows_loops(candidate))
        return timer
