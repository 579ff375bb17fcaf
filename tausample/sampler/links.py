"""Keeps every process's uprobes in step with the files that it maps."""

import contextlib
import errno
import fcntl
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tausample.bpf.uprobes import Uprobes
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler import descriptors, procfs
from tausample.sampler.files import MappedFile
from tausample.sampler.probes import MAX_SINGLE_SITES, Probes
from tausample.sampler.processes import Process
from tausample.tables import Array


@dataclass
class _Link:
    tid: int  # the thread through which the kernel finds the process's memory
    is_mapped: bool


def _is_mapped_by_now(process: Process, file: MappedFile) -> bool:
    """The collector hears of a mapping a little later. A process that has ended may have had it."""
    maps = procfs.read(f"/proc/{process.record.pid}/maps")
    return not maps or os.fsencode(os.path.basename(file.path)) in maps


class Links:
    def __init__(
        self,
        probes: Probes,
        kernel: Uprobes,
        writer: Writer,
        note: Callable[[str], None],
        origin: int,
    ) -> None:
        self.probes = probes
        self._kernel, self._writer, self._note, self._origin = kernel, writer, note, origin
        self._links: dict[Process, dict[MappedFile, _Link]] = defaultdict(dict)
        self._leased: set[MappedFile] = set()

    @property
    def files(self) -> set[MappedFile]:
        """Those that have probes, or may get some."""
        linked = (file for links in self._links.values() for file in links)
        return {*linked, *self._leased, *self.probes.named_files, *self.probes.probed_files}

    def cover(self, process: Process, also: Iterable[MappedFile] = ()) -> None:
        """Probes what the process maps. Calls that it has made already are missed."""
        mapped = dict.fromkeys(mapping.file for mapping in process.space.mappings)
        links = self._links[process]
        for file in dict.fromkeys([*self.probes.named_files, *also, *mapped]):
            if not len(ready := self.probes.prepare(file)):
                continue
            link = links.get(file)
            if link and not link.is_mapped and file in mapped:
                link.is_mapped = True
                # With its thread gone, a link puts no breakpoints into a new mapping.
                if process.live_threads and link.tid not in process.live_threads.values():
                    self._unlink([(process, file)])
            if file not in links and (process.live_threads or file in mapped):
                self._link(process, file, ready, file in mapped)

    def _link(self, process: Process, file: MappedFile, ready: Array, is_mapped: bool) -> None:
        pid, tids = process.record.pid, process.live_threads.values()
        tid = pid if pid in tids else min(tids, default=pid)
        if file.fd is None or file.was_overwritten:
            return
        if not is_mapped and file not in self._leased:
            self._lease(file, file.fd)
        self._links[process][file] = _Link(tid, is_mapped)
        try:
            if tid != pid and len(ready) > MAX_SINGLE_SITES:
                self._note(f"{file.path} is not timed in {pid}, whose main thread has exited.")
            elif tids:
                if descriptors.are_scarce():
                    self._kernel.wait_until_detached()
                    descriptors.insist_on_one()
                for owner in self.probes.owners(self._kernel.attach(pid, tid, file.fd, ready)):
                    self._note(f"An instruction of {owner.name} cannot be probed: it is not exact.")
        except OSError as error:
            if error.errno != errno.ESRCH:  # it has exited
                cure = " Uprobes need root." if isinstance(error, PermissionError) else ""
                rank = process.record.rank
                where = "" if rank is None else f" in rank {rank}"
                self._note(f"Cannot probe {file.path}{where}: {error.strerror}.{cure}")
        if not process.is_held and (is_mapped or _is_mapped_by_now(process, file)):
            now = time.monotonic_ns() - self._origin
            owners = self.probes.owners(ready["site"].tolist())
            timers = {o.label: o.id for o in owners if isinstance(o, schema.Timer)}
            process.record.probed_since += [(timer, now) for timer in timers.values()]
            self._writer.define(process.record)

    def _lease(self, file: MappedFile, fd: int) -> None:
        """Whoever opens the file for writing then waits, and we get SIGIO."""
        with contextlib.suppress(OSError):  # not every file system has leases
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            self._leased.add(file)

    def _end_lease(self, file: MappedFile) -> None:
        self._leased.remove(file)
        with contextlib.suppress(OSError):
            fcntl.fcntl(file.fd or -1, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    def _unlink(self, pairs: Iterable[tuple[Process, MappedFile]], wait: bool = True) -> None:
        for process, file in list(pairs):
            del self._links[process][file]
            self._kernel.detach(process.record.pid, file.fd or -1)
        if wait:
            self._kernel.wait_until_detached()

    def leave_changing_files(self) -> None:
        """A probe belongs to an inode. In new contents it would break some instruction."""
        for file in {file for links in self._links.values() for file in links} | self._leased:
            fd = file.fd or -1
            is_wanted = file in self._leased and fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK
            if not (is_wanted or file.was_overwritten):
                continue
            self._unlink((process, file) for process, links in self._links.items() if file in links)
            self.probes.named_files[:] = [f for f in self.probes.named_files if f is not file]
            if file in self._leased:
                self._end_lease(file)

    def remove_sites(self, sites: list[int]) -> None:
        for process, links in list(self._links.items()):
            for file in list(links):
                try:
                    self._kernel.remove_sites(process.record.pid, file.fd or -1, sites)
                except OSError:  # its main thread has exited
                    self._unlink([(process, file)])
                    self.cover(process)

    def renew_orphans(self) -> None:
        """A single uprobe goes silent when the thread that it was made on exits."""
        for process, links in list(self._links.items()):
            orphans = [
                (process, file)
                for file, link in links.items()
                if link.tid not in process.live_threads.values()
                and not (self._kernel.has_multi and link.tid == process.record.pid)
            ]
            if orphans:
                self._unlink(orphans)
                self.cover(process)

    def has_debugger(self) -> bool:
        probed = (process.record.pid for process, links in self._links.items() if links)
        statuses = (procfs.read(f"/proc/{pid}/status") for pid in probed)
        return any(re.search(rb"\nTracerPid:\t[1-9]", status) for status in statuses)

    def cover_waiting(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        """For a process that has reported in, and so has run none of its code yet."""
        self.cover(process)
        if process.record.probed_since and is_still_waiting():
            process.record.probed_since = []
            self._writer.define(process.record)

    def uncover(self, process: Process) -> None:
        self._unlink(((process, file) for file in self._links[process]), wait=False)
        del self._links[process]

    def uncover_all(self) -> None:
        for process in list(self._links):
            self.uncover(process)
        for file in list(self._leased):
            self._end_lease(file)
