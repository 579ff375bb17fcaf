"""Checks what each process ran in against what was timed, and records why the two differ."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tausample.catalog.coverage import UNTIMED, Outcome
from tausample.catalog.notes import Note
from tausample.catalog.uprobes import FALLBACK_CAME_LATE, FALLBACK_NEEDS_PRIVILEGE
from tausample.recording import schema
from tausample.sampler.processes import address_space
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection import code_loading, libraries
from tausample.sampler.selection.libraries import Family
from tausample.sampler.selection.reach import CHOSEN_CAUSES, Cause, Program
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store
from tausample.symbolize.unwind.native import GUESSED


@dataclass(eq=False)
class _Evidence:
    """What shows that a program has used a library."""

    sampled: set[Family] = field(default_factory=set)  # some stack passes through an entry of it
    presumed: dict[Family, bool] = field(default_factory=dict)  # it is made and started to use it
    frames_seen: tuple[int, int] = (0, 0)  # an address space's version, and a count of its frames
    findings: list[Note] = field(default_factory=list)  # as they are in the recording

    def shows(self, family: Family) -> bool:
        return family in self.sampled or self.presumed.get(family, False)


class CoverageSource(Source):
    """The source of the notes on MPI, OpenSHMEM and OpenMP that a process used and no timer saw."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._reach = store.reach
        self._evidence: WeakKeyDictionary[Program, _Evidence] = WeakKeyDictionary()
        self._left: list[tuple[Process, Program]] = []  # programs that have ended

    def _look(self, process: Process) -> None:
        """Gathers evidence, while the process's addresses still mean what they did."""
        program = self._reach.of(process)
        if not (untimed := [e for e in program.libraries if e.family not in program.timed]):
            return
        evidence, space = self._evidence.setdefault(program, _Evidence()), process.space
        version, count = evidence.frames_seen
        for walked in itertools.islice(
            space.frames, count if version == space.version else 0, None
        ):
            address = walked & ~GUESSED
            mapping = address_space.find(space.mappings, address)
            for library in untimed:
                is_inside = mapping and mapping.file is library.file
                if mapping and is_inside and library.is_entry(mapping.own_address(address)):
                    evidence.sampled.add(library.family)
        evidence.frames_seen = space.version, len(space.frames)
        for library in untimed:
            # A --probe that is left to the wrappers must not come to nothing in silence.
            is_asked_for = program.has_asked_probes and library.family == Family.MPI
            is_in_doubt = program.cause_for(library) or is_asked_for
            if is_in_doubt and library.family not in evidence.presumed:
                evidence.presumed[library.family] = _is_made_for(process, program, library.family)

    def before_remap(self, process: Process) -> None:
        self._look(process)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        """The verdict waits for the next flush, by which the parent's timers have been read too."""
        program = self._reach.update(process)
        if program.libraries:
            self._look(process)
            self._left.append((process, program))

    def flush(self, is_last: bool) -> None:
        """Judges every program. One that turns out to need fallback uprobes counts as changed."""
        for process in self.store.processes.by_pid.values():
            program = self._reach.of(process)
            if not program.libraries:
                continue
            before = program.cause
            if not program.is_wrapped:
                self._reach.update(process, looks_again=True)
            self._look(process)
            if not (program.cause or program.is_wrapped) and self._bypasses_wrappers(program):
                program.cause = Cause.BYPASSED
            if program.cause != before:
                self.store.processes.changed.add(process)
            self._judge(process, program)
        while self._reach.have_given_up:  # one that has ended may have been judged without that
            if not (process := self._reach.have_given_up.pop()).live_threads:
                self.before_unmap(process, None)
        while self._left:
            self._judge(*self._left.pop())

    def _bypasses_wrappers(self, program: Program) -> bool:
        """Returns whether MPI was sampled but not timed. For OpenMP, users may choose that."""
        sampled = self._evidence.get(program, _Evidence()).sampled
        return not program.forked_from and Family.MPI in sampled - program.timed

    def _judge(self, process: Process, program: Program) -> None:
        """Replaces a program's notes in its process's record, if they have changed."""
        evidence, record = self._evidence.setdefault(program, _Evidence()), process.record
        if evidence.shows(Family.MPI) and not program.forked_from:  # with no timer to say so
            self.store.processes.note_mpi_start(process)
        findings = [] if process.has_left else list(self._findings(record, program))
        if findings != evidence.findings:
            of_earlier_programs = [each for each in record.untimed if each not in evidence.findings]
            record.untimed, evidence.findings = of_earlier_programs + findings, findings
            self.store.writer.define(record)

    def _findings(self, record: schema.Process, program: Program) -> Iterator[Note]:
        for family in Family:
            own = [each for each in program.libraries if each.family == family]
            if not own or _is_like_its_parent(program, family):
                continue
            cause = next(filter(None, map(program.cause_for, own)), None)
            is_late = family in program.probed and any(
                libraries.family_of(self.store.tree.timers[timer]) == family
                for timer, _ in record.probed_since
            )
            if family in program.timed:
                outcome = _shortfall(program, family, cause, is_late)
            elif family in program.probed and (not is_late or cause in CHOSEN_CAUSES):
                continue  # it made no call, or the warning on late probes says enough
            else:
                outcome = Outcome.UNTIMED if self._evidence[program].shows(family) else None
            if not outcome:
                continue
            fallback = None
            if not (is_late and family in program.timed):
                fallback = self._why_no_fallback(program, family, cause)
            yield UNTIMED(
                subject=libraries.subject_of(own),
                outcome=outcome,
                cause=cause or Cause.BYPASSED,
                fallback=dataclasses.asdict(fallback) if fallback else None,
            )

    def _why_no_fallback(
        self, program: Program, family: Family, cause: Cause | None
    ) -> Note | None:
        """Returns why uprobes did not time a library for the runtime, if they should have."""
        if family == Family.OPENMP and cause in (None, *CHOSEN_CAUSES):
            return None
        if not self.store.backend.bpf:
            return FALLBACK_NEEDS_PRIVILEGE()
        return FALLBACK_CAME_LATE() if family in program.probed else program.refusals.get(family)


def _shortfall(
    program: Program, family: Family, cause: Cause | None, is_late: bool
) -> Outcome | None:
    """Returns what is missing although some calls were timed."""
    if cause in CHOSEN_CAUSES or (program.is_wrapped and not cause):
        return None
    if is_late:
        return Outcome.PROBED_LATE
    if family == Family.MPI and program.has_asked_probes and family not in program.probed:
        return Outcome.ONLY_NAMED_CALLS
    return None


def _is_like_its_parent(program: Program, family: Family) -> bool:
    """Returns whether a program was forked, with nothing changed, from one that timed the family.

    A child that is forked inside a call has that call on its stack, and no timer for it.
    """
    parent = program.forked_from
    while parent and parent.cause == program.cause:
        if family in parent.timed:
            return True
        parent = parent.forked_from
    return False


def _is_made_for(process: Process, program: Program, family: Family) -> bool:
    """Returns whether a program is built and started to use a library.

    That is the evidence for a process that is too short, or too seldom there, to be sampled in it.
    """
    if program.forked_from:
        return False
    if family == Family.MPI and process.record.rank is not None:
        return True
    binary = program.executable and program.executable.binary
    return bool(binary and code_loading.mentions(binary, libraries.STARTERS[family]))
