"""A client's uprobes: only in its own processes, at safe places, and within its limits."""

import contextlib
import errno
import os
from collections.abc import Iterator

import numpy as np

from tausample.bpf import layouts
from tausample.bpf.hit_costs import HitCosts
from tausample.bpf.membership import Membership
from tausample.bpf.uprobes import MAX_SITES, LocalUprobes
from tausample.daemon import peers, protocol
from tausample.daemon.decoder import Decoder
from tausample.daemon.ledger import Account
from tausample.daemon.log import log
from tausample.daemon.policy import Policy
from tausample.daemon.probed_files import ProbedFile, is_on_user_mount
from tausample.daemon.vetting import ProbeRefusedError
from tausample.errors import TausampleError
from tausample.printable import counted
from tausample.tables import Array

_MOST_FILES = 1024
_MOST_SINGLE_PROBES = 512


class Probing:
    def __init__(
        self,
        kernel: LocalUprobes,
        members: Membership,
        decoder: Decoder,
        account: Account,
        peer: peers.Peer,
        policy: Policy,
    ) -> None:
        self._kernel, self._members, self._decoder = kernel, members, decoder
        self._account, self._peer, self._policy = account, peer, policy
        self._files: list[ProbedFile] = []
        self._hit_costs: HitCosts | None = None

    def serve(self, message: protocol.OfProbes, fds: list[int]) -> object:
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
                with self._holding(pid, pid, fd):
                    self._kernel.remove_sites(pid, fd, sites)
            case protocol.Detach(pid, file):
                self._kernel.detach(pid, self._files[file].fd)
                self._count_probes()
            case protocol.AwaitDetaching():
                self._kernel.wait_until_detached()
            case protocol.MeasureHits():
                self._hit_costs = self._hit_costs or self._kernel.hit_costs()
                return self._hit_costs
        return None

    def _add_file(self, fd: int) -> int:
        if len(self._files) == _MOST_FILES:
            raise ProbeRefusedError(f"the daemon probes up to {_MOST_FILES:,} files in a recording")
        if not self._policy.probes_on_user_mounts and is_on_user_mount(fd, self._peer.pid):
            raise ProbeRefusedError(
                "it is on a FUSE or overlay mount of a user's, which the site's policy rules out"
            )
        self._files.append(ProbedFile(fd))
        return len(self._files) - 1

    @contextlib.contextmanager
    def _holding(self, pid: int, tid: int, fd: int) -> Iterator[None]:
        """The kernel takes numbers. They are checked before each link is made, and after."""
        pidfd = os.pidfd_open(pid)

        def check() -> None:
            is_there = os.path.exists(f"/proc/{pid}/task/{tid}") and not peers.has_ended(pidfd)
            if not (is_there and self._members.is_observed(pid)):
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
            raise ValueError("a site or semaphore is out of range")
        if is_single and len(probes) > _MOST_SINGLE_PROBES:
            raise ValueError("too many single probes")
        with self._holding(pid, tid, file.fd):
            is_trusted, refused = self._members.is_sealed(pid), probes[:0]
            if not is_trusted:
                self._bound_verdicts()
                is_unsafe = file.unconfirmed(probes, self._decoder)
                probes, refused = probes[~is_unsafe], probes[is_unsafe]
            if file.has_changed:
                raise ProbeRefusedError("it has been written to")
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

    def _bound_verdicts(self) -> None:
        if sum(file.verdict_count for file in self._files) > MAX_SITES:
            for file in self._files:
                file.forget_verdicts()

    def _count_probes(self) -> None:
        self._account.row["probes"] = sum(self._kernel.counts().values())

    def patrol(self) -> None:
        """Whatever the client does, probes leave a dropped process and a file that changes."""
        has_changed = {file.fd: file.has_changed for file in self._files}
        for pid, fd in self._kernel.counts():
            if fd in has_changed and (has_changed[fd] or not self._members.is_observed(pid)):
                self._kernel.detach(pid, fd)
