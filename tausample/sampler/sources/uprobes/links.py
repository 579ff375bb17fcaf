"""Keeps every process's uprobes in step with the files that it maps."""

import contextlib
import errno
import fcntl
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tausample.backend.uprobes import Uprobes
from tausample.catalog import uprobes as notes
from tausample.catalog.notes import Note
from tausample.recording import schema
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection import copied_code, libraries
from tausample.sampler.selection.libraries import Family, Library
from tausample.sampler.selection.reach import CHOSEN_CAUSES, Cause, Program
from tausample.sampler.sources.uprobes.breakpoints import Breakpoints
from tausample.sampler.sources.uprobes.probes import MAX_SINGLE_SITES, Probes, ProbeSet
from tausample.sampler.store.store import Store
from tausample.sampler.system import descriptors, procfs


@dataclass
class _Link:
    tid: int  # the thread through which the kernel finds the process's memory
    is_mapped: bool
    refusal: Note | None = None  # why fallback uprobes could not be attached


def _needs_fallback(program: Program, library: Library) -> bool:
    """Returns whether uprobes should time a library in place of the runtime.

    OpenMP gets none under `record` or --no-preload: those are the ways to sample it at no cost for
    each region.
    """
    cause = program.cause_for(library)
    return cause is not None and not (cause in CHOSEN_CAUSES and library.family == Family.OPENMP)


def _is_mapped_by_now(process: Process, file: MappedFile) -> bool:
    """Asks /proc whether a file is mapped, since the backend reports mappings a little late.

    A process that has ended may have had it, and so counts as having it.
    """
    maps = procfs.read(f"/proc/{process.record.pid}/maps")
    return not maps or os.fsencode(os.path.basename(file.path)) in maps


class Links:
    """The probe sets that are attached to each process. A link is one set in one process."""

    def __init__(self, store: Store, probes: Probes, kernel: Uprobes) -> None:
        self._probes, self._kernel, self._reach = probes, kernel, store.reach
        self._writer, self._note, self._origin = store.writer, store.notes.add, store.origin
        self.breakpoints = Breakpoints(probes, store.reach)
        self._links: dict[Process, dict[ProbeSet, _Link]] = defaultdict(dict)
        self._leased: set[MappedFile] = set()

    @property
    def files(self) -> set[MappedFile]:
        """The files that have probes, or may get some."""
        linked = (each.file for links in self._links.values() for each in links)
        expected = (library.file for library in self._probes.expected)
        probes = self._probes
        return {*linked, *expected, *self._leased, *probes.named_files, *probes.probed_files}

    def _fallback_libraries(self, program: Program) -> Iterator[Library]:
        """Yields the libraries that should have fallback uprobes in a program."""
        for library in dict.fromkeys([*self._probes.expected, *program.libraries]):
            if program.is_wrapped and not library.is_linked_in:
                continue
            # Probes survive an exec, so an expected library has them until it is known not to.
            is_undecided = library not in program.libraries or not program.has_runtime
            is_expected = is_undecided and library in self._probes.expected
            if is_expected or _needs_fallback(program, library):
                yield library

    def lacks_fallback(self, process: Process) -> bool:
        """Returns whether a process has started a program whose calls go untimed until `attach`."""
        program, links = self._reach.of(process), self._links.get(process, {})
        if program.copier or program.forked_from or process.is_held or not process.live_threads:
            return False
        for library in program.libraries:
            key = library.file, library.family
            is_launched = program.cause != Cause.ATTACHED
            if is_launched and _needs_fallback(program, library):
                if library.file.was_overwritten:
                    continue
                if not self._probes.is_prepared(*key):
                    return True
                if len((fallback := self._probes.prepare(*key)).probes) and fallback not in links:
                    return True
        return False

    def attach(self, process: Process, also: Iterable[MappedFile] = ()) -> None:
        """Attaches the probes of the files that a process maps, and of `also`.

        Calls that it has made already are missed. Fallback uprobes that it does not need after all
        are detached.
        """
        program, probes = self._reach.of(process), self._probes
        if not (probes.are_wanted or program.libraries or process in self._links):
            return
        if program.copier:  # the links that it has had since before its exec
            self._unlink((process, each) for each in self._links[process])
        mapped = dict.fromkeys(mapping.file for mapping in process.space.mappings)
        files = [*probes.named_files, *also, *mapped] if probes.are_wanted else []
        wanted = [probes.prepare(file) for file in dict.fromkeys(files)]
        wanted += [
            probes.prepare(each.file, each.family) for each in self._fallback_libraries(program)
        ]
        if program.copier:
            self._refuse(process, program.copier, [e for e in wanted if e.file in mapped])
            return
        links = self._links[process]
        self._withdraw(process, [e for e in links if e.family and e not in wanted])
        for each in wanted:
            link, is_mapped = links.get(each), each.file in mapped
            if link and not link.is_mapped and is_mapped:
                link.is_mapped = True
                # With its thread gone, a link puts no breakpoints into a new mapping.
                if process.live_threads and link.tid not in process.live_threads.values():
                    self._unlink([(process, each)])
            if len(each.probes) and each not in links and (process.live_threads or is_mapped):
                self._link(process, each, is_mapped)
            if is_mapped:
                self._account(process, each)

    def _account(self, process: Process, probes: ProbeSet) -> None:
        """Records what a mapped probe set times in a program, and why it misses the rest."""
        program = self._reach.of(process)
        if len(probes.probes):
            self.breakpoints.add(process, probes)
        program.has_asked_probes |= self._probes.names_calls_in(probes.file)
        if family := probes.family:
            link = self._links[process].get(probes)
            if refusal := probes.refusal or (link and link.refusal):
                program.refusals[family] = refusal
            if family not in program.refusals:
                program.probed.add(family)

    def _refuse(self, process: Process, copier: str, wanted: list[ProbeSet]) -> None:
        for each in wanted:
            if each.family:
                self._reach.of(process).refusals[each.family] = copied_code.refusal(copier)
            elif self._probes.owners(each.probes["site"].tolist()):
                self._note(copied_code.refusal(copier))

    def _withdraw(self, process: Process, unwanted: list[ProbeSet]) -> None:
        """Detaches fallback uprobes. If the runtime times their calls, none has been missed."""
        if not unwanted:
            return
        self._unlink((process, each) for each in unwanted)
        program, record = self._reach.of(process), process.record
        program.probed -= {each.family for each in unwanted}
        if program.has_runtime and record.probed_since:
            sites = [site for each in unwanted for site in each.probes["site"].tolist()]
            timers = (each for each in self._probes.owners(sites) if isinstance(each, schema.Timer))
            gone = {timer.id for timer in timers if libraries.family_of(timer)}
            record.probed_since = [each for each in record.probed_since if each[0] not in gone]
            self._writer.define(record)

    def _link(self, process: Process, probes: ProbeSet, is_mapped: bool) -> None:
        pid, tids = process.record.pid, process.live_threads.values()
        tid = pid if pid in tids else min(tids, default=pid)
        file, ready = probes.file, probes.probes
        if file.fd is None or file.was_overwritten:
            return
        if copied_code.copier_of(procfs.executable(tid)):  # by an exec that is not reported yet
            return
        if not is_mapped and file not in self._leased:
            self._lease(file, file.fd)
        self._links[process][probes] = _Link(tid, is_mapped)
        try:
            if tid != pid and len(ready) > MAX_SINGLE_SITES:
                self._note(notes.MAIN_THREAD_GONE(path=file.path, pid=pid))
            elif tids:
                if descriptors.are_scarce():
                    self._kernel.wait_until_detached()
                    descriptors.insist_on_one()
                for owner in self._probes.owners(self._kernel.attach(pid, tid, probes.fd, ready)):
                    self._note(notes.INSTRUCTION_REFUSED(name=owner.name))
        except OSError as error:
            if error.errno != errno.ESRCH:  # it has exited
                self._note_failure(process, probes, error)
                return
        if not process.is_held and (is_mapped or _is_mapped_by_now(process, file)):
            now = time.monotonic_ns() - self._origin
            owners = self._probes.owners(ready["site"].tolist())
            timers = {o.label: o.id for o in owners if isinstance(o, schema.Timer)}
            process.record.probed_since += [(timer, now) for timer in timers.values()]
            self._writer.define(process.record)

    def _note_failure(self, process: Process, probes: ProbeSet, error: OSError) -> None:
        values = {
            "path": probes.file.path,
            "error": error.strerror,
            "needs_root": isinstance(error, PermissionError),
        }
        if probes.family:
            self._links[process][probes].refusal = notes.FALLBACK_NOT_ATTACHED(**values)
        else:
            self._note(notes.CANNOT_ATTACH(rank=process.record.rank, **values))

    def _lease(self, file: MappedFile, fd: int) -> None:
        """Takes a lease on a file: whoever opens it for writing then waits, and we get SIGIO."""
        with contextlib.suppress(OSError):  # not every file system has leases
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            self._leased.add(file)

    def _end_lease(self, file: MappedFile) -> None:
        self._leased.remove(file)
        with contextlib.suppress(OSError):
            fcntl.fcntl(file.fd or -1, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    def _unlink(self, pairs: Iterable[tuple[Process, ProbeSet]], wait: bool = True) -> None:
        pairs = list(pairs)
        for process, probes in pairs:
            del self._links[process][probes]
            self._kernel.detach(process.record.pid, probes.fd)
        if wait and pairs:
            self._kernel.wait_until_detached()

    def detach_from_changing_files(self) -> None:
        """Detaches from the files that have been overwritten, or are about to be.

        A probe belongs to an inode, and would break some instruction of the new contents.
        """
        if not (self._leased or any(self._links.values())):
            return
        for file in {each.file for links in self._links.values() for each in links} | self._leased:
            fd = file.fd or -1
            is_wanted = file in self._leased and fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK
            if not (is_wanted or file.was_overwritten):
                continue
            linked = ((process, each) for process, links in self._links.items() for each in links)
            self._unlink((process, each) for process, each in linked if each.file is file)
            self._probes.forget(file)
            if file in self._leased:
                self._kernel.wait_until_detached()  # also those of processes that have ended
                self._end_lease(file)

    def remove_points(self, numbers: list[int]) -> None:
        """Takes probe points out of every link."""
        for process, links in list(self._links.items()):
            for probes in list(links):
                try:
                    self._kernel.remove_sites(process.record.pid, probes.fd, numbers)
                except OSError:  # its main thread has exited
                    self._unlink([(process, probes)])
                    self.attach(process)

    def renew_orphans(self) -> None:
        """Attaches anew the single uprobes that went silent because their thread has exited."""
        for process, links in list(self._links.items()):
            orphans = [
                (process, probes)
                for probes, link in links.items()
                if link.tid not in process.live_threads.values()
                and not (self._kernel.has_multi and link.tid == process.record.pid)
            ]
            if orphans:
                self._unlink(orphans)
                self.attach(process)

    def has_debugger(self) -> bool:
        """Returns whether a debugger is attached to any process that has probes."""
        probed = (process.record.pid for process, links in self._links.items() if links)
        statuses = (procfs.read(f"/proc/{pid}/status") for pid in probed)
        return any(re.search(rb"\nTracerPid:\t[1-9]", status) for status in statuses)

    def attach_to_waiting(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        """Attaches during a start-up handshake. If the process still waits, it missed no call."""
        self.attach(process)
        if process.record.probed_since and is_still_waiting():
            process.record.probed_since = []
            self._writer.define(process.record)

    def detach(self, process: Process) -> None:
        self._unlink(((process, each) for each in self._links[process]), wait=False)
        del self._links[process]

    def detach_all(self) -> None:
        for process in list(self._links):
            self.detach(process)
        for file in list(self._leased):
            self._end_lease(file)
