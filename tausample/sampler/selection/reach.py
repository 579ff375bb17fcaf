"""Follows, for each process, whether the in-process runtime reaches its MPI, OpenSHMEM and OpenMP.

It does if libtausample.so is loaded at the start, the environment names the collector, the process
is in the collector's network namespace, and it has no more seccomp filters than the collector.
Those are predictions. The proof is the process's request for an arena, before its first timer.
"""

import contextlib
import dataclasses
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tausample import runtime
from tausample.catalog.notes import Note
from tausample.catalog.selection import Cause as Cause
from tausample.runtime.reader.arena import LEAST_ADDRESS_SPACE
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection import copied_code, libraries
from tausample.sampler.selection.libraries import Family, Library
from tausample.sampler.system import procfs

_C_LIBRARY = re.compile(r"libc(\.so|-\d)")


# The user has chosen to do without the runtime.
CHOSEN_CAUSES = (Cause.ATTACHED, Cause.NO_PRELOAD)
_CAUSES_AT_RUN_TIME = (Cause.NETWORK, Cause.SECCOMP, Cause.ADDRESS_SPACE, Cause.BYPASSED)


class _Variables(NamedTuple):
    """What the environment held at the exec."""

    names_collector: bool
    preloads_runtime: bool


@dataclass(eq=False)
class Program:
    """What is known of a process from one exec to the next."""

    forked_from: "Program | None" = None
    variables: _Variables | None = None
    executable: MappedFile | None = None
    unread: list[MappedFile] = field(default_factory=list)  # mapped, and not yet looked into
    has_changed: bool = True  # since the last update
    libraries: list[Library] = field(default_factory=list)
    copier: str | None = None  # the tool that runs a copy of its code
    has_c_library: bool = False  # the loader maps that after all that is preloaded
    has_runtime: bool = False  # from its start
    has_arena: bool = False
    cause: Cause | None = None  # None while the runtime is taken to reach it
    timed: set[Family] = field(default_factory=set)  # by the runtime or by uprobes
    probed: set[Family] = field(default_factory=set)  # it has had uprobes on all of these
    refusals: dict[Family, Note] = field(default_factory=dict)  # why it got none
    has_asked_probes: bool = False  # --probe names some of its MPI or OpenSHMEM functions

    @property
    def is_wrapped(self) -> bool:
        """Whether the runtime has shown that it times the shared libraries."""
        return self.has_runtime and self.has_arena

    def cause_for(self, library: Library) -> Cause | None:
        """Returns why the runtime does not reach a library; None if it does."""
        if library.is_linked_in and self.cause not in CHOSEN_CAUSES:
            return Cause.LINKED_IN
        return self.cause


def _network_namespace(pid: int | str) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
    return None


class Reach:
    """The state of each process's present program, which follows its forks, execs and mappings."""

    def __init__(self, is_launched: bool, preloads: bool, reads_all_files: bool) -> None:
        """`reads_all_files` is for a run that reads every mapped file's symbols in any case."""
        self._reads_all_files = reads_all_files
        self._is_launched, self._preloads = is_launched, is_launched and preloads
        self._programs: WeakKeyDictionary[Process, Program] = WeakKeyDictionary()
        self._libraries: WeakKeyDictionary[MappedFile, list[tuple[Family, bool]]] = (
            WeakKeyDictionary()
        )
        self.have_given_up: list[Process] = []  # the coverage source empties this
        self._own_filters = runtime.seccomp_filters("self")
        self._own_network = _network_namespace("self")

    def of(self, process: Process) -> Program:
        if process not in self._programs:
            self._programs[process] = Program()
        return self._programs[process]

    def fork(self, parent: Process, child: Process) -> None:
        """Gives a child its parent's mappings and environment, but no arena and no probes."""
        program = self.of(parent)
        self._programs[child] = dataclasses.replace(
            program,
            forked_from=program,
            unread=list(program.unread),
            has_changed=True,
            libraries=list(program.libraries),
            has_arena=False,
            timed=set(),
            probed=set(),
            refusals={},
            has_asked_probes=False,
        )

    def exec(self, process: Process) -> None:
        """Starts a new program.

        It stays under its copier, because valgrind's launcher execs its tool with no moment for
        probes between.
        """
        self._programs[process] = Program(copier=self.of(process).copier)

    def learn_environment(self, process: Process, environment: bytes) -> None:
        """Takes in the environment that a program had at its exec."""
        preloaded = (b"\0" + environment).partition(b"\0LD_PRELOAD=")[2].partition(b"\0")[0]
        program = self.of(process)
        program.has_changed = True
        program.variables = _Variables(
            names_collector=runtime.Address.among(environment) is not None,
            preloads_runtime=any(map(runtime.is_ours, re.split("[ :]", os.fsdecode(preloaded)))),
        )

    def learn_mapping(self, process: Process, file: MappedFile) -> None:
        """Takes in a mapped file. Call it in the order of loading.

        A runtime that is opened after the C library, and was not preloaded, has missed the first
        calls.
        """
        program = self.of(process)
        program.has_changed = True
        if file.path == process.record.executable:
            program.executable = file
        if file.kind == "file" and file not in program.unread:
            program.unread.append(file)
        if runtime.is_ours(file.path):
            is_preloaded = bool(program.variables and program.variables.preloads_runtime)
            program.has_runtime |= is_preloaded or not program.has_c_library
        elif _C_LIBRARY.match(os.path.basename(file.path)):
            program.has_c_library = True

    def learn_of_arena(self, process: Process) -> None:
        """Takes in a process's request for an arena, which proves that the runtime reaches it."""
        self.of(process).has_arena = True
        self.update(process, looks_again=True)

    def learn_of_giving_up(self, process: Process) -> None:
        """Takes in that a process's request for an arena had no answer in time."""
        self.of(process).cause = Cause.COLLECTOR_LATE
        self.have_given_up.append(process)

    def update(self, process: Process, looks_again: bool = False) -> Program:
        """Returns a process's program, with its libraries and its `cause` brought up to date.

        Pass `looks_again` now and then, since a process can enter a sandbox with no event to show
        it.
        """
        program, executable = self.of(process), process.record.executable
        is_due = program.has_changed or looks_again
        if process.is_held or process.has_left or not (executable and is_due):
            return program
        program.has_changed, program.copier = False, copied_code.copier_of(executable)
        cause = self._cause_in_loading(program)
        unread, program.unread = program.unread, []
        for file in unread:
            # A job maps hundreds of files, so while all is well only the likely ones are read.
            is_likely = file is program.executable or libraries.may_be_one(file.path)
            if is_likely or cause or program.copier or self._reads_all_files:
                found = self._libraries_in(file)
                program.libraries += [each for each in found if each not in program.libraries]
            elif not program.has_c_library:  # the cause may not be known yet
                program.unread.append(file)
        if program.is_wrapped:
            program.cause = None
        elif program.cause == Cause.COLLECTOR_LATE:
            pass  # that is a proof, and the others are predictions
        elif cause or not program.libraries:
            program.cause = cause
        else:
            # A process that has ended cannot be asked again.
            stands = program.cause in _CAUSES_AT_RUN_TIME
            program.cause = self._confinement(process) or (program.cause if stands else None)
        return program

    def _libraries_in(self, file: MappedFile) -> list[Library]:
        if file not in self._libraries:  # a value that held the file would keep it alive
            self._libraries[file] = [found[1:] for found in libraries.in_file(file)]
        return [Library(file, *rest) for rest in self._libraries[file]]

    def _cause_in_loading(self, program: Program) -> Cause | None:
        """Returns why the runtime is missing from a program, or cannot find its collector."""
        variables = program.variables
        if not self._is_launched:
            return Cause.ATTACHED
        if not (self._preloads or program.has_runtime):
            return Cause.NO_PRELOAD
        if variables and not variables.names_collector:
            return Cause.CLEARED
        if program.has_runtime:
            return None
        if variables and not variables.preloads_runtime:
            return Cause.REPLACED
        return Cause.NOT_LOADED if program.has_c_library else None

    def _confinement(self, process: Process) -> Cause | None:
        """Returns the limit or sandbox that keeps a process's runtime from working, or None."""
        tid = min(process.live_threads.values(), default=None)
        if tid is None:
            return None
        if self._own_network and _network_namespace(tid) not in (None, self._own_network):
            return Cause.NETWORK
        if procfs.address_space_limit(tid) < LEAST_ADDRESS_SPACE:
            return Cause.ADDRESS_SPACE
        return Cause.SECCOMP if runtime.seccomp_filters(tid) > self._own_filters else None
