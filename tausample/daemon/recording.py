"""One client's recording in the daemon: a core of its own, and the answers to its requests."""

import contextlib
import itertools
import os
import select
import threading

import numpy as np

from tausample.bpf import events, layouts, libbpf
from tausample.bpf.core import Core
from tausample.bpf.request import Owner
from tausample.bpf.unwind_maps import UnwindMaps
from tausample.daemon import peers, protocol, vetting
from tausample.daemon.decoder import Confirm, Decoder
from tausample.daemon.ledger import Account
from tausample.daemon.log import log
from tausample.daemon.policy import Policy
from tausample.daemon.probing import Probing
from tausample.errors import TausampleError

# With five levels of page tables too. The last page's worth are error numbers.
_KERNEL_ADDRESSES = (0xFF00 << 48, (1 << 64) - 4096)
_NO_NAMES = "The site's policy withholds kernel frames, so their time is under [kernel code]."


class Recording:
    def __init__(
        self,
        message: protocol.Open,
        target: int,
        peer: peers.Peer,
        capabilities: int,
        policy: Policy,
        account: Account,
        confirm: Confirm,
    ) -> None:
        self._peer, self._policy, self._account = peer, policy, account
        self._names_sent = self._values_withheld = 0
        self._clocks_lock = threading.Lock()
        request = message.request
        vetting.check(request, policy)
        cpus = vetting.cpus_for(message.cpus, [peer.pid] + [target] * peers.owns(peer, target))
        owner = Owner(
            *(*peer, capabilities, policy.kernel_frames),
            *(policy.tracepoints, policy.kprobes, account.reserve_memory),
        )
        with contextlib.ExitStack() as cleanup:
            keep = cleanup.enter_context
            cleanup.callback(account.end_recording)
            # Nobody knows a counter's rate beforehand, so it is held to a share of the user's.
            self._counter_rate = max(policy.max_rate // 2, 1) * bool(request.source)
            account.begin_recording(target, vetting.rate_of(request) or self._counter_rate)
            decoder = None
            if request.with_probes:
                decoder = keep(contextlib.closing(Decoder(policy.decoder_id(), confirm)))
            core = self._core = keep(contextlib.closing(Core(cpus, request, owner)))
            self._probing = None
            if core.uprobes and decoder:
                self._probing = Probing(core.uprobes, core.members, decoder, account, peer, policy)
            self._wake_ups = keep(select.epoll())
            for fd in core.wake_fds:
                self._wake_ups.register(fd, select.EPOLLIN)
            self.fds = [self._wake_ups.fileno(), core.slots_fd or -1]
            account.row["slots_id"] = libbpf.map_id(self.fds[1])
            self._cleanup = cleanup.pop_all()
        core.kernel_choice.warnings += [_NO_NAMES] * bool(
            request.period and not policy.kernel_frames
        )
        self.opened = protocol.Opened(
            core.kernel_choice,
            bool(core.uprobes and core.uprobes.has_multi),
            request.traces,
            tells_news=True,
        )

    def serve(self, message: protocol.Message, fds: list[int]) -> object:
        """Raises ValueError or LookupError for a request that makes no sense."""
        if isinstance(message, protocol.OfRecording):
            return self._serve_recording(message, fds)
        if isinstance(message, protocol.OfTracing) and self.opened.traces:
            return _serve_tracing(message, self._core)
        if isinstance(message, protocol.OfUnwinding) and self._core.unwind_maps:
            return _serve_unwinding(message, self._core.unwind_maps)
        if isinstance(message, protocol.OfProbes) and self._probing:
            return self._probing.serve(message, fds)
        raise ValueError("the recording was opened without that")

    def _serve_recording(self, message: protocol.OfRecording, fds: list[int]) -> object:
        core = self._core
        match message:
            case protocol.Configure(begin, starts_paused, by_call_site):
                core.configure_timers(begin, starts_paused, by_call_site)
            case protocol.Adopt():
                self._adopt(fds[0])
            case protocol.HasNews():
                return core.has_news()
            case protocol.Drain():
                batch = self._without_addresses(core.drain())
                self._account.row["processes"] = len(core.members)
                return protocol.Drained.of(batch, core.has_members)
            case protocol.ReadTotals():
                return core.read_totals()
            case protocol.ReadIo() if core.io:
                growth = core.io.read_growth()
                names = dict(itertools.islice(core.io.names.items(), self._names_sent, None))
                self._names_sent += len(names)
                return protocol.IoGrowth(growth, names)
            case protocol.ReadCounts(thread):
                return core.counts_of(thread)
            case protocol.ReadLosses():
                counters = core.counters() | {"values_withheld": self._values_withheld}
                return protocol.Losses(counters, core.estimated_counters)
            case protocol.Stop():
                with self._clocks_lock:
                    core.stop()
        return None

    def _adopt(self, pidfd: int) -> None:
        """BPF checks every task that it takes, so a reused pid could only be the caller's own."""
        if (pid := peers.pid_of(pidfd)) is None:
            return
        self._core.adopt(pid)
        if peers.pid_of(pidfd) is None and os.path.exists(f"/proc/{pid}"):
            raise TausampleError(f"Process {pid} has ended, and another has its number.")
        log(f"observes process {pid}", self._peer)

    def _without_addresses(self, batch: events.Batch) -> events.Batch:
        """A tracepoint's field can hold one whatever its type says."""
        if (markers := batch.markers) is not None and self._core.kernel_choice.tracepoints:
            low, high = _KERNEL_ADDRESSES
            is_traced = markers["site"] >> layouts.CLASS_SHIFT == layouts.KernelClass.TRACEPOINT
            is_address = is_traced & (markers["value"] >= low) & (markers["value"] < high)
            batch.markers = markers[~is_address]
            self._values_withheld += int(is_address.sum())
        return batch

    def patrol(self) -> None:
        """What cannot wait for the client's next request. It runs in another thread."""
        with self._clocks_lock:
            self._core.keep_rate_under(self._counter_rate or self._policy.max_rate)
        if self._probing:
            self._probing.patrol()

    def close(self) -> None:
        self._cleanup.close()


def _serve_tracing(message: protocol.OfTracing, core: Core) -> object:
    match message:
        case protocol.SetTraced(thread, is_traced):
            core.set_traced(thread, is_traced)
        case protocol.StopTracing():
            core.stop_tracing()
    return None


def _serve_unwinding(message: protocol.OfUnwinding, maps: UnwindMaps) -> object:
    """BPF only reads the target's own memory by these, so wrong ones give only wrong stacks."""
    match message:
        case protocol.LoadTable(rows, rules):
            return maps.load(np.frombuffer(rows, layouts.ROW), np.frombuffer(rules, layouts.RULE))
        case protocol.Hint(table, address, is_for_stretch, rule):
            maps.hint(table, address, is_for_stretch, rule)
        case protocol.Publish(image, generation, mappings):
            maps.publish(image, generation, mappings)
        case protocol.DropImage(image):
            maps.drop(image)
    return None
