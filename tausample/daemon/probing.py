"""Serves a client's uprobes: only in its own processes, at safe offsets, within its limits."""

import contextlib
import errno
import os
from collections.abc import Iterator

import numpy as np

from tausample.backend.uprobes import HitCosts
from tausample.bpf import layouts
from tausample.bpf.traced_processes import TracedProcesses
from tausample.bpf.uprobes import system_files
from tausample.bpf.uprobes.links import MAX_SITES, LocalUprobes
from tausample.columns.tables import Array
from tausample.daemon import peers, protocol
from tausample.daemon.decoder import Decoder
from tausample.daemon.log import log
from tausample.daemon.policy import Policy
from tausample.daemon.probed_files import ProbedFile, is_on_user_mount
from tausample.daemon.quotas import Account
from tausample.daemon.validation import ProbeRefusedError
from tausample.errors import TausampleError
from tausample.linux import special_files
from tausample.text.printable import counted

_MOST_FILES = 1024
_MOST_SINGLE_PROBES = 512


class Probing:
    """The checks between a client's probe requests and the kernel."""

    def __init__(
        self,
        kernel: LocalUprobes,
        processes: TracedProcesses,
        decoder: Decoder,
        account: Account,
        peer: peers.Peer,
        policy: Policy,
    ) -> None:
        self._kernel, self._processes, self._decoder = kernel, processes, decoder
        self._account, self._peer, self._policy = account, peer, policy
        self._files: list[ProbedFile] = []
        self._hit_costs: HitCosts | None = None

    def serve(self, message: protocol.ProbeRequest, fds: list[int]) -> object:
        """Carries out a request, and returns the value of its reply."""
        match message:
            case protocol.AddSites(sites):
                return self._kernel.add_sites(np.frombuffer(sites, layouts.SITE))
            case protocol.ChangeSite(index, site):
                self._kernel.change_site(index, np.frombuffer(site, layouts.SITE))
            case protocol.AddFile():
                return self._add_file(fds[0])
            case protocol.Attach(pid, tid, file, probes):
                return self._attach(pid, tid, file, np.frombuffer(probes, layouts.PROBE))
            case protocol.RemoveSites(pid, file, sites):
                fd = self._files[file].fd
                with self._guarding(pid, pid, fd):
                    self._kernel.remove_sites(pid, fd, sites)
            case protocol.Detach(pid, file):
                self._kernel.detach(pid, self._files[file].fd)
                self._count_probes()
            case protocol.AwaitDetaching():
                self._kernel.wait_until_detached()
            case protocol.MeasureHits():
                self._hit_costs = self._hit_costs or self._kernel.hit_costs()
                return self._hit_costs
            case protocol.LoadForLibraries():
                self._kernel.load_for_libraries()
                return self._kernel.has_multi
        return None

    def _add_file(self, fd: int) -> int:
        if len(self._files) == _MOST_FILES:
            raise ProbeRefusedError(f"the daemon probes up to {_MOST_FILES:,} files in a recording")
        if not self._policy.probes_on_user_mounts and is_on_user_mount(fd, self._peer.pid):
            raise ProbeRefusedError(
                "it is on a FUSE or overlay mount of a user's, which the daemon's policy rules out"
            )
        self._files.append(ProbedFile(fd))
        return len(self._files) - 1

    @contextlib.contextmanager
    def _guarding(self, pid: int, tid: int, fd: int) -> Iterator[None]:
        """Makes sure that links are made only in a process of this recording.

        The kernel takes a pid and a tid, which can be reused. So they are checked before each link
        is made, and again at the end. If a check fails, the file's probes are detached.
        """
        pidfd = special_files.pidfd_open(pid)

        def check() -> None:
            is_there = os.path.exists(f"/proc/{pid}/task/{tid}") and not peers.has_ended(pidfd)
            if not (is_there and self._processes.is_observed(pid)):
                raise ProcessLookupError(errno.ESRCH, "it is no process of this recording")

        def before_registering() -> None:
            self._account.pay_for_registration()
            check()

        try:
            check()
            self._kernel.before_registering = before_registering
            yield
            check()
        except BaseException:
            self._kernel.detach(pid, fd)
            raise
        finally:
            self._kernel.before_registering = lambda: None
            os.close(pidfd)

    def _attach(self, pid: int, tid: int, number: int, probes: Array) -> list[int]:
        file, is_single = self._files[number], tid != pid or not self._kernel.has_multi
        if probes["site"].max() >= MAX_SITES or probes["semaphore"].max() >= 1 << 32:
            raise ValueError("a probe point or semaphore is out of range")
        if is_single and len(probes) > _MOST_SINGLE_PROBES:
            raise ValueError("too many single probes")
        with self._guarding(pid, tid, file.fd):
            is_trusted, refused = self._processes.is_sealed(pid), probes[:0]
            if not is_trusted:
                self._bound_verdicts()
                is_unsafe = file.unconfirmed(probes, self._decoder)
                probes, refused = probes[~is_unsafe], probes[is_unsafe]
            if file.has_changed:
                raise ProbeRefusedError("it has been written to")
            if file.is_system_file:
                self._check_system_file_limit(file, probes)
            try:
                self._count_probes()
                self._account.reserve_probes(len(probes))
            except TausampleError as error:
                raise ProbeRefusedError(error.cause[0].lower() + error.cause[1:-1]) from error
            how = "on trust" if is_trusted else f"confirmed, and {len(refused):,} not"
            name = os.readlink(f"/proc/self/fd/{file.fd}")
            log(f"{counted(len(probes), 'probe')} ({how}) for process {pid} in {name}", self._peer)
            bad = self._kernel.attach(pid, tid, file.fd, probes) if len(probes) else []
        return [*refused["site"].tolist(), *bad]

    def _check_system_file_limit(self, file: ProbedFile, probes: Array) -> None:
        """Refuses so many probes in a file like libc that they would slow the whole node.

        A client can pass one file several times, so all its descriptors count.
        """
        fds = {
            f.fd for f in self._files if f.is_system_file and os.path.sameopenfile(f.fd, file.fd)
        }
        offsets = np.concatenate([self._kernel.offsets_in(fds), probes["offset"]])
        most = self._policy.max_system_library_probes
        in_all = most * system_files.PROCESSES_AT_MOST_SITES
        if len(np.unique(offsets)) > most or len(offsets) > in_all:
            raise ProbeRefusedError(
                f"nearly every process maps it, so the daemon's policy allows {most:,} probes in "
                f"it, and {in_all:,} over all processes"
            )

    def _bound_verdicts(self) -> None:
        """Keeps the cache of verdicts from growing without limit."""
        if sum(file.verdict_count for file in self._files) > MAX_SITES:
            for file in self._files:
                file.forget_verdicts()

    def _count_probes(self) -> None:
        self._account.row["probes"] = sum(self._kernel.counts().values())

    def supervise(self) -> None:
        """Detaches the probes of a process that is no longer traced, and of a file that has
        changed.

        It does not depend on the client to ask for that.
        """
        has_changed = {file.fd: file.has_changed for file in self._files}
        for pid, fd in self._kernel.counts():
            if fd in has_changed and (has_changed[fd] or not self._processes.is_observed(pid)):
                self._kernel.detach(pid, fd)
